"""What a checkpoint of format 1 needs, to be used as one of today's."""

import warnings
from typing import Any

import torch

from .._files.checkpoint import Checkpoint
from ._readers import Capture
from ._readers.stored import as_trained
from ._scene import set_stage


def upgrade_state(trainer: dict[str, Any]) -> None:
    """Its occupancy grid had other names, and x as the fastest axis."""
    for part, prefix in (("model", ""), ("average", "module.")):
        state = trainer.get(part, {})
        if f"{prefix}occupancy.densities" not in state:
            continue
        old = [state.pop(f"{prefix}occupancy.{name}") for name in ("densities", "occupied")]
        n = round(len(old[0]) ** (1 / 3))
        densities, occupied = (values.view(n, n, n).permute(2, 1, 0) for values in old)
        new = {
            "occupancy.resolution": torch.tensor([n, n, n], dtype=torch.int32),
            "occupancy.aabbs": torch.tensor([[0.0, 0, 0, 1, 1, 1]]),
            "occupancy.occs": densities.flatten(),
            "occupancy.binaries": occupied[None].contiguous(),
            "candidates_per_ray": 4 * state[f"{prefix}samples_per_ray"],  # until the next count
        }
        state.update({prefix + name: values for name, values in new.items()})


def upgrade_data(saved: Checkpoint, capture: Capture, data_id: str) -> None:
    """Gives it today's fingerprint and its stage, if it was trained on this capture."""
    if not (train := as_trained(saved, capture.path)):
        return
    if train.digest() != data_id:
        warnings.warn(
            f"{capture.path}: the checkpoint was trained with no masks, with EXIF's rotation, and "
            "with the file's keys over some of a frame's. This scene now reads otherwise, and "
            "training goes on with that reading",
            stacklevel=1,
        )
    saved.data, saved.extras = data_id, set_stage(train, saved.settings["bounded"]).to_dict()
