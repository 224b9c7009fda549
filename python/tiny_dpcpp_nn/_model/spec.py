"""What a model computes and where its parameters lie. Mirrors include/tiny_dpcpp_nn/spec.h."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from .kinds import FORMULAS
from .kinds import Kind as Kind

MAX_WIDTH = 256  # of a fused network
MAX_GPU_LINEAR_OUTPUTS = 128  # of one with no hidden layer
LAST_FUSED_SKIP = 30
MAX_NATIVE_GRID_INPUTS = 4
MAX_LEVELS = 128


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    LEAKY_RELU = 2
    SILU = 3
    EXPONENTIAL = 4
    SINE = 5
    SIGMOID = 6
    TANH = 7
    SOFTPLUS = 8
    SQUAREPLUS = 9
    GELU = 10
    ELU = 11


class Nonlinearity(NamedTuple):
    """An activation, with the beta of a Softplus or the omega of a Sine."""

    kind: Activation
    factor: float | None = None


class Interpolation(IntEnum):
    NEAREST = 0
    LINEAR = 1
    SMOOTHSTEP = 2


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


@dataclass(frozen=True)
class NetworkSpec:
    n_inputs: int
    n_outputs: int
    width: int
    n_hidden_layers: int
    activation: Activation
    output_activation: Activation
    bias: bool = False
    input_padding: float = 1.0
    skip_layers: tuple[int, ...] = ()
    softplus_beta: float = 10.0
    sine_omega: float = 1.0
    starts_as_siren: bool = False

    def reads_input(self, layer: int) -> bool:
        """Whether the last columns of this layer's matrix multiply the network's padded input."""
        return layer == 0 or layer in self.skip_layers

    def nonlinearity(self, layer: int) -> Nonlinearity:
        kind = self.activation if layer < self.n_hidden_layers else self.output_activation
        factors = {Activation.SOFTPLUS: self.softplus_beta, Activation.SINE: self.sine_omega}
        return Nonlinearity(kind, factors.get(kind))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The stored [out, in] shape of each matrix."""
        padded_inputs = round_up(self.n_inputs, 16)
        rows = [self.width] * self.n_hidden_layers + [round_up(self.n_outputs, 16)]
        return [
            (rows[i], (self.width if i else 0) + (padded_inputs if self.reads_input(i) else 0))
            for i in range(len(rows))
        ]

    @property
    def n_weights(self) -> int:
        return sum([rows * columns for rows, columns in self.shapes])

    @property
    def n_params(self) -> int:
        return self.n_weights + (sum([rows for rows, _ in self.shapes]) if self.bias else 0)

    def is_fusable(self, backend: str) -> bool:
        width = self.width if self.n_hidden_layers else self.n_outputs
        limit = MAX_WIDTH if self.n_hidden_layers or backend == "cpu" else MAX_GPU_LINEAR_OUTPUTS
        return width <= limit and max(self.skip_layers, default=0) <= LAST_FUSED_SKIP


@dataclass(frozen=True)
class GridLevel:
    first_entry: int
    scale: float
    resolution: int
    n_entries: int
    hashed: bool


@dataclass(frozen=True)
class InputAxis:
    """One coordinate of a grid or of spherical harmonics: (x[input] - low) * factor."""

    input: int
    low: float = 0.0
    factor: float = 1.0


@dataclass(frozen=True)
class Part:
    """Maps a range of the inputs, or its `axes` if it has any, to features.

    By kind, `count` is the columns of a constant, the frequencies, the bins, the degree or the
    features of a level. `offset` is also the value of a constant.
    """

    kind: Kind
    first_input: int = 0
    n_inputs: int = 0
    count: int = 0
    scale: float = 1.0
    offset: float = 0.0
    interpolation: Interpolation = Interpolation.LINEAR
    levels: tuple[GridLevel, ...] = ()
    axes: tuple[InputAxis, ...] = ()
    n_active_levels: int = MAX_LEVELS  # the levels from this one on give 0
    initial_range: tuple[float, float] | None = None  # of a table, if not the default

    @property
    def n_outputs(self) -> int:
        if self.kind in FORMULAS:
            return self.n_inputs * self.count * FORMULAS[self.kind].n_features
        return {
            Kind.CONSTANT: self.count,
            Kind.IDENTITY: self.n_inputs,
            Kind.SPHERICAL_HARMONICS: self.count**2,
            Kind.GRID: len(self.levels) * self.count,
        }[self.kind]

    @property
    def is_periodic(self) -> bool:
        """Whether adding 2 to an input changes no feature."""
        return self.kind in (Kind.FREQUENCY, Kind.TRIANGLE_WAVE)

    @property
    def shifts_inputs(self) -> bool:
        """Whether its features may depend on digits of a large input that float32 lacks."""
        has_offset = self.kind == Kind.IDENTITY and self.offset != 0
        return has_offset or self.is_periodic or any(axis.low for axis in self.axes)

    def with_active_levels(self, n_levels: int) -> Part:
        return replace(self, n_active_levels=n_levels) if n_levels < len(self.levels) else self

    @property
    def n_params(self) -> int:
        return sum([level.n_entries for level in self.levels]) * self.count


