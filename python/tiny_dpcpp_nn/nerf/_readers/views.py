"""Loads a capture's pictures, each with its camera, its mask and its depths."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..._files.access import FileError, blaming
from ..._files.images import read_exposure, to_bytes
from .._scene import Views
from . import camera_keys, depths, masks
from .camera_keys import Camera, Size
from .capture import Capture, Frame
from .pictures import n_threads, read_as_calibrated, shrink, size_of
from .transforms import warn_of_keys

ORIGIN_STEP = 64
WHITE = 1.002  # Up to this, a picture of floating-point numbers is kept as bytes.


class _View(NamedTuple):
    frame: Frame
    camera: Camera
    size: Size  # of its file
    image: Tensor
    mask: Tensor | None


def load_views(capture: Capture, downscale: int, max_test_views: int) -> tuple[Views, Views | None]:
    """The training views and the held-out ones. With a maximum of 0, none is held out."""
    train, n_test = capture.train, min(len(capture.test), max_test_views)
    test = [capture.test[i * len(capture.test) // n_test] for i in range(n_test)]
    if not max_test_views:
        known = {frame.image for frame in train}
        train = train + [frame for frame in capture.test if frame.image not in known]
    if not train:
        raise FileError(
            capture.path, "no frame is left to train on, once the test views are held out"
        )
    frames, origin = train + test, local_origin(train[0])
    load = functools.partial(_load, capture=capture, downscale=downscale, origin=origin)
    with ThreadPoolExecutor(n_threads()) as pool:
        loading = pool.map(load, frames)
        loaded = list(tqdm(loading, "Pictures", len(frames), leave=False, disable=None, delay=1))
    warn_of_keys(capture.path, [view.frame for view in loaded], [view.size for view in loaded])

    rows = [view.camera for view in loaded]
    with_rays = masks.pixels_with_rays(capture.path, frames, rows)
    in_circles = masks.image_circles(rows, [view.image for view in loaded[: len(train)]])
    for i, view in enumerate(loaded):
        if (mask := masks.all_of(view.mask, with_rays[i], in_circles[i])) is not None:
            loaded[i] = view._replace(image=view.image.mul_(mask[..., None]), mask=mask)

    def gather(some: list[_View], kind: str) -> Views:
        if all(view.mask is not None and not view.mask.any() for view in some):
            raise FileError(capture.path, f"every pixel of the {kind} views is masked")
        images = [view.image for view in some]
        if any(x.is_floating_point() for x in images):
            images = [x if x.is_floating_point() else (x / 255).half() for x in images]
        return Views(
            camera_keys.stack([view.camera for view in some]),
            images,
            [view.mask for view in some],
            tuple(origin.tolist()),
            names=[view.frame.image.name for view in some if view.frame.image],
            exposures=[read_exposure(view.frame.image) for view in some if view.frame.image],
        )

    views = _with_points(gather(loaded[: len(train)], "training"), train, capture.points)
    views = dataclasses.replace(views, depths=depths.read_depths(capture, train, views))
    return views, gather(loaded[len(train) :], "held-out") if test else None


def local_origin(frame: Frame) -> Tensor:
    """A point near the camera. Georeferenced positions would lose their fractions in float32."""
    with blaming(frame.source):
        return (camera_keys.read_pose(frame.keys)[:, 3] / ORIGIN_STEP).round() * ORIGIN_STEP


def _load(frame: Frame, capture: Capture, downscale: int, origin: Tensor) -> _View:
    assert frame.image
    shrunk_by = capture.finder.shrunk_by.get(frame.image, 1)
    with blaming(frame.source):
        turns = (True,) if frame.is_upright else (False, True)
        image = read_as_calibrated(
            frame.image, frame.keys, turns=turns, use_profile=capture.use_profiles
        )
        size, factor = size_of(image), downscale // shrunk_by
        if shrunk_by > 1:  # Lengths in pixels are of the whole picture.
            whole = {"w": size[0] * shrunk_by, "h": size[1] * shrunk_by}
            frame = dataclasses.replace(frame, keys=whole | frame.keys)
        camera = camera_keys.read_camera(frame.keys, size, factor, origin)
        mask = masks.read_mask(frame, capture.finder, size, factor)
    image = shrink(image, factor)
    is_bright = (image if mask is None else image * mask[..., None]).amax() > WHITE
    return _View(
        frame, camera, size, image.clamp(min=0).half() if is_bright else to_bytes(image), mask
    )


def _with_points(views: Views, frames: list[Frame], points: np.ndarray | None) -> Views:
    """A point that only a held-out view could place is left out."""
    if points is None:
        return views
    seen = [frame.seen_points for frame in frames if frame.seen_points is not None]
    seen_points = None
    if len(seen) == len(frames):
        is_kept = np.bincount(np.concatenate(seen), minlength=len(points)) >= 2
        points, new_rows = points[is_kept], is_kept.cumsum() - 1
        seen_points = [torch.from_numpy(new_rows[rows[is_kept[rows]]]) for rows in seen]
    if not len(points):
        return views
    near = torch.from_numpy(points - views.origin).float()
    return dataclasses.replace(views, points=near, seen_points=seen_points)
