"""The kinds of encoding. Mirrors include/tiny_dpcpp_nn/encoding_kinds.h."""

from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    CONSTANT = 0
    IDENTITY = 1
    FREQUENCY = 2
    TRIANGLE_WAVE = 3
    ONE_BLOB = 4
    SPHERICAL_HARMONICS = 5
    GRID = 6


class Count(NamedTuple):
    """The config key that sizes an encoding, with its default and its range."""

    key: str
    default: int
    low: int
    high: int


class Formula(NamedTuple):
    """An encoding that makes its `size` times `n_features` features from each input alone."""

    otype: str
    size: Count
    n_features: int = 1


_OCTAVES = Count("n_frequencies", 12, 0, 64)
DEGREE = Count("degree", 4, 1, 8)  # of spherical harmonics

FORMULAS = {
    Kind.FREQUENCY: Formula("Frequency", _OCTAVES, n_features=2),
    Kind.TRIANGLE_WAVE: Formula("TriangleWave", _OCTAVES),
    Kind.ONE_BLOB: Formula("OneBlob", Count("n_bins", 16, 1, 4096)),
}