@dataclass(frozen=True)
class Reduction:
    """The sum or the product of encodings of equal width."""

    is_product: bool
    children: tuple[EncodingSpec, ...]

    @property
    def n_outputs(self) -> int:
        return self.children[0].n_outputs

    @property
    def n_params(self) -> int:
        return sum([child.n_params for child in self.children])


@dataclass(frozen=True)
class EncodingSpec:
    """A concatenation. At any depth, `first_input` counts from the model's first input."""

    n_inputs: int
    parts: tuple[Part | Reduction, ...]

    @property
    def n_outputs(self) -> int:
        return sum([part.n_outputs for part in self.parts])

    @property
    def n_params(self) -> int:
        return sum([part.n_params for part in self.parts])

    @property
    def shifts_inputs(self) -> bool:
        return any(part.shifts_inputs for part in self.leaves())

    @property
    def is_linear_on_axes(self) -> bool:
        """Whether the second derivative along each input is 0."""
        linear_kinds = (Kind.CONSTANT, Kind.IDENTITY, Kind.TRIANGLE_WAVE, Kind.GRID)
        return all(
            isinstance(part, Part)
            and part.kind in linear_kinds
            and part.interpolation != Interpolation.SMOOTHSTEP
            for part in self.parts
        )

    def with_leaves(self, leaves: Iterator[Part], n_inputs: int) -> EncodingSpec:
        """The same sums, products and concatenations, of other parts."""

        def rebuilt(part: Reduction) -> Reduction:
            children = [child.with_leaves(leaves, n_inputs) for child in part.children]
            return replace(part, children=tuple(children))

        parts = [next(leaves) if isinstance(part, Part) else rebuilt(part) for part in self.parts]
        return EncodingSpec(n_inputs, tuple(parts))

    def on_coordinates(self) -> EncodingSpec:
        """Gives each part inputs of its own, which have been shifted and scaled already."""
        leaves, n_inputs = [], 0
        for part in self.leaves():
            offset = part.offset if part.kind == Kind.CONSTANT else 0.0
            leaves.append(replace(part, first_input=n_inputs, axes=(), scale=1.0, offset=offset))
            n_inputs += part.n_inputs
        return self.with_leaves(iter(leaves), n_inputs)

    def leaves(self) -> list[Part]:
        """Every part, those inside reductions too, in the order of their parameters."""
        found = []
        for part in self.parts:
            if isinstance(part, Part):
                found.append(part)
            else:
                found += [leaf for child in part.children for leaf in child.leaves()]
        return found


@dataclass(frozen=True)
class ModelSpec:
    """At least one of the two is present. The network's parameters come first."""

    encoding: EncodingSpec | None
    network: NetworkSpec | None
    padding_columns: tuple[int, ...] = ()  # of the first matrix: what fills it to a multiple of 16

    @property
    def _stages(self) -> list[EncodingSpec | NetworkSpec]:
        return [stage for stage in (self.encoding, self.network) if stage is not None]

    @property
    def n_inputs(self) -> int:
        return self._stages[0].n_inputs

    @property
    def n_outputs(self) -> int:
        return self._stages[-1].n_outputs

    @property
    def n_params(self) -> int:
        return sum([stage.n_params for stage in self._stages])

    def with_active_levels(self, n_levels: int | None) -> ModelSpec:
        """Of a spec whose levels are all active."""
        if n_levels is None or self.encoding is None:
            return self
        leaves = (part.with_active_levels(n_levels) for part in self.encoding.leaves())
        return replace(self, encoding=self.encoding.with_leaves(leaves, self.n_inputs))

    def with_all_levels(self) -> ModelSpec:
        if self.encoding is None:
            return self
        leaves = (replace(part, n_active_levels=MAX_LEVELS) for part in self.encoding.leaves())
        return replace(self, encoding=self.encoding.with_leaves(leaves, self.n_inputs))

    @property
    def grids(self) -> list[Part]:
        return [part for part in self.encoding.leaves() if part.levels] if self.encoding else []

    @property
    def n_levels(self) -> int:
        """Of the grid that has the most."""
        return max([len(grid.levels) for grid in self.grids], default=0)

    @property
    def n_network_params(self) -> int:
        return self.network.n_params if self.network else 0
