"""An Adam for hash grids. Pickles name it by this file's path."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._backends.tensors import check_storage, readable
from .._model.config.reader import as_number
from .._module.owners import hides_grid, spec_of
from .._torch_internals import is_capturing, wrapped_on_demand
from ._reference import BLOCK, step_counts
from ._step import adam_step

__all__ = ["Adam"]

_ARRAYS = ("first_moments", "second_moments", "steps")


class Adam(torch.optim.Optimizer):
    """tiny-cuda-nn's Adam, in one native kernel for each parameter tensor.

    A grid entry whose gradient is 0 is left alone, and each entry counts its own steps. All other
    parameters, those of ordinary torch modules too, get `l2_reg * weight` added to their gradient.
    """

    _has_shared_steps = _is_in_graph = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        l2_reg: float = 1e-8,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "l2_reg": l2_reg})

    @property
    def state(self) -> Any:
        """Steps count partly in one number for a block of parameters. This adds those in first."""
        if self._has_shared_steps:
            # The replays of a graph take steps that this object does not see.
            self._has_shared_steps = self._is_in_graph
            with torch.inference_mode():
                for steps, shared in self._shared_steps.values():
                    steps.copy_(step_counts(steps, shared))
                    shared.zero_()
        return vars(self)["state"]

    @state.setter
    def state(self, state: Any) -> None:
        vars(self)["state"] = state

    @functools.cached_property
    def _shared_steps(self) -> dict[Tensor, tuple[Tensor, Tensor]]:
        """By parameter: its state's `steps`, and the shared counts that belong with them."""
        return {}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if param_group.get("weight_decay"):
            warnings.warn("this Adam ignores weight_decay. Did you mean l2_reg?", stacklevel=2)
        _check_settings({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # torch has cast all state to its parameter's dtype, which suits neither counts nor moments.
        for group, saved_group in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for params, index in zip(group["params"], saved_group["params"], strict=True):
                if set(saved := state_dict["state"].get(index, ())) - {"n_dense"}:
                    self.state[params] = _restored_state(params, saved)

    @wrapped_on_demand
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            for params in group["params"]:
                if params.grad is not None and params.numel():
                    self._update(params, params.grad, group)
        return loss

    def _update(self, params: Tensor, gradients: Tensor, group: dict[str, Any]) -> None:
        state = vars(self)["state"][params]
        if "steps" not in state:
            state.update(_new_state(params) | state)  # a Composite has set n_dense
        elif state["steps"].device != params.device:
            state.update(_restored_state(params, self.state[params]))
        arrays = [state[name] for name in _ARRAYS]
        for name in _ARRAYS:
            check_storage(name, state[name])
        steps, shared = self._shared_steps.get(params, (None, None))
        if steps is not state["steps"]:
            for replaced in self._shared_steps.keys() - vars(self)["state"].keys():
                del self._shared_steps[replaced]
            shared = state["steps"].new_zeros(-(-params.numel() // BLOCK))
            self._shared_steps[params] = state["steps"], shared
        self._has_shared_steps = True
        self._is_in_graph |= is_capturing(params.device)
        plain = readable("a parameter", params, params.device)
        values = _flat(plain, arrays[0].dtype)
        gradients = _flat(readable("a gradient", gradients, params.device), values.dtype)
        settings = (float(group["lr"]), *group["betas"], group["eps"], group["l2_reg"])
        adam_step(values, gradients, *arrays, shared, state["n_dense"], *settings)
        if plain is not params or values.data_ptr() != params.data_ptr():
            params.copy_(values.view(params.shape))


def _check_settings(group: dict[str, Any]) -> None:
    for name in ("lr", "eps", "l2_reg"):
        if as_number(name, group[name]) < 0:
            raise ValueError(f"{name} must not be negative, but is {group[name]!r}")
    betas = group["betas"]
    if len(betas) != 2 or not all(0 <= as_number("betas", beta) < 1 for beta in betas):
        raise ValueError(f"betas must be two numbers from 0 to below 1, but is {betas!r}")


def _flat(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A view if there can be one, else a copy."""
    if tensor.dtype == dtype and tensor.dim() == 1 and tensor.is_contiguous():
        return tensor
    return tensor.to(dtype).contiguous().view(-1)


def _n_dense(params: Tensor) -> int:
    """How many values come before the grid entries, if there are any."""
    spec = spec_of(params)
    if spec and spec.n_params == params.numel():
        return spec.n_network_params
    return 0 if hides_grid(spec, params) else params.numel()


def _new_state(params: Tensor) -> dict[str, Any]:
    if not params.is_floating_point():
        raise TypeError(f"Adam needs real floating-point parameters, but one has {params.dtype}")
    moments = torch.promote_types(params.dtype, torch.float32)
    dtypes = zip(_ARRAYS, (moments, moments, torch.int32), strict=True)
    return {
        "n_dense": _n_dense(params),
        **{name: params.new_zeros(params.numel(), dtype=dtype) for name, dtype in dtypes},
    }


def _restored_state(params: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
    state = _new_state(params)
    for name in _ARRAYS:
        if name not in saved or saved[name].shape != state[name].shape:
            raise ValueError(
                f"the state is not that of a tiny_dpcpp_nn.Adam for {params.numel()} parameters"
            )
        state[name].copy_(saved[name])
    return {**state, "n_dense": saved["n_dense"]}
