"""Optimizers that drive others. Pickles name them by this file's path."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._backends.tensors import readable
from ..optim import Adam

State = dict[str, Any]


def kind_of(state_dict: State) -> str:
    """The optimizer that a state is of, such as "Lookahead(Adam)"."""
    if "nested" in state_dict:
        return f"{state_dict['kind']}({', '.join(map(kind_of, state_dict['nested']))})"
    group = state_dict["param_groups"][0]
    return str(group.get("kind", "Adam" if "betas" in group else "SGD"))


class _Wrapper(Optimizer, ABC):
    """Its parameter groups are those of the nested optimizers, so a schedule reaches them."""

    def __init__(self, params: Sequence[Tensor], nested: Sequence[Optimizer]) -> None:
        self.params, self.nested = list(params), list(nested)
        self.n_steps = 0
        self.kept: dict[int, Tensor] = {}  # by the parameter's index
        self.__setstate__({})  # sets up the hooks. torch's __init__ would want groups of its own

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
        # A schedule puts a closure in the place of `step`. Hooks stay behind, as in torch.
        return {k: v for k, v in vars(self).items() if k != "step" and not k.endswith("_hooks")}

    def add_param_group(self, param_group: State) -> None:
        self.nested[0].add_param_group(param_group)
        self.params += self.param_groups[-1]["params"]

    @abstractmethod
    def _step(self) -> None: ...

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        self._step()
        return loss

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

    def _refuse_hook(self, *_: Any, **__: Any) -> NoReturn:
        name = type(self).__name__
        raise NotImplementedError(f"{name} takes no state dict hook. Give it to one of `nested`")

    register_state_dict_pre_hook = register_state_dict_post_hook = _refuse_hook
    register_load_state_dict_pre_hook = register_load_state_dict_post_hook = _refuse_hook


def _precise(name: str, tensor: Tensor) -> Tensor:
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return readable(name, tensor, tensor.device).to(dtype, copy=True)


class Batched(_Wrapper):
    """Steps once in `period` calls, on the mean of their gradients."""

    def __init__(self, params: Sequence[Tensor], nested: Optimizer, period: int) -> None:
        super().__init__(params, [nested])
        self.period = period

    def _step(self) -> None:
        for i, params in enumerate(self.params):
            if params.grad is not None:
                total = _precise("a gradient", params.grad)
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

    def _step(self) -> None:
        for i, params in enumerate(self.params):
            if params.grad is not None and i not in self.kept:
                self.kept[i] = _precise("a parameter", params)
        self.nested[0].step()
        self.n_steps += 1
        if self.n_steps % self.period == 0:
            for i, start in self.kept.items():
                end = _precise("a parameter", self.params[i])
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
        """Makes each alias and its gradient views of the present ones, wherever those now lie."""
        for each in self.ranges:
            params, alias = each.params, each.alias
            alias.grad, alias.data = None, each.of(params)
            if params.grad is not None:
                params.grad = readable("a gradient", params.grad, params.device).contiguous()
                alias.grad = each.of(params.grad)

    @property
    def param_groups(self) -> list[State]:  # type: ignore[override]
        """A gradient scaler, or clipping, changes the model's gradients through these."""
        self._follow()
        return super().param_groups

    def add_param_group(self, param_group: State) -> NoReturn:
        raise NotImplementedError("a Composite takes no further parameters: its ranges are fixed")

    def load_state_dict(self, state_dict: State) -> None:
        self._follow()
        super().load_state_dict(state_dict)

    def _step(self) -> None:
        self._follow()
        for optimizer in self.nested:
            optimizer.step()
        torch.autograd.graph.increment_version(self.params)


def counts_on_device(optimizer: Optimizer) -> bool:
    """Whether a step changes nothing on the host, so that a graph can hold it."""
    if isinstance(optimizer, Composite):
        return all(map(counts_on_device, optimizer.nested))
    return isinstance(optimizer, Adam | torch.optim.SGD)
