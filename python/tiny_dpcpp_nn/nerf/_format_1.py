"""What a checkpoint of format 1 needs, to be used as one of today's."""

import hashlib
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from .._files.access import blaming
from .._files.checkpoint import Checkpoint
from .._files.images import to_bytes
from . import _camera_keys as camera_keys
from . import _views as views
from ._scene import Views, set_stage
from ._transforms import Capture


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
    if not (train := training_views(saved, capture)):
        return
    if train.digest() != data_id:
        warnings.warn(
            f"{capture.path}: the checkpoint was trained with no masks, with EXIF's rotation, and "
            "with the file's keys over some of a frame's. This scene now reads otherwise, and "
            "training goes on with that reading",
            stacklevel=1,
        )
    saved.data, saved.extras = data_id, set_stage(train, saved.settings["bounded"]).to_dict()


def training_views(saved: Checkpoint, capture: Capture) -> Views | None:
    """The capture as it was read for this checkpoint, or None if that learned another."""
    origin, downscale = views.local_origin(capture.train[0]), saved.settings["downscale"]
    rows, images = [], []
    for frame in capture.train:
        assert frame.image
        own = {key: value for key, value in frame.own_keys.items() if value is not None}
        with blaming(frame.source):
            keys = camera_keys.combine({}, frame.shared_keys | own)
            image = views.read_as_calibrated(frame.image, keys, turns=(True, False))
            rows.append(camera_keys.read_camera(keys, views.size_of(image), downscale, origin))
        images.append(to_bytes(views.shrink(image, downscale)))
    cameras = camera_keys.stack(rows)
    lenses = [] if cameras.distortions is None else [cameras.distortions[:, :5]]
    # Its fingerprint is of one of these.
    whole = [cameras.poses, cameras.sizes, cameras.focals, cameras.centres, *lenses]
    poses = [camera_keys.read_pose(frame.keys, torch.float32) for frame in capture.train]
    if all(saved.data != _digest([*arrays, *images]) for arrays in (whole, poses)):
        return None
    return Views(cameras, images, [None] * len(images), tuple(origin.tolist()))


def _digest(arrays: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.numpy().tobytes())
    return digest.hexdigest()
