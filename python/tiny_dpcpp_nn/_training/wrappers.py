"""Optimizers that drive others. Pickles name them by this file's path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._backends.tensors import readable

State = dict[str, Any]


def kind_of(state_dict: State) -> str:
    """The optimizer that a state is of, such as "Lookahead(Adam)"."""
    if "nested" in state_dict:
        return f"{state_dict['kind']}({', '.join(map(kind_of, state_dict['nested']))})"
    group = state_dict["param_groups"][0]
    return str(group.get("kind", "Adam" if "betas" in group else "SGD"))


class _Wrapper(Optimizer):
    """Its parameter groups are those of the nested optimizers, so a schedule reaches them."""

    def __init__(self, params: Sequence[Tensor], nested: Sequence[Optimizer]) -> None:
        self.params, self.nested = list(params), list(nested)
        self.n_steps = 0
        self.kept: dict[int, Tensor] = {}  # by the parameter's index

    @property
    def param_groups(self) -> list[State]:  # type: ignore[override]
        return [group for optimizer in self.nested for group in optimizer.param_groups]

    @property
    def defaults(self) -> State:  # type: ignore[override]
        return self.nested[0].defaults

    @property
    def state(self) -> Any:  # type: ignore[override]
        return {key: value for each in self.nested for key, value in each.state.items()}

    def __getstate__(self) -> State:
        # A schedule puts a closure in the place of `step`.
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for params in self.params:
            params.grad = None if set_to_none or params.grad is None else params.grad.zero_()

    def state_dict(self) -> State:
        nested = [optimizer.state_dict() for optimizer in self.nested]
        own = {"n_steps": self.n_steps, "kept": dict(self.kept)}
        return {"kind": type(self).__name__, "nested": nested, **own}

    def load_state_dict(self, state_dict: State) -> None:
        for optimizer, state in zip(self.nested, state_dict["nested"], strict=True):
            optimizer.load_state_dict(state)
        self.n_steps = state_dict["n_steps"]
        self.kept = {i: tensor.clone() for i, tensor in state_dict["kept"].items()}


def _precise(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)


class Batched(_Wrapper):
    """Steps once in `period` calls, on the mean of their gradients."""

    def __init__(self, params: Sequence[Tensor], nested: Optimizer, period: int) -> None:
        super().__init__(params, [nested])
        self.period = period

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for i, params in enumerate(self.params):
            if params.grad is not None:
                total = _precise(readable("a gradient", params.grad, params.device))
                self.kept[i] = total.add_(self.kept[i].to(total)) if i in self.kept else total
        self.n_steps += 1
        if self.n_steps % self.period == 0:
            for i, total in self.kept.items():
                self.params[i].grad = (total.to(self.params[i].device) / self.period).to(
                    self.params[i]
                )
            self.kept = {}
            self.nested[0].step()


class Lookahead(_Wrapper):
    """Zhang et al. 2019: every `period` steps, goes back to `alpha` of the way that they went."""

    def __init__(
        self, params: Sequence[Tensor], nested: Optimizer, period: int, alpha: float
    ) -> None:
        super().__init__(params, [nested])
        self.period, self.alpha = period, alpha

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        if self.n_steps % self.period == 0:
            self.kept = {i: _precise(p) for i, p in enumerate(self.params) if p.grad is not None}
        self.nested[0].step()
        self.n_steps += 1
        if self.n_steps % self.period == 0:
            for i, start in self.kept.items():
                end = _precise(self.params[i])
                self.params[i].copy_(start.to(end).lerp(end, self.alpha))
            self.kept = {}


class Range(NamedTuple):
    """Part of a parameter tensor, and the tensor that a nested optimizer knows it as."""

    params: Tensor
    start: int
    alias: Tensor

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.detach().view(-1).narrow(0, self.start, self.alias.numel())


class Composite(_Wrapper):
    """Each nested optimizer has its own range of the parameters."""

    def __init__(
        self, params: Sequence[Tensor], nested: Sequence[Optimizer], ranges: Sequence[Range]
    ) -> None:
        super().__init__(params, nested)
        self.ranges = list(ranges)

    def _follow(self) -> None:
        """A model that moves, or is unpickled, leaves the aliases behind."""
        for each in self.ranges:
            each.alias.grad, each.alias.data = None, each.of(each.params)

    def load_state_dict(self, state_dict: State) -> None:
        self._follow()
        super().load_state_dict(state_dict)

    def step(self) -> None:  # type: ignore[override]
        self._follow()
        for each in self.ranges:
            if (gradient := each.params.grad) is not None:
                each.alias.grad = each.of(
                    readable("a gradient", gradient, gradient.device).contiguous()
                )
        for optimizer in self.nested:
            optimizer.step()
        torch.autograd.graph.increment_version(self.params)
