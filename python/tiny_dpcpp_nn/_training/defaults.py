"""What the runs of `fit-image` and `nerf` share: their configs, seeds and checks."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._files.access import blaming
from .._files.configs import read_config
from .._model.config.encoding import OTYPES
from .._model.config.reader import Reader, plain_copy
from .optimizers import without_ignored_keys

SEED = 1337

Config = Mapping[str, Any] | str | os.PathLike[str]


def seed_of_step(seed: int, step: int) -> int:
    """A batch depends on the run's seed and the step alone, so no generator's state is saved."""
    return int(np.random.SeedSequence([seed, step]).generate_state(1, np.uint64)[0])


def require_finite(model: torch.nn.Module, step: int) -> None:
    if not all(params.isfinite().all() for params in model.parameters()):
        raise ValueError(f"training had diverged by step {step}: lower the learning rate")


def file_of(config: Config | None) -> object:
    """What errors in it are blamed on."""
    return None if isinstance(config, Mapping) else config


def choose_config(
    base: dict[str, Any],
    given: Config | None,
    finest_resolution: float,
    resumed_format: int | None,
) -> dict[str, Any]:
    """`base` with the sections that are given. A resumed run's must stay as they were.

    `resumed_format` is that of the run's checkpoint, or None for a new run.
    """
    if given is None:
        return _resumable(base, resumed_format) if resumed_format else base
    sections = plain_copy(given) if isinstance(given, Mapping) else read_config(given)
    with blaming(file_of(given)):
        if sections and not sections.keys() & base.keys():
            raise ValueError(f"the config has none of the sections {', '.join(base)}")
        reader = Reader("config", sections)
        config = {name: reader.get(name, section) for name, section in base.items()}
        reader.warn_of_near_misses()
        if not (resumed_format and config == base):  # Format 1 left per_level_scale to the module.
            config["encoding"] = with_level_scale(config["encoding"], finest_resolution)
        if resumed_format and config != base:
            raise ValueError("the checkpoint was trained with another config")
    return _resumable(config, resumed_format) if resumed_format else config


def _resumable(config: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Up to format 2, Adam ignored tiny-cuda-nn's further keys."""
    return {**config, "optimizer": without_ignored_keys(config["optimizer"], format_version > 2)}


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
