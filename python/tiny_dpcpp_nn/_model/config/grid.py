"""Grid configs, and the table of levels that all back ends share."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

from ..spec import MAX_LEVELS, GridLevel, InputAxis, Interpolation, Kind, Part, round_up
from . import limits
from .reader import Reader, as_list, as_number, is_list

SIZE_KEYS = (
    "n_levels",
    "n_features",
    "n_features_per_level",
    "log2_hashmap_size",
    "base_resolution",
    "per_level_scale",
)
RANGE_KEYS = ("bounds", "initial_range")

_TYPES = {name: name for name in ("Hash", "Dense", "Tiled")}
_INTERPOLATIONS = {member.name.title(): member for member in Interpolation}
_FINEST_DENSE_RESOLUTION = 256
_NARROWEST = 1e-30  # of bounds, so that the width and its inverse stay well inside float32


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _level_scales(reader: Reader, n_levels: int, base: int, growth: float) -> list[float]:
    """Rounds to float32 after each step, for table sizes must match those of checkpoints."""
    log2_growth = _float32(math.log2(_float32(growth)))
    if math.log2(base) + (n_levels - 1) * log2_growth > math.log2(limits.MAX_RESOLUTION):
        raise ValueError(
            f"{reader.path}: the finest resolution may be at most {limits.MAX_RESOLUTION}, but "
            f"base_resolution * per_level_scale^(n_levels - 1) is {base} * {growth}^{n_levels - 1}"
        )
    factors = [_float32(2.0 ** _float32(level * log2_growth)) for level in range(n_levels)]
    return [_float32(_float32(factor * _float32(base)) - 1) for factor in factors]


def _default_growth(grid_type: str, n_levels: int, base: int) -> float:
    if grid_type != "Dense" or n_levels == 1:
        return 2.0
    log_ratio = _float32(math.log(_float32(_FINEST_DENSE_RESOLUTION / base)))
    return math.exp(_float32(log_ratio / (n_levels - 1)))


def _n_levels(reader: Reader, per_level: int) -> int:
    n_levels = reader.count("n_levels", 16, 1, MAX_LEVELS)
    if "n_features" not in reader:
        return n_levels
    n_features = reader.count("n_features", 0, 1, MAX_LEVELS * per_level)
    if n_features % per_level or ("n_levels" in reader and n_features != n_levels * per_level):
        raise ValueError(
            f"{reader.name('n_features')} must be n_levels times n_features_per_level "
            f"({per_level}), but is {n_features}. Give only one of n_features and n_levels"
        )
    return n_features // per_level


def _corner(name: str, value: Any, n_inputs: int) -> list[float]:
    if not is_list(value) and not getattr(value, "ndim", 0):
        return [as_number(name, value)] * n_inputs
    rule = f"a number, or a list of one for each of the grid's {n_inputs} inputs"
    items = as_list(name, value, rule, n_inputs)
    return [as_number(f"{name}[{i}]", item) for i, item in enumerate(items)]


def _axes(reader: Reader, inputs: Sequence[int]) -> tuple[InputAxis, ...]:
    name = reader.name("bounds")
    bounds = as_list(name, reader.get("bounds", (0, 1)), "[low, high]", 2)
    lows, highs = (_corner(f"{name}[{i}]", bounds[i], len(inputs)) for i in range(2))
    axes = []
    for index, low, high in zip(inputs, lows, highs, strict=True):
        if not _NARROWEST < _float32(high) - _float32(low) < 1 / _NARROWEST:
            raise ValueError(
                f"{name} must have each high above its low in float32, by less than "
                f"{1 / _NARROWEST:g}, but is {bounds}"
            )
        axes.append(InputAxis(index, low, 1 / (high - low)))
    return tuple(axes)


def _initial_range(reader: Reader) -> tuple[float, float] | None:
    if "initial_range" not in reader:
        return None
    name = reader.name("initial_range")
    ends = as_list(name, reader.get("initial_range"), "[low, high]", 2)
    low, high = (as_number(f"{name}[{i}]", ends[i]) for i in range(2))
    if low > high:
        raise ValueError(f"{name} must be [low, high] with low at most high, but is {ends}")
    return low, high


def parse_grid(reader: Reader, default_type: str, inputs: Sequence[int]) -> Part:
    n_inputs = len(inputs)
    if n_inputs > limits.MAX_GRID_INPUTS:
        raise ValueError(
            f"{reader.path}: a grid takes 1 to {limits.MAX_GRID_INPUTS} input dims, "
            f"but was given {n_inputs}"
        )
    grid_type = reader.choice("type", default_type, _TYPES)
    per_level = reader.get("n_features_per_level", 2)
    if (
        getattr(per_level, "ndim", 0)
        or per_level not in (1, 2, 4, 8)
        or isinstance(per_level, bool)
    ):
        name = reader.name("n_features_per_level")
        raise ValueError(f"{name} must be 1, 2, 4 or 8, but is {per_level!r}")
    per_level = int(per_level)
    n_levels = _n_levels(reader, per_level)
    log2_size = reader.count("log2_hashmap_size", 19, 0, limits.MAX_LOG2_HASHMAP_SIZE)
    base = reader.count("base_resolution", 16, 1, limits.MAX_RESOLUTION)
    growth = reader.number("per_level_scale", _default_growth(grid_type, n_levels, base), True)
    interpolation = reader.choice("interpolation", "Linear", _INTERPOLATIONS)
    reader.choice("hash", "CoherentPrime", {"CoherentPrime": None})
    reader.flag("stochastic_interpolation", False)  # the exact gradient serves for both

    levels: list[GridLevel] = []
    first_entry = 0
    for scale in _level_scales(reader, n_levels, base, growth):
        resolution = max(1, math.ceil(scale) + 1)
        n_cells = resolution**n_inputs
        n_entries = round_up(n_cells, 8)
        if grid_type != "Dense":
            n_entries = min(n_entries, 2**log2_size if grid_type == "Hash" else base**n_inputs)
        if n_entries > limits.MAX_LEVEL_ENTRIES:
            raise ValueError(
                f"{reader.path}: a level may have {limits.MAX_LEVEL_ENTRIES} entries, but level "
                f"{len(levels)} would have {n_entries}. Lower n_levels, base_resolution or "
                "per_level_scale, or use a HashGrid"
            )
        hashed = grid_type == "Hash" and n_entries < n_cells
        levels.append(GridLevel(first_entry, scale, resolution, n_entries, hashed))
        first_entry += n_entries
    return Part(
        Kind.GRID,
        0,
        n_inputs,
        per_level,
        interpolation=interpolation,
        levels=tuple(levels),
        axes=_axes(reader, inputs),
        initial_range=_initial_range(reader),
    )
