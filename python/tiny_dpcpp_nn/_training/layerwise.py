"""Novograd and Shampoo, in torch operations. Pickles name them by this file's path."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends.tensors import readable
from ..optim._groups import drop_unused, refuse_unused
from .blocks import Block, Piece

State = dict[str, Any]

# Shampoo's roots are the cost of a step, and they change slowly once training is under way.
_N_EARLY_STEPS = 10
_STEPS_A_ROOT = 10
_MAX_PRECONDITIONED_SIDE = 2048


class _Layerwise(torch.optim.Optimizer, ABC):
    """Computes in float32 at least. A parameter's state is a count, and a dict for each block."""

    def __init__(self, pieces: Sequence[Piece], **settings: Any) -> None:
        self._blocks: list[list[Block]] = []  # of each parameter, through all groups
        super().__init__([p.values for p in pieces], {"kind": type(self).__name__, **settings})
        self._blocks = [piece.blocks for piece in pieces]  # a range does not tell its own

    def add_param_group(self, param_group: State) -> None:
        refuse_unused(type(self).__name__, param_group, self.defaults)
        super().add_param_group(param_group)
        self._blocks += [Piece.of(params).blocks for params in self.param_groups[-1]["params"]]

    def _params(self) -> list[tuple[Tensor, State]]:
        """Each with its group."""
        return [(params, group) for group in self.param_groups for params in group["params"]]

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "_blocks": self._blocks}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        drop_unused(type(self).__name__, self.param_groups, self.defaults)

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        # torch has cast the state to its parameter's dtype, which may have too few digits.
        for i, (params, _) in enumerate(self._params()):
            if saved := state_dict["state"].get(i):
                self.state[params]["blocks"] = [
                    {name: tensor.clone() for name, tensor in block.items()}
                    for block in saved["blocks"]
                ]

    @abstractmethod
    def _direction(
        self, group: State, block: Block, w: Tensor, gradient: Tensor, state: State, n_steps: int
    ) -> Tensor:
        """What a learning rate of 1 would subtract from the block `w`, in step `n_steps`."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in self.param_groups:
            refuse_unused(type(self).__name__, group, self.defaults)
        loss = torch.enable_grad()(closure)() if closure else None
        for (params, group), blocks in zip(self._params(), self._blocks, strict=True):
            if params.grad is not None and params.numel():
                self._update(params, blocks, group)
        return loss

    def _update(self, params: Tensor, blocks: list[Block], group: State) -> None:
        state = self.state[params]
        n_steps = state["n_steps"] = state.get("n_steps", 0) + 1
        states = state.setdefault("blocks", [{} for _ in blocks])
        dtype = torch.promote_types(params.dtype, torch.float32)
        values, gradient = (
            readable(name, tensor, params.device).to(dtype).flatten()  # type: ignore[arg-type]
            for name, tensor in (("a parameter", params), ("a gradient", params.grad))
        )
        sizes, directions = [block.size for block in blocks], []
        columns = zip(blocks, values.split(sizes), gradient.split(sizes), states, strict=True)
        for block, w, g, kept in columns:
            kept.update({name: tensor.to(g) for name, tensor in kept.items()})
            directions.append(self._direction(group, block, w, g, kept, n_steps))
        direction = torch.cat(directions)
        if group["relative_decay"] or group["absolute_decay"]:
            direction += group["relative_decay"] * values + group["absolute_decay"] * values.sign()
        params.copy_(values.sub(direction, alpha=group["lr"]).view(params.shape))


def _running(state: State, name: str, value: Tensor, beta: float) -> Tensor:
    """A moving average that starts at its first value."""
    state[name] = state[name].lerp_(value, 1 - beta) if name in state else value.clone()
    return state[name]  # type: ignore[no-any-return]


def _unbiased(state: State, name: str, value: Tensor, beta: float, n_steps: int) -> Tensor:
    """A moving average that starts at 0, corrected for that as Adam's are."""
    return _running(state, name, value, 1 - (1 - beta) / (1 - beta**n_steps))


class Novograd(_Layerwise):
    """Ginsburg et al. 2019: momentum on gradients that are normalised layer by layer."""

    def _direction(
        self, group: State, block: Block, w: Tensor, gradient: Tensor, state: State, n_steps: int
    ) -> Tensor:
        norm = _running(state, "square", gradient.square().sum(), group["beta2"]).sqrt()
        scale = (norm + group["epsilon"]).clamp_min(torch.finfo(norm.dtype).tiny)
        return _running(state, "momentum", gradient / scale, group["beta1"])


def _inverse_fourth_root(matrix: Tensor, identity: float) -> Tensor:
    """Of the matrix blended with the identity. What is not finite stays in the gradient alone."""
    eigenvalues, vectors = torch.linalg.eigh(matrix.nan_to_num(0, 0, 0))
    blended = eigenvalues.clamp_min(0) * (1 - identity) + identity
    limits = torch.finfo(matrix.dtype)
    floor = (blended.amax() * limits.eps).clamp_min(limits.tiny)
    return (vectors * blended.maximum(floor) ** -0.25) @ vectors.T  # type: ignore[no-any-return]


class Shampoo(_Layerwise):
    """Gupta et al. 2018, on top of Adam: each matrix's step is whitened from both sides."""

    def _direction(
        self, group: State, block: Block, w: Tensor, gradient: Tensor, state: State, n_steps: int
    ) -> Tensor:
        tiny = torch.finfo(gradient.dtype).tiny
        if not block.is_table:
            gradient = gradient.add(w, alpha=group["l2_reg"])
        first = _unbiased(state, "first", gradient, group["beta1"], n_steps)
        second = _unbiased(state, "second", gradient.square(), group["beta2"], n_steps)
        adam = first / (second.sqrt() + group["epsilon"]).clamp_min(tiny)
        if len(block.shape) != 2 or max(block.shape) > _MAX_PRECONDITIONED_SIDE:
            return adam

        with torch.autocast(adam.device.type, enabled=False):
            sample = (adam if group["cg_on_momentum"] else gradient).view(block.shape)
            for side, product in (("left", sample @ sample.T), ("right", sample.T @ sample)):
                average = _unbiased(state, side, product, group["beta3"], n_steps)
                if n_steps <= _N_EARLY_STEPS or n_steps % _STEPS_A_ROOT == 0:
                    state[f"{side}_root"] = _inverse_fourth_root(average, group["identity"])
            whitened = state["left_root"] @ adam.view(block.shape) @ state["right_root"]
        step = _unbiased(state, "step", whitened.flatten(), group["beta_shampoo"], n_steps)
        if group["frobenius_normalization"]:
            return step * (adam.norm() / step.norm().clamp_min(tiny))  # type: ignore[no-any-return]
        return step
