"""An Adam for hash grids. Pickles name it by this file's path."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._backends.tensors import check_storage, readable
from .._graphs import is_graphed
from .._model.config.reader import as_flag, as_number
from .._module.owners import hides_grid, spec_of
from .._torch_internals import is_capturing, wrapped_on_demand
from ._groups import ADAM_OPTIONS, AdamGroup, refuse_unused, unused_keys
from ._reference import BLOCK, step_counts
from ._step import adam_step

__all__ = ["Adam"]

_ARRAYS = ("first_moments", "second_moments", "steps")
_kernel_options = operator.itemgetter("eps", "l2_reg", *list(ADAM_OPTIONS)[:-1])


class Adam(torch.optim.Optimizer):
    """tiny-cuda-nn's Adam, in one native kernel for each parameter tensor.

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
        refuse_unused("Adam", param_group, AdamGroup.SETTINGS)
        super().add_param_group(AdamGroup(param_group | _checked(self.defaults | param_group)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Stored groups may lack the options, or hold keys that their release ignored."""
        super().__setstate__(state)
        self.defaults = ADAM_OPTIONS | self.defaults
        options = {key: self.defaults[key] for key in ADAM_OPTIONS}
        self.param_groups = [AdamGroup(options | group) for group in self.param_groups]
        for group in self.param_groups:
            for key in unused_keys(group, AdamGroup.SETTINGS):
                warnings.warn(f"Adam drops the stored {key}, which it never used", stacklevel=3)
                del group[key]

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
            params: _restored_state(params, state)
            for params, state in saved.items()
            if state.keys() - {"n_dense"}
        }
        super().load_state_dict(state_dict)
        for group, loaded in zip(groups, self.param_groups, strict=True):
            group.update(loaded)
        self.param_groups = groups
        for params, old in before.items():
            if "steps" in old and params in saved and old["steps"].device == params.device:
                new = restored.get(params) or _new_state(params) | {"n_dense": old["n_dense"]}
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
            for params in group["params"]:
                if params.grad is not None and params.numel():
                    self._update(params, params.grad, group)
        return loss

    def _update(self, params: Tensor, gradients: Tensor, group: Any) -> None:
        device = params.device
        state, is_captured = vars(self)["state"][params], is_capturing(device)
        steps, shared = self._shared_steps.get(params, (None, None))
        if steps is None or steps is not state.get("steps") or steps.device != device:
            if is_captured:
                raise RuntimeError("a graph cannot hold Adam's first step. Take one before it")
            shared = self._prepare(params, group)
        arrays = [state[name] for name in _ARRAYS]
        self._has_shared_steps = True
        self._is_in_graph |= is_captured or is_graphed()
        plain = readable("a parameter", params, device)
        values = _flat(plain, arrays[0].dtype)
        scale, found_inf = vars(self).get("grad_scale"), vars(self).get("found_inf")
        if scale is not None:
            if gradients.dtype == torch.float16:  # where the true ones would underflow
                gradients = gradients.float()
            gradients.mul_(scale.to(device).reciprocal().reshape(()))
        gradients = _flat(readable("a gradient", gradients, device), values.dtype)
        found_inf = None if found_inf is None else found_inf.to(device).reshape(())
        rate, current_rate = group["lr"], None
        if isinstance(rate, Tensor) and rate.device == device:
            rate, current_rate = 0.0, rate.to(values.dtype).reshape(())
        elif is_captured:
            if isinstance(rate, Tensor) or device not in getattr(group, "rates", ()):
                raise RuntimeError(f"in a graph, lr must be a number or a tensor on {device}")
            group.is_in_graph, current_rate = True, group.rates[device]
        adam_step(
            values,
            gradients,
            *arrays,
            shared,
            state["n_dense"],
            float(rate),
            *group["betas"],
            *_kernel_options(group),
            _count_step(state, found_inf) if group["adabound"] else None,
            current_rate,
            found_inf,
        )
        if plain is not params or values.data_ptr() != params.data_ptr():
            params.copy_(values.view(params.shape))

    def _prepare(self, params: Tensor, group: dict[str, Any]) -> Tensor:
        """For a parameter that is new or has moved, or whose state was replaced."""
        state = vars(self)["state"][params]
        if "steps" not in state:
            state.update(_new_state(params) | state)  # a Composite has set n_dense
        elif state["steps"].device != params.device:
            state.update(_restored_state(params, self.state[params]))
        for name in _ARRAYS:
            check_storage(name, state[name])
        if len(self._shared_steps) >= len(vars(self)["state"]):
            for replaced in self._shared_steps.keys() - vars(self)["state"].keys():
                del self._shared_steps[replaced]
        shared = state["steps"].new_zeros(-(-params.numel() // BLOCK))
        self._shared_steps[params] = state["steps"], shared
        if isinstance(group, AdamGroup) and params.device not in group.rates:
            group.rates[params.device] = shared.new_full((), -1, dtype=torch.float32)
        return shared  # type: ignore[no-any-return]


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
    if "step" in saved:
        state["step"] = saved["step"].to(state["steps"], copy=True)
    return {**state, "n_dense": saved["n_dense"]}
