"""An Adam for hash grids. Pickles name it by this file's path."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._backends.tensors import readable
from .._graphs import is_graphed
from .._model.config.reader import as_flag, as_number
from .._torch_internals import foreach_copy, foreach_mul, is_capturing, wrapped_on_demand
from ._groups import ADAM_OPTIONS, AdamGroup, drop_unused, refuse_unused
from ._state import Launch, State, new_state, restored_state
from ._step import adam_step

__all__ = ["Adam"]

_FEWEST_JOINED = 3
_MAX_JOINED, _MAX_JOINED_ON_CPU = 2**19, 2**14  # values in a tensor
_kernel_options = operator.itemgetter("eps", "l2_reg", *list(ADAM_OPTIONS)[:-1])


class Adam(torch.optim.Optimizer):
    """tiny-cuda-nn's Adam, in a native kernel.

    A grid entry whose gradient is 0 is left alone, and each entry counts its own steps. All other
    parameters, those of ordinary torch modules too, get `l2_reg * weight` added to their gradient.
    `options` are tiny-cuda-nn's further keys, such as `relative_decay`.
    """

    _has_shared_steps = _is_in_graph = False
    # A gradient scaler then sets `found_inf` and `grad_scale` round a step, and does not wait.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        l2_reg: float = 1e-8,
        **options: float | bool,
    ) -> None:
        refuse_unused("Adam", options, AdamGroup.SETTINGS)
        if unknown := options.keys() - ADAM_OPTIONS.keys():
            raise TypeError(f"Adam has no argument {min(unknown)!r}")
        usual = {"lr": lr, "betas": betas, "eps": eps, "l2_reg": l2_reg}
        super().__init__(params, usual | ADAM_OPTIONS | options)

    @property
    def state(self) -> Any:
        """Steps count partly in one number for a block of parameters. This adds those in first."""
        if self._has_shared_steps:
            # The replays of a graph take steps that this object does not see.
            self._has_shared_steps = self._is_in_graph
            for launch in {each for each in self._launches.values() if each.ids}:
                launch.settle()
        return vars(self)["state"]

    @state.setter
    def state(self, state: Any) -> None:
        vars(self)["state"] = state

    @functools.cached_property
    def _launches(self) -> dict[Tensor, Launch]:
        """The one that each parameter was last stepped in."""
        return {}

    @functools.cached_property
    def _unjoined(self) -> set[int]:
        return set()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        refuse_unused("Adam", param_group, AdamGroup.SETTINGS)
        group = AdamGroup(param_group | _checked(self.defaults | param_group))
        super().add_param_group(group)
        group.set_source(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Stored groups may lack the options."""
        super().__setstate__(state)
        used = AdamGroup.SETTINGS
        if not self.defaults.keys() >= ADAM_OPTIONS.keys():  # Its release ignored them all.
            used = used.difference(ADAM_OPTIONS)
        drop_unused("Adam", self.param_groups, used)
        self.defaults = ADAM_OPTIONS | self.defaults
        options = {key: self.defaults[key] for key in ADAM_OPTIONS}
        self.param_groups = [AdamGroup(options | group) for group in self.param_groups]

    def state_dict(self) -> dict[str, Any]:
        for group in self.param_groups:
            if isinstance(group, AdamGroup):
                group.follow_source()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keeps the groups and the state's tensors, which a graph may hold."""
        groups, before = self.param_groups, dict(self.state)
        saved = {
            params: state_dict["state"].get(index, {})
            for group, theirs in zip(groups, state_dict["param_groups"], strict=False)
            for params, index in zip(group["params"], theirs["params"], strict=False)
        }
        # torch casts all state to its parameter's dtype, which suits neither counts nor moments.
        restored = {
            params: restored_state(params, state)
            for params, state in saved.items()
            if state.keys() - {"n_dense"}
        }
        super().load_state_dict(state_dict)
        for group, loaded in zip(groups, self.param_groups, strict=True):
            group.update(loaded)
        self.param_groups = groups
        for params, old in before.items():
            if "steps" in old and params in saved and old["steps"].device == params.device:
                new = restored.get(params) or new_state(params) | {"n_dense": old["n_dense"]}
                for name in old.keys() & new.keys() - {"n_dense"}:
                    if (old[name].shape, old[name].dtype) == (new[name].shape, new[name].dtype):
                        new[name] = old[name].copy_(new[name])
                restored[params] = new
        self.state.update(restored)

    @wrapped_on_demand
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            if isinstance(group, AdamGroup):
                group.follow_source()
            ready = [x for x in group["params"] if x.grad is not None and x.numel()]
            if len(ready) >= _FEWEST_JOINED and not group["adabound"]:
                small, ready = self._split_off_small(ready)
                if small:
                    self._update(small, group)
            for params in ready:
                self._update([params], group)
        return loss

    def _split_off_small(self, ready: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Copying small tensors into one and back costs less than a launch for each."""
        small: list[Tensor] = []
        others: list[Tensor] = []
        states, device, unjoined = vars(self)["state"], ready[0].device, self._unjoined
        limit = _MAX_JOINED_ON_CPU if device.type == "cpu" else _MAX_JOINED
        for each in ready:
            state, size = states[each], each.numel()
            if "steps" not in state and not is_capturing(device):
                state.update(new_state(each) | state)
            is_plain = each.dtype == torch.float32 and not each.grad.is_sparse  # type: ignore[union-attr]
            is_small = size <= limit and state.get("n_dense") == size and each.device == device
            (small if is_small and is_plain and id(each) not in unjoined else others).append(each)
        return (small, others) if len(small) >= _FEWEST_JOINED else ([], ready)

    def _update(self, params: list[Tensor], group: Any) -> None:
        first, states = params[0], [vars(self)["state"][each] for each in params]
        device, launch = first.device, self._launches.get(first)
        is_captured = is_capturing(device)
        if launch is None or not launch.serves(params, states):
            if is_captured:
                raise RuntimeError("a graph cannot hold Adam's first step. Take one before it")
            launch = self._prepare(params, states, group)
        self._has_shared_steps = True
        self._is_in_graph |= is_captured or is_graphed()

        scale, found_inf = vars(self).get("grad_scale"), vars(self).get("found_inf")
        gradients: list[Any] = [each.grad for each in params]
        if scale is not None:
            # In float16 the true gradients would underflow.
            gradients = [x.float() if x.dtype == torch.float16 else x for x in gradients]
            foreach_mul(gradients, scale.to(device).reciprocal().reshape(()))
        if found_inf is not None:
            found_inf = found_inf.to(device).reshape(())
        dtype = launch.arrays[0].dtype
        if len(params) == 1:
            values = _flat(readable("a parameter", first, device), dtype)
            gradient = _flat(readable("a gradient", gradients[0], device), dtype)
        else:
            values, gradient = launch.joined
            foreach_copy(launch.parts, params + gradients)

        rate, current_rate = group["lr"], None
        if isinstance(rate, Tensor) and rate.device == device:
            current_rate, rate = rate.to(dtype).reshape(()), 0.0
        elif is_captured:
            if isinstance(rate, Tensor) or device not in getattr(group, "rates", ()):
                raise RuntimeError(f"in a graph, lr must be a number or a tensor on {device}")
            group.is_in_graph |= not is_graphed()  # which sends the rates itself
            current_rate = group.rates[device]
        adam_step(
            values,
            gradient,
            *launch.arrays,
            launch.shared_steps,
            launch.n_dense,
            float(rate),
            *group["betas"],
            *_kernel_options(group),
            _count_step(states[0], found_inf) if group["adabound"] else None,
            current_rate,
            found_inf,
        )
        if len(params) > 1:
            foreach_copy(params, launch.parts[: len(params)])
        elif values is not first and values.data_ptr() != first.data_ptr():
            first.copy_(values.view(first.shape))

    def _prepare(self, params: list[Tensor], states: list[State], group: Any) -> Launch:
        """For parameters that are new or have moved, or whose state was replaced."""
        launches, known = self._launches, vars(self)["state"]
        replaced = launches.keys() - known.keys() if len(launches) >= len(known) else set()
        for each in [*params, *replaced]:
            if (old := launches.pop(each, None)) and old.ids:
                if len(old.ids) > 1:  # those that do not always have a gradient go by themselves
                    self._unjoined.update(set(old.ids) ^ set(map(id, params)))
                if getattr(group, "is_in_graph", False):
                    message = "Adam has moved its state, so capture its graph again"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                old.retire()
        for each, state in zip(params, states, strict=True):
            if "steps" not in state:
                state.update(new_state(each) | state)  # a Composite has set n_dense
            elif state["steps"].device != each.device:
                state.update(restored_state(each, state))
        launch = Launch(params, states)
        launches.update(dict.fromkeys(params, launch))
        if isinstance(group, AdamGroup) and launch.device not in group.rates:
            group.rates[launch.device] = launch.shared_steps.new_full((), -1, dtype=torch.float32)
        return launch


def _count_step(state: dict[str, Any], found_inf: Tensor | None) -> Tensor:
    """AdaBound's count of the optimizer's steps."""
    if "step" not in state:
        state["step"] = state["steps"].max()
    return state["step"].add_(1 if found_inf is None else found_inf == 0)  # type: ignore[no-any-return]


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuses bad settings, and gives the options as plain values."""
    betas = settings["betas"]
    if len(betas) != 2 or not all(0 <= as_number("betas", beta) < 1 for beta in betas):
        raise ValueError(f"betas must be two numbers from 0 to below 1, but is {betas!r}")
    flags = [name for name, default in ADAM_OPTIONS.items() if isinstance(default, bool)]
    for name in AdamGroup.SETTINGS.difference(flags, ["betas"]):
        if as_number(name, settings[name]) < 0:
            raise ValueError(f"{name} must not be negative, but is {settings[name]!r}")
    return {name: as_flag(name, settings[name]) for name in flags}


def _flat(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A view if there can be one, else a copy."""
    if tensor.dtype == dtype and tensor.dim() == 1 and tensor.is_contiguous():
        return tensor
    return tensor.to(dtype).contiguous().view(-1)
