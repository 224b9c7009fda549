"""Sizes a grid to the data where a config leaves that open, as instant-ngp does."""

from typing import Any

from .._model.config.encoding import OTYPES
from .._model.config.reader import Reader


def with_level_scale(encoding: Any, finest_resolution: float) -> Any:
    """A copy in which each grid with no `per_level_scale` ends at this resolution."""
    reader = Reader("encoding", encoding)
    otype = reader.choice("otype", "OneBlob", OTYPES)
    if otype == "Composite" and isinstance(nested := reader.get("nested"), list):
        return {**encoding, "nested": [with_level_scale(x, finest_resolution) for x in nested]}
    is_dense = str(reader.get("type", otype)).lower() == "dense"  # Its own default is sized to fit.
    if otype not in ("Hash", "Tiled") or is_dense or "per_level_scale" in reader:
        return encoding
    n_levels = reader.count("n_levels", 16, 1, 2**31)
    if "n_features" in reader:
        per_level = reader.count("n_features_per_level", 2, 1, 2**31)
        n_levels = reader.count("n_features", 0, 1, 2**31) // per_level
    growth = max(1, finest_resolution / reader.count("base_resolution", 16, 1, 2**31))
    return {**encoding, "per_level_scale": growth ** (1 / max(1, n_levels - 1))}
