"""Reads a picture at the size and the rotation that its camera describes."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..._files.images import read_image
from . import camera_keys
from .camera_keys import Keys, Size

MAX_THREADS = 8


def n_threads() -> int:
    return min(torch.get_num_threads(), MAX_THREADS)


def size_of(image: Tensor) -> Size:
    return image.shape[1], image.shape[0]


def have_one_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """But for a pixel's rounding in the smaller."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(sum(size), sum(other))


def read_as_calibrated(
    path: Path,
    keys: Keys,
    stated_by: str = "its camera is",
    turns: tuple[bool, ...] = (False, True),
    use_profile: bool = True,
) -> Tensor:
    """COLMAP's poses describe the stored pixels. Only a stated size asks for EXIF's rotation."""
    for upright in turns:
        image = read_image(path, upright=upright, use_profile=use_profile)
        width, height = size_of(image)
        w, h = camera_keys.stated_size(keys, (width, height))
        if have_one_shape((width, height), (w, h)):
            return image
    if absent := {"w", "h"} - keys.keys():
        raise ValueError(
            f'{path} is {width} x {height}, unlike the stated size, which lacks "{absent.pop()}"'
        )
    raise ValueError(f"{path} is {width} x {height}, but {stated_by} {w:g} x {h:g}")


def shrink(image: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return image
    # Clear pixels must not tint their neighbours, so colours are weighted by alpha.
    if image[..., 3].amin() < 1:
        image = torch.cat([image[..., :3] * image[..., 3:], image[..., 3:]], -1)
    width, height = camera_keys.shrunk(size_of(image), factor)
    small = adaptive_avg_pool2d(image.permute(2, 0, 1), (height, width)).permute(1, 2, 0)
    return torch.cat([small[..., :3] / small[..., 3:].clamp(min=1e-6), small[..., 3:]], -1)
