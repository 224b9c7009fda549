"""Runs one pass of a model's kernels on a small batch, and compares it with the reference.

Rounding error depends on the depth and the activation, so the bound is not fixed: it grows with
the error that the reference itself makes in the same precision. Only the kernel runs on the device.
"""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._model.layout import layers
from .._model.spec import Activation, ModelSpec, NetworkSpec, Part
from .._reference.derivatives import composed_backward
from .._reference.jets import Jet, network_jet
from .._reference.stages import Stage, TorchNetwork, chain, encoding_stage, reference_stage
from .choice import Backend
from .comparison import find_difference, relative_error, usual_defaults
from .executor import NativeExecutor
from .jet_kernels import JetKernels, reference_gradients

N_ROWS = 301  # several tiles and a ragged end
_SMALL_LEVEL = 1024  # entries
_LONG_BATCH = 1024  # from here on a grid may go to local memory, and a work-group may loop
_MAX_REPEATS = 1024
_N_DIRECTIONS = 3
_ALIGNMENT = 8  # elements

# Relative errors in the L2 norm. One ReLU that rounding flips moves a gradient by a few percent.
_OUTPUT_BOUND = {torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.03}
_GRADIENT_BOUND = {torch.float32: 0.01, torch.float16: 0.06, torch.bfloat16: 0.1}
_ROUNDING_MARGIN = 3
_NEGLIGIBLE = 1e-5  # for each value, where those that matter are near 1
_SMALL = 3e-5  # as in a fresh grid: subnormal in float16, so a device might flush it to zero
_GAINS = {Activation.EXPONENTIAL: 0.4, Activation.SINE: 3, Activation.NONE: 3, Activation.TANH: 3}


