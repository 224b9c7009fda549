"""What `fit-image` and `nerf` choose where a config leaves it open."""

from typing import Any

from .._model.config.encoding import OTYPES
from .._model.config.reader import Reader


def adam_with_decay(steps: int) -> dict[str, Any]:
    """An optimizer config whose rate falls three times in the second half of a run."""
    return {
        "otype": "ExponentialDecay",
        "decay_start": max(100, steps // 2),
        "decay_interval": max(50, steps // 5),
        "decay_end": steps,
        "decay_base": 0.33,
        "nested": {"otype": "Adam", "learning_rate": 1e-2, "beta2": 0.99, "epsilon": 1e-15},
    }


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
