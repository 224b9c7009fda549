"""Reads a scene as the release that wrote a checkpoint did, to see if it learned that scene."""

import hashlib
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch

from ..._files.access import blaming
from ..._files.checkpoint import Checkpoint
from ..._files.images import to_bytes
from .._scene import Views
from . import camera_keys, masks, read_capture
from .camera_keys import Keys
from .capture import Capture, Frame, hold_out
from .pictures import read_as_calibrated, shrink, size_of
from .views import local_origin

LATER_KEYS = {*camera_keys.ALIASES, "K", "k5", "k6"}


def as_trained(saved: Checkpoint, path: Path) -> Views | None:
    """The training views of format 1 or 2, or None if it learned other data."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        capture = read_capture(path, saved.settings["downscale"])
        frames = capture.train
        if not capture.test:  # Some were held out even if "train_filenames" listed them all.
            keys = capture.train[0].keys
            names = keys.get("test_filenames") or keys.get("val_filenames") or []
            listed = {capture.finder.find(name) for name in names}
            frames = hold_out(frames, [x for x in frames if x.image in listed])[0] or frames
        return _read(saved, capture, frames, 2) or _read(saved, capture, frames, 1)


def _keys(frame: Frame, version: int) -> Keys:
    shared, own = (
        {key: value for key, value in keys.items() if key not in LATER_KEYS and value is not None}
        for keys in (frame.shared_keys, frame.own_keys)
    )
    keys = (
        camera_keys.combine(shared, own) if version == 2 else camera_keys.combine({}, shared | own)
    )
    return keys | {"latlong": True} if camera_keys.flag(keys, "equirectangular") else keys


def _read(saved: Checkpoint, capture: Capture, frames: list[Frame], version: int) -> Views | None:
    """Format 1 had no masks, preferred EXIF's rotation, and let the file's keys win."""
    origin, downscale = local_origin(frames[0]), saved.settings["downscale"]
    turns = (False, True) if version == 2 else (True, False)
    rows, images, usable = [], [], []
    for frame in frames:
        assert frame.image
        with blaming(frame.source):
            keys = _keys(frame, version)
            try:
                camera_keys.read_camera(keys, (1, 1), 1, origin)
            except ValueError:  # That release would have refused it.
                return None
            image = read_as_calibrated(frame.image, keys, turns=turns, use_profile=False)
            rows.append(camera_keys.read_camera(keys, size_of(image), downscale, origin))
            mask = None
            if version == 2:
                mask = masks.all_of(
                    masks.read_mask(frame, capture.finder, size_of(image), downscale),
                    *masks.pixels_with_rays(capture.path, [frame], rows[-1:]),
                )
        images.append(to_bytes(shrink(image, downscale)) * (1 if mask is None else mask[..., None]))
        usable.append(mask)
    views = Views(cameras := camera_keys.stack(rows), images, usable, tuple(origin.tolist()))
    if version == 2:
        return views if views.digest() == saved.data else None
    lenses = [] if cameras.distortions is None else [cameras.distortions[:, :5]]
    whole = [cameras.poses, cameras.sizes, cameras.focals, cameras.centres, *lenses]
    poses = [camera_keys.read_pose(frame.keys, torch.float32) for frame in frames]
    return views if any(saved.data == _digest([*x, *images]) for x in (whole, poses)) else None


def _digest(arrays: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.numpy().tobytes())
    return digest.hexdigest()
