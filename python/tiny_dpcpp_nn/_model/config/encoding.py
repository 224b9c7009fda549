"""Encoding configs. Nested concatenations are flattened, and padding becomes constant parts."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..kinds import DEGREE, FORMULAS, Kind
from ..spec import EncodingSpec, InputAxis, Part, Reduction, round_up
from . import grid, limits
from .inputs import share_inputs
from .reader import Reader, is_list

_FORMULA_KINDS = {formula.otype: kind for kind, formula in FORMULAS.items()}
_GRID_TYPES = {"Grid": "Hash", "HashGrid": "Hash", "DenseGrid": "Dense", "TiledGrid": "Tiled"}
OTYPES = {
    **{name: name for name in ("Identity", *_FORMULA_KINDS)},
    **{name: name for name in ("SphericalHarmonics", "Empty", "Composite", "NRC")},
    "OneBlobFrequency": "NRC",
    **_GRID_TYPES,
}
COUNT_KEYS = {kind: formula.size.key for kind, formula in FORMULAS.items()}
COUNT_KEYS[Kind.SPHERICAL_HARMONICS] = DEGREE.key
KEYS = (*grid.SIZE_KEYS, *COUNT_KEYS.values(), "nested", "n_dims_to_encode")

_REDUCTIONS = {name: name for name in ("Concatenation", "Sum", "Product")}


@dataclass(frozen=True)
class Features:
    """An encoding's parts, with its rule for padding."""

    parts: tuple[Part | Reduction, ...]
    padding: float = 1.0
    n_parts_after_padding: int = 0
    alignment: int = 1  # inside a composite, the first feature's index is a multiple of this

    @property
    def width(self) -> int:
        return sum(part.n_outputs for part in self.parts)

    @property
    def padding_start(self) -> int:
        before = self.parts[: len(self.parts) - self.n_parts_after_padding]
        return sum(part.n_outputs for part in before)

    def padded(self, width: int) -> Features:
        if width == self.width:
            return self
        at = len(self.parts) - self.n_parts_after_padding
        constant = Part(Kind.CONSTANT, count=width - self.width, offset=self.padding)
        return replace(self, parts=(*self.parts[:at], constant, *self.parts[at:]))


def parse_encoding(config: Any, n_inputs: int) -> Features:
    features = _Parser(n_inputs).parse(Reader("encoding_config", config), range(n_inputs), depth=0)
    if features.width > limits.MAX_COLUMNS:
        raise ValueError(
            f"encoding_config may give at most {limits.MAX_COLUMNS} features, "
            f"but gives {features.width}"
        )
    return features


def _concatenate(children: list[Features]) -> Features:
    parts: tuple[Part | Reduction, ...] = ()
    width = 0
    for child, following in pairwise(children):
        end = round_up(width + child.width, following.alignment)
        parts += child.padded(end - width).parts
        width = end
    alignment = max(child.alignment for child in children)
    return replace(children[-1], parts=parts + children[-1].parts, alignment=alignment)


def _for_each_input(part: Part, inputs: Sequence[int]) -> tuple[Part, ...]:
    """A formula, as one part for each run of consecutive inputs."""
    starts = [i for i in range(len(inputs)) if i == 0 or inputs[i] != inputs[i - 1] + 1]
    runs = pairwise([*starts, len(inputs)])
    return tuple(replace(part, first_input=inputs[i], n_inputs=end - i) for i, end in runs)


def _simplest(part: Part) -> Part:
    """Drops axes that are only a range of the inputs."""
    first = part.axes[0].input
    is_range = part.axes == tuple(InputAxis(first + d) for d in range(part.n_inputs))
    return replace(part, first_input=first, axes=()) if is_range else part


def _simple(reader: Reader, otype: str, inputs: Sequence[int]) -> Features:
    if otype == "Empty":
        return Features(())
    if otype == "Identity":
        scale, offset = reader.number("scale", 1), reader.number("offset", 0)
        return Features(_for_each_input(Part(Kind.IDENTITY, scale=scale, offset=offset), inputs))
    if kind := _FORMULA_KINDS.get(otype):
        count = reader.count(*FORMULAS[kind].size)
        return Features(_for_each_input(Part(kind, count=count), inputs) if count else ())
    if otype == "SphericalHarmonics":
        if (n := len(inputs)) != 3:
            raise ValueError(f"{reader.path}: {otype} takes 3 input dims, but was given {n}")
        axes = tuple(map(InputAxis, inputs))
        part = Part(Kind.SPHERICAL_HARMONICS, 0, 3, reader.count(*DEGREE), axes=axes)
        return Features((_simplest(part),), 1.0, 1)
    part = _simplest(grid.parse_grid(reader, otype, inputs))
    return Features((part,), padding=0.0, alignment=part.count)


