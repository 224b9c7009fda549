"""What a checkpoint of format 1 needs, to be used as one of today's."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..._files.access import blaming
from ..._files.images import to_bytes
from ..checkpoint import Checkpoint
from . import camera_keys, views
from .transforms import Capture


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


def has_data(saved: Checkpoint, capture: Capture) -> bool:
    return saved.data in _digests(capture, saved.settings["downscale"])


def _digests(capture: Capture, downscale: int) -> Iterator[str]:
    """The two fingerprints that it may hold of these training views.

    They were taken with no masks, with EXIF's rotation applied, and with the file's focal length
    over a frame's angle.
    """
    origin, rows, images = views.local_origin(capture.train[0]), [], []
    for frame in capture.train:
        assert frame.image
        focal_keys = {key: frame.shared_keys.get(key) for key in ("fl_x", "fl_y")}
        keys = {key: value for key, value in focal_keys.items() if value} | frame.keys
        with blaming(frame.source):
            image = views.read_as_calibrated(frame.image, keys, turns=(True, False))
            rows.append(camera_keys.read_camera(keys, views.size_of(image), downscale, origin))
        images.append(to_bytes(views.shrink(image, downscale)))
    cameras = camera_keys.stack(rows)
    lenses = [] if cameras.distortions is None else [cameras.distortions[:, :5]]
    yield _digest([cameras.poses, cameras.sizes, cameras.focals, cameras.centres, *lenses, *images])
    poses = [camera_keys.read_pose(frame.keys, torch.float32) for frame in capture.train]
    yield _digest([*poses, *images])


def _digest(arrays: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.numpy().tobytes())
    return digest.hexdigest()
