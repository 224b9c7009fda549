"""Adam's state, as its kernel takes it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends.tensors import check_storage
from .._module.owners import hides_grid, spec_of
from ._reference import BLOCK, step_counts

State = dict[str, Any]

ARRAYS = ("first_moments", "second_moments", "steps")


class Launch:
    """The parameters that one launch steps, laid end to end. Their states are views of `arrays`."""

    def __init__(self, params: Sequence[Tensor], states: Sequence[State]) -> None:
        self.ids = list(map(id, params))
        sizes = [each.numel() for each in params]
        for name in ARRAYS:
            for state, size in zip(states, sizes, strict=True):
                check_storage(name, state[name])
                if state[name].shape != (size,):
                    raise ValueError(f"{name} has {state[name].numel()} values, not {size}")
        self.arrays = [states[0][name] for name in ARRAYS]
        if len(params) > 1:
            self.arrays = [torch.cat([state[name] for state in states]) for name in ARRAYS]
            for name, array in zip(ARRAYS, self.arrays, strict=True):
                for state, view in zip(states, array.split(sizes), strict=True):
                    state[name] = view
            # Room for copies of the parameters and of their gradients, and each one's part of it.
            self.joined = [torch.empty_like(self.arrays[0]) for _ in range(2)]
            self.parts = [
                part.view(each.shape)
                for array in self.joined
                for each, part in zip(params, array.split(sizes), strict=True)
            ]
        self._views = [state[name] for state in states for name in ARRAYS]
        self.n_dense = sum(state["n_dense"] for state in states)
        self.device = params[0].device
        self.shared_steps = self.arrays[2].new_zeros(-(-sum(sizes) // BLOCK))

    def serves(self, params: Sequence[Tensor], states: Sequence[State]) -> bool:
        """A program may have moved the parameters, or replaced any part of their state."""
        views = [id(state.get(name)) for state in states for name in ARRAYS]
        is_same = list(map(id, params)) == self.ids and views == list(map(id, self._views))
        return is_same and params[0].device == self.device

    def retire(self) -> None:
        """Before another launch takes over any of the parameters."""
        self.settle()
        self.ids = []

    def settle(self) -> None:
        """Adds the counts that blocks share to each parameter's own."""
        with torch.inference_mode():
            self.arrays[2].copy_(step_counts(self.arrays[2], self.shared_steps))
            self.shared_steps.zero_()


def _n_dense(params: Tensor) -> int:
    """How many values come before the grid entries, if there are any."""
    spec = spec_of(params)
    if spec and spec.n_params == params.numel():
        return spec.n_network_params
    return 0 if hides_grid(spec, params) else params.numel()


def new_state(params: Tensor) -> State:
    if not params.is_floating_point():
        raise TypeError(f"Adam needs real floating-point parameters, but one has {params.dtype}")
    moments = torch.promote_types(params.dtype, torch.float32)
    dtypes = zip(ARRAYS, (moments, moments, torch.int32), strict=True)
    return {
        "n_dense": _n_dense(params),
        **{name: params.new_zeros(params.numel(), dtype=dtype) for name, dtype in dtypes},
    }


def restored_state(params: Tensor, saved: State) -> State:
    state = new_state(params)
    for name in ARRAYS:
        if name not in saved or saved[name].shape != state[name].shape:
            raise ValueError(
                f"the state is not that of a tiny_dpcpp_nn.Adam for {params.numel()} parameters"
            )
        state[name].copy_(saved[name])
    if "step" in saved:
        state["step"] = saved["step"].to(state["steps"], copy=True)
    return {**state, "n_dense": saved["n_dense"]}