class Layout(NamedTuple):
    """How a matrix lies in memory, as far as it decides which loads a kernel uses."""

    dtype: torch.dtype
    gap: int | None  # between rows, in elements; None if one row is repeated
    offset: int  # from an aligned address, in elements

    @staticmethod
    def of(matrix: Tensor) -> "Layout":
        stride, size = matrix.stride(0), matrix.itemsize
        gap = (stride - matrix.shape[1]) % _ALIGNMENT if stride else None
        return Layout(matrix.dtype, gap, matrix.data_ptr() // size % _ALIGNMENT)

    def fill(self, values: Tensor, device: torch.device) -> Tensor:
        """`values` on `device`, laid out in this way."""
        n_rows, n_columns = values.shape
        stride = n_columns + (self.gap or 0)
        memory = torch.zeros(self.offset + n_rows * stride, dtype=self.dtype)
        memory.as_strided(values.shape, (stride, 1), self.offset).copy_(values)
        strides = (0 if self.gap is None else stride, 1)
        return memory.to(device).as_strided(values.shape, strides, self.offset)


class Pass(NamedTuple):
    """What decides, with the model, which kernels a call launches."""

    layouts: tuple[Layout, ...]  # of as many of x, dy, v and dy_first_order as it takes
    wanted: tuple[bool, ...] = ()  # the gradients to x, params and dy
    n_repeats: int = 1  # of the N_ROWS rows
    has_slopes: bool = False  # whether forward keeps them

    @property
    def order(self) -> int:
        return min(len(self.layouts) - 1, 2)

    @property
    def name(self) -> str:
        return ("forward", "backward", "second-order backward")[self.order]


def repeats_for(n_rows: int) -> tuple[int, ...]:
    """The probes that together reach the kernels and loops of such a batch."""
    if n_rows < _LONG_BATCH:
        return (1,)
    return 1, min(1 << ((n_rows - 1) // N_ROWS).bit_length(), _MAX_REPEATS)


def with_small_tables(backend: Backend, spec: ModelSpec, dtype: torch.dtype) -> ModelSpec:
    """A model that uses the same kernels, whose grids' levels wrap around sooner.

    Only a large table keeps slopes, so levels are cut no further than keeps them all.
    """

    def n_slopes(model: ModelSpec) -> int:
        return NativeExecutor(model, dtype, dtype, backend).n_slopes

    wanted, max_entries = n_slopes(spec), _SMALL_LEVEL
    while n_slopes(small := _cut_levels(spec, max_entries)) != wanted:
        max_entries *= 2
    return small


def _cut_levels(spec: ModelSpec, max_entries: int) -> ModelSpec:
    if not spec.encoding:
        return spec
    parts = []
    for part in spec.encoding.parts:
        assert isinstance(part, Part)
        levels, first = [], 0
        for level in part.levels:
            n_entries = min(level.n_entries, max_entries)
            levels.append(dataclasses.replace(level, first_entry=first, n_entries=n_entries))
            first += n_entries
        parts.append(dataclasses.replace(part, levels=tuple(levels)))
    encoding = dataclasses.replace(spec.encoding, parts=tuple(parts))
    return dataclasses.replace(spec, encoding=encoding)


def _scale_weights(spec: NetworkSpec, params: Tensor, size: float = 1) -> Tensor:
    """Turns values within 1 into parameters that keep every layer's values near `size`."""
    omega = spec.sine_omega if spec.activation == Activation.SINE else 1
    for i, (weight, bias) in enumerate(layers(spec, params)):
        if spec.reads_input(i):  # The padding acts as a bias.
            weight[:, weight.shape[1] - -spec.n_inputs % 16 :] *= size
        if bias is not None:
            bias *= size
        weight *= math.sqrt(_GAINS.get(spec.activation, 6) / weight.shape[1]) / omega
    return params


def _compare(
    got: dict[str, Tensor],
    exact: dict[str, Tensor],
    rounded: dict[str, Tensor],
    dtype: torch.dtype,
    is_gradient: bool,
) -> str | None:
    """Which result is wrong and by how much, or None. `rounded` is the reference's in `dtype`."""
    bound = (_GRADIENT_BOUND if is_gradient else _OUTPUT_BOUND)[dtype]

    def limit_of(name: str) -> float:
        """Not finite if the reference overflows in this precision too: nothing follows then."""
        return bound + _ROUNDING_MARGIN * relative_error(rounded[name], exact[name], _NEGLIGIBLE)

    return find_difference(got, exact, limit_of, _NEGLIGIBLE)


class Probe:
    def __init__(
        self,
        backend: Backend,
        spec: ModelSpec,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
    ) -> None:
        self.spec = spec = with_small_tables(backend, spec, dtype)
        self.executor = NativeExecutor(spec, dtype, output_dtype, backend)
        self.exact = reference_stage(spec, torch.float64)
        self.rounded = chain(
            spec,
            encoding_stage(spec.encoding, torch.float32) if spec.encoding else None,
            TorchNetwork(spec.network, dtype) if spec.network else None,
        )

    def find_fault(self, call: Pass) -> str | None:
        """Which result is wrong and by how much, or None. This waits for the device."""
        fault = self._compare(call, 1)
        if not fault and self._meets_subnormals(call) and (fault := self._compare(call, _SMALL)):
            return f"with values near {_SMALL:g}, {fault}"
        return fault

    def _meets_subnormals(self, call: Pass) -> bool:
        """Whether small tables or inputs reach float16. One short batch shows what happens then."""
        spec = self.spec
        has_small_values = spec.n_params > spec.n_network_params or not spec.encoding
        is_short = call.order < 2 and call.n_repeats == 1
        return self.executor.dtype == torch.float16 and has_small_values and is_short

    def _compare(self, call: Pass, size: float) -> str | None:
        with usual_defaults():
            inputs = self._draw(call, size)
            got = self._run_kernel(call, *inputs)
            inputs = [inputs[0].cpu(), *(matrix[:N_ROWS].cpu() for matrix in inputs[1:])]
            exact = self._run_reference(self.exact, call, *inputs)
            rounded = self._run_reference(self.rounded, call, *inputs)
            got = {name: _one_repeat(got[name], call.n_repeats) for name in exact}
            return _compare(got, exact, rounded, self.executor.dtype, call.order > 0)

    def _draw(self, call: Pass, size: float) -> list[Tensor]:
        """params and the call's matrices, which keep every layer's values near `size`."""
        generator = torch.Generator().manual_seed(0)

        def uniform(*shape: int, low: float = -1) -> Tensor:
            return torch.empty(shape, dtype=torch.float32).uniform_(low, 1, generator=generator)

        spec, dtype = self.spec, self.executor.dtype
        params = uniform(spec.n_params)
        if spec.network:
            _scale_weights(spec.network, params[: spec.n_network_params], size)
        params[spec.n_network_params :] *= size
        x = uniform(N_ROWS, spec.n_inputs, low=0 if spec.encoding else -1)
        x *= 1 if spec.encoding else size
        dy, v = uniform(N_ROWS, spec.n_outputs), uniform(N_ROWS, spec.n_inputs)
        first_order = uniform(N_ROWS, spec.n_outputs)
        values = (x.to(self.executor.input_dtype), dy.to(dtype), v.to(dtype), first_order.to(dtype))
        device = self.executor.device
        matrices = [
            layout.fill(values[i].repeat(call.n_repeats, 1), device)
            for i, layout in enumerate(call.layouts)
        ]
        return [params.to(dtype).float().to(device), *matrices]

    def _run_kernel(
        self,
        call: Pass,
        params: Tensor,
        x: Tensor,
        dy: Any = None,
        v: Any = None,
        dy_first_order: Any = None,
    ) -> dict[str, Tensor]:
        y, saved = self.executor.forward(
            x.detach().requires_grad_(call.has_slopes), params, call.order > 0 or call.has_slopes
        )
        if call.order == 0:
            return {"y": y}
        return self._named(
            *self.executor.backward(x, params, dy, v, saved, call.wanted, dy_first_order)
        )

    def _run_reference(
        self,
        stage: Stage,
        call: Pass,
        params: Tensor,
        x: Tensor,
        dy: Any = None,
        v: Any = None,
        *rest: Tensor,
    ) -> dict[str, Tensor]:
        if call.order == 0:
            return {"y": stage(x, params)}
        return self._named(*composed_backward(stage, x, params, dy, v, call.wanted, *rest))

    def _named(self, dx: Tensor | None, dparams: Tensor | None, ddy: Tensor | None) -> dict:
        """The matrices' gradient is judged apart from the tables', which is far smaller."""
        results = {"the gradient of x": dx, "the gradient of dy": ddy}
        if dparams is not None:
            results["the weights' gradient"] = dparams[: self.spec.n_network_params]
            results["the tables' gradient"] = dparams[self.spec.n_network_params :]
        return {name: t for name, t in results.items() if t is not None and t.numel()}


def _one_repeat(result: Tensor, n_repeats: int) -> Tensor:
    """A matrix's last rows, or the share of a parameter gradient that they gave."""
    return result[-N_ROWS:] if result.dim() == 2 else result.cpu() / n_repeats


def find_jet_fault(
    kernels: JetKernels, order: int, present: Sequence[bool], wanted: Sequence[bool]
) -> str | None:
    """As `Probe.find_fault`. `present` says which parts x has and, in backward, which dy has."""
    spec, dtype, generator = kernels.spec, kernels.dtype, torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.empty(shape).uniform_(-1, 1, generator=generator).to(dtype).float()

    def run(forward: Any, backward: Any, *place: Any) -> dict[str, Tensor]:
        params, *parts = [t if t is None else t.to(*place) for t in drawn]
        arguments, dy = (Jet(*parts[:3]), params, order), parts[3:]  # type: ignore[arg-type]
        found = backward(*arguments, dy, wanted) if dy else forward(*arguments)
        return {f"result {i}": t for i, t in enumerate(found) if t is not None}

    with usual_defaults():
        n_directions = _N_DIRECTIONS if present[1] else spec.n_inputs
        shapes = [
            (N_ROWS, n_directions, n) if part else (N_ROWS, n)
            for n in (spec.n_inputs, spec.n_outputs)
            for part in range(3)
        ]
        drawn = [
            _scale_weights(spec, uniform(spec.n_params)).to(dtype).float(),
            *(uniform(*shapes[i]) if has else None for i, has in enumerate(present)),
        ]
        reference = partial(network_jet, spec), partial(reference_gradients, spec)
        got = run(kernels.forward, kernels.backward, kernels.backend.device)
        return _compare(got, run(*reference, torch.float64), run(*reference, dtype), dtype, True)
