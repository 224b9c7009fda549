"""Encoding configs. Nested concatenations are flattened, and padding becomes constant parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..spec import EncodingSpec, Kind, Part, Reduction, round_up
from . import grid, limits
from .reader import Reader, is_list

OTYPES = {
    **{name: name for name in ("Identity", "Frequency", "TriangleWave", "OneBlob")},
    **{name: name for name in ("SphericalHarmonics", "Empty", "Composite", "NRC")},
    "OneBlobFrequency": "NRC",
    "Grid": "Hash",
    "HashGrid": "Hash",
    "DenseGrid": "Dense",
    "TiledGrid": "Tiled",
}
KEYS = (*grid.SIZE_KEYS, "n_frequencies", "n_bins", "degree", "nested", "n_dims_to_encode")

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
    features = _Parser(n_inputs).parse(Reader("encoding_config", config), 0, n_inputs, depth=0)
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


def _input_ranges(path: str, children: list[Reader], n_inputs: int) -> list[tuple[int, int]]:
    """The first input and the number of inputs of each child of a composite."""
    counts = [child.count("n_dims_to_encode", 0, 0, n_inputs) for child in children]
    if sum("n_dims_to_encode" not in child for child in children) > 1:
        raise ValueError(f"{path}: only one nested encoding may omit n_dims_to_encode")
    ranges = []
    first = 0
    for child, count in zip(children, counts, strict=True):
        first = child.count("dims_to_encode_begin", first, 0, n_inputs)
        if "n_dims_to_encode" not in child:
            count = max(0, n_inputs - (first if "dims_to_encode_begin" in child else sum(counts)))
        if first + count > n_inputs:
            raise ValueError(
                f"{child.path}: n_dims_to_encode asks for inputs {first} to {first + count - 1}, "
                f"but there are only {n_inputs} input dims"
            )
        ranges.append((first, count))
        first += count
    return ranges


def _simple(reader: Reader, otype: str, first: int, n: int) -> Features:
    if otype == "Empty":
        return Features(())
    if otype == "Identity":
        scale, offset = reader.number("scale", 1), reader.number("offset", 0)
        return Features((Part(Kind.IDENTITY, first, n, scale=scale, offset=offset),))
    if otype in ("Frequency", "TriangleWave"):
        kind = Kind.FREQUENCY if otype == "Frequency" else Kind.TRIANGLE_WAVE
        count = reader.count("n_frequencies", 12, 0, limits.MAX_FREQUENCIES)
        return Features((Part(kind, first, n, count),) if count else ())
    if otype == "OneBlob":
        n_bins = reader.count("n_bins", 16, 1, limits.MAX_BINS)
        return Features((Part(Kind.ONE_BLOB, first, n, n_bins),))
    if otype == "SphericalHarmonics":
        if n != 3:
            raise ValueError(f"{reader.path}: {otype} takes 3 input dims, but was given {n}")
        degree = reader.count("degree", 4, 1, limits.MAX_DEGREE)
        return Features((Part(Kind.SPHERICAL_HARMONICS, first, n, degree),), 1.0, 1)
    part = grid.parse_grid(reader, otype, first, n)
    return Features((part,), padding=0.0, alignment=part.count)


def _nrc(reader: Reader, first: int, n: int) -> Features:
    if n < 8:
        raise ValueError(f"{reader.path}: NRC takes at least 8 input dims, but was given {n}")
    n_bins = reader.count("n_bins", 4, 1, limits.MAX_BINS)
    waves = _simple(reader, "TriangleWave", first, 3).parts
    rest = (Part(Kind.IDENTITY, first + 8, n - 8),) if n > 8 else ()
    return Features((*waves, Part(Kind.ONE_BLOB, first + 3, 5, n_bins), *rest))


class _Parser:
    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs
        self._n_nested = 0

    def parse(self, reader: Reader, first: int, n: int, depth: int) -> Features:
        otype = reader.choice("otype", "OneBlob", OTYPES)
        if otype == "Composite":
            features = self._composite(reader, first, n, depth + 1)
        elif otype == "NRC":
            features = _nrc(reader, first, n)
        else:
            features = _simple(reader, otype, first, n)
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

    def _composite(self, reader: Reader, first: int, n: int, depth: int) -> Features:
        reduction = reader.choice("reduction", "Concatenation", _REDUCTIONS)
        nested = self._nested(reader, depth)
        ranges = _input_ranges(reader.path, nested, n)
        children = [
            self.parse(child, first + begin, count, depth)
            for child, (begin, count) in zip(nested, ranges, strict=True)
            if count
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