def _nrc(reader: Reader, inputs: Sequence[int]) -> Features:
    if (n := len(inputs)) < 8:
        raise ValueError(f"{reader.path}: NRC takes at least 8 input dims, but was given {n}")
    n_bins = reader.count(*FORMULAS[Kind.ONE_BLOB].size._replace(default=4))
    waves = _simple(reader, "TriangleWave", inputs[:3]).parts
    blobs = _for_each_input(Part(Kind.ONE_BLOB, count=n_bins), inputs[3:8])
    return Features((*waves, *blobs, *_for_each_input(Part(Kind.IDENTITY), inputs[8:])))


def _warn_of_misplaced_keys(reader: Reader, otype: str, is_child: bool) -> None:
    """Those that would be ignored here, though the result surely depends on them."""
    keys = reader.config.keys()
    if "otype" not in keys and (found := [key for key in grid.SIZE_KEYS if key in keys]):
        warnings.warn(
            f"{reader.path} has no 'otype', so it is a OneBlob, which ignores {', '.join(found)}. "
            "For a grid, add 'otype': 'HashGrid'",
            stacklevel=2,
        )
    for key in grid.RANGE_KEYS:
        if key in keys and otype not in _GRID_TYPES.values():
            warnings.warn(f"{reader.name(key)} is ignored. Only a grid takes it", stacklevel=2)
    if "dims_to_encode" in keys and not is_child:
        name = reader.name("dims_to_encode")
        warnings.warn(f"{name} is ignored. Only a Composite's child takes it", stacklevel=2)


class _Parser:
    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs
        self._n_nested = 0

    def parse(self, reader: Reader, inputs: Sequence[int], depth: int) -> Features:
        otype = reader.choice("otype", "OneBlob", OTYPES)
        if otype == "Composite":
            features = self._composite(reader, inputs, depth + 1)
        elif otype == "NRC":
            features = _nrc(reader, inputs)
        else:
            features = _simple(reader, otype, inputs)
        _warn_of_misplaced_keys(reader, otype, is_child=depth > 0)
        reader.warn_of_near_misses(KEYS)
        return features

    def _nested(self, reader: Reader, depth: int) -> list[Reader]:
        name, nested = reader.name("nested"), reader.get("nested")
        if not is_list(nested) or not nested:
            raise ValueError(f"{name} must be a list of one or more encodings, but is {nested!r}")
        if depth > limits.MAX_NESTING:
            raise ValueError(
                f"encoding_config may have composites nested {limits.MAX_NESTING} deep, "
                "but they go deeper"
            )
        self._n_nested += len(nested)
        if self._n_nested > limits.MAX_NESTED_ENCODINGS:
            raise ValueError(
                f"encoding_config may have {limits.MAX_NESTED_ENCODINGS} nested encodings in all, "
                f"but has at least {self._n_nested}"
            )
        return [Reader(f"{name}[{i}]", config) for i, config in enumerate(nested)]

    def _composite(self, reader: Reader, inputs: Sequence[int], depth: int) -> Features:
        reduction = reader.choice("reduction", "Concatenation", _REDUCTIONS)
        nested = self._nested(reader, depth)
        shares = share_inputs(reader.path, nested, len(inputs))
        children = [
            self.parse(child, [inputs[i] for i in share], depth)
            for child, share in zip(nested, shares, strict=True)
            if share
        ]
        if not children:
            return Features(())
        if reduction == "Concatenation":
            return _concatenate(children)

        alignment = max(child.alignment for child in children)
        children = [child.padded(round_up(child.width, alignment)) for child in children]
        widths = [child.width for child in children]
        if len(set(widths)) > 1:
            raise ValueError(
                f"{reader.name('reduction')} {reduction} needs nested encodings of one width, "
                f"but theirs are {widths}"
            )
        specs = tuple(EncodingSpec(self._n_inputs, child.parts) for child in children)
        last = children[-1]
        return Features(
            (Reduction(reduction == "Product", specs),),
            last.padding,
            min(last.n_parts_after_padding, 1),
            alignment,
        )
