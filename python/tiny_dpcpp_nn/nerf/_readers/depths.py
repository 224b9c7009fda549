"""Depth pictures, as nerfstudio and instant-ngp name them, turned into distances along the rays."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._files.access import blaming
from ..._files.images import read_values
from ..._model.config.reader import as_flag
from .._layout import span
from .._scene import Views
from . import camera_keys
from .capture import DEPTH_PATHS, DEPTH_UNITS, Capture, Frame, warn
from .pictures import have_one_shape, size_of

INTEGER_UNIT = 1e-3  # Such pictures hold millimetres.
MAX_RATIO = 100  # either way, between a typical depth and the distances between cameras
NOTHING = 1e7  # times those distances: a renderer's mark for no surface, whatever the unit


def read_depths(capture: Capture, frames: list[Frame], views: Views) -> list[Tensor | None] | None:
    depths: list[Tensor | None] = [None] * len(frames)
    missing, faults = [], []
    for i, frame in enumerate(frames):
        name = next(filter(None, map(frame.keys.get, DEPTH_PATHS)), None)
        with blaming(frame.source):
            if not name or not as_flag(
                '"enable_depth_loading"', frame.keys.get("enable_depth_loading", True)
            ):
                continue
            if (path := capture.finder.find(name)) and path != frame.image:
                try:
                    depths[i] = _read(path, frame, views, i)
                except ValueError as error:
                    faults.append(error)
            else:
                missing.append(name)
    if missing:
        warn(capture.path, f"{len(missing)} depth pictures are missing", missing)
    if faults:
        warn(capture.path, f"{len(faults)} depth pictures cannot be used", faults, n_shown=1)
    spread = span(views.cameras)
    known = [x.masked_fill_(x > NOTHING * (spread or 1), 0) for x in depths if x is not None]
    if not (medians := [x[x > 0].median() for x in known if x.any()]):
        return None
    typical = float(torch.stack(medians).median())
    if spread > 0 and not 1 / MAX_RATIO < typical / spread < MAX_RATIO:
        warnings.warn(
            f"{capture.path}: the depth pictures are not used, since a typical depth is "
            f"{typical:.3g} and the cameras span {spread:.3g}. Give the length of one of their "
            f'units as "{DEPTH_UNITS[0]}"',
            stacklevel=1,
        )
        return None
    for x in known:
        x.masked_fill_(x > MAX_RATIO * max(spread, typical), 0)
    return depths


def _read(path: Path, frame: Frame, views: Views, index: int) -> Tensor:
    stored = read_values(path)
    unit = 1 if stored.dtype.kind == "f" else INTEGER_UNIT
    if stored.dtype.kind in "iu":  # The largest value stands for all beyond it.
        stored = np.where(stored == np.iinfo(stored.dtype).max, 0, stored)
    for key in DEPTH_UNITS:
        unit = camera_keys.positive(frame.keys, key, unit)
    values = torch.from_numpy(stored.astype(np.float32)).nan_to_num(0, 0, 0).clamp(min=0) * unit
    width, height = size_of(views.images[index])
    if not have_one_shape(size_of(values), (width, height)):
        w, h = size_of(values)
        raise ValueError(f"{path} is {w} x {h}, but its picture is {width} x {height}")
    # A mean would put a depth in the air at each edge.
    values = interpolate(values[None, None], (height, width), mode="nearest-exact")[0, 0]
    if camera_keys.lens_of(frame.keys) not in camera_keys.PANORAMAS:  # It is along the axis.
        cosines = views.cameras.view_rays(index)[..., 3:] @ -views.cameras.poses[index, :, 2]
        values = (values / cosines).where(cosines > 0.05, 0)
    return values * views.usable(index)
