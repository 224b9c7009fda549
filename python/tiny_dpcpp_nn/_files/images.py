"""Images of any common mode to and from tensors."""

import contextlib
import functools
import io
import math
import numbers
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from . import tiff
from .access import blaming, write_atomically
from .exr import is_exr, read_exr, read_exr_values

if TYPE_CHECKING:
    from PIL import ImageCms

_OPPOSITE_TURNS = {6: 8, 8: 6}  # Each other orientation undoes itself.
_COLOUR_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr")
_ADVICE = "Save it as a PNG"


def read_image(path: Path, *, upright: bool = True, use_profile: bool = True) -> torch.Tensor:
    """[height, width, 4] RGBA on sRGB's curve, in [0, 1] but for OpenEXR.

    `upright` applies EXIF's rotation. Without `use_profile`, RGB and grey values stay as stored.
    """
    with blaming(path):
        if is_exr(path):
            return torch.from_numpy(read_exr(path, use_profile))
        with _opened(path) as stored:
            image = _load(stored, upright)
            profile = image.info.get("icc_profile") if use_profile or image.mode == "CMYK" else None
            if image.mode.startswith(("I", "F")):
                return torch.from_numpy(_deep_grey(image, tiff.tags_of(stored), profile))
            return torch.from_numpy(_rgba(image, profile)) / 255


def read_values(path: Path) -> np.ndarray:
    """[height, width]: the numbers in a picture of one channel, or in a NumPy file, as stored."""
    with blaming(path):
        if path.suffix.lower() == ".npy":
            try:
                values = np.load(path)
            except EOFError:
                raise ValueError("the file is empty") from None
        elif is_exr(path):
            values = read_exr_values(path)
        else:
            with _opened(path) as stored:
                values = np.asarray(_load(stored, upright=False))
        values = values[..., 0] if values.shape[2:] == (1,) else values
        if values.ndim != 2 or values.dtype.kind not in "iuf":
            raise ValueError(
                f"it must hold one number a pixel, but is {values.dtype} of {list(values.shape)}"
            )
    return values


def read_exposure(path: Path) -> float | None:
    """Seconds times ISO speed over the squared f-number, if the picture's EXIF gives the first."""
    if is_exr(path):
        return None
    tag = ExifTags.Base
    with blaming(path), _opened(path) as image:
        # Pillow would decode a whole PNG in search of it.
        has_exif = image.format != "PNG" or "exif" in image.info
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif) if has_exif else {}
    values = tags.get(tag.ExposureTime), tags.get(tag.ISOSpeedRatings), tags.get(tag.FNumber)
    seconds, speed, f_number = (
        float(x) if isinstance(x, numbers.Real) and 0 < float(x) < math.inf else None
        for x in values
    )
    return seconds and seconds * (speed or 100) / (f_number or 1) ** 2


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and then scrambles it when rotating.
        with open(path, "rb") as file, Image.open(file) as image:
            if fault := tiff.unreadable_kind(image):
                raise ValueError(f"{fault} cannot be read. {_ADVICE}")
            yield image
    except UnidentifiedImageError:
        raise ValueError(f"not an image of a kind that Pillow reads. {_ADVICE}") from None
    except (Image.DecompressionBombError, SyntaxError, EOFError) as error:
        raise ValueError(error) from None


def _load(image: Image.Image, upright: bool) -> Image.Image:
    if upright:
        image.load()
        return ImageOps.exif_transpose(image)
    if image.format != "TIFF":
        return image
    # Pillow turns a TIFF as it loads it, so that is undone.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    image.load()
    image.getexif()[ExifTags.Base.Orientation] = _OPPOSITE_TURNS.get(orientation, orientation)
    return ImageOps.exif_transpose(image)


def _rgba(image: Image.Image, profile: bytes | None) -> np.ndarray:
    if image.mode not in _COLOUR_MODES:
        raise ValueError(f"a picture of {image.mode} colours cannot be read. {_ADVICE}")
    rgba = np.array(image.convert("RGBA"))
    if profile:
        mode = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode).replace("P", "RGB")
        if transform := _to_srgb(profile, mode):
            rgba[..., :3] = transform.apply(image.convert(mode))
    return rgba


def _deep_grey(image: Image.Image, tags: tiff.Tags, profile: bytes | None) -> np.ndarray:
    """Pillow's own conversion would clip these to 255."""
    if tags and image.mode == "I":
        raise ValueError("signed and 32-bit integers have no agreed white. Save it in 8 or 16 bits")
    values = np.asarray(image, np.float32)
    white = 1 if image.mode == "F" else 2 ** tiff.n_bits(tags, 16) - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(
            f"pixels must be from 0 to {white}, but are from {values.min():g} to {values.max():g}"
        )
    grey = 1 - values / white if tiff.is_white_zero(tags) else values / white
    if profile and (transform := _to_srgb(profile, "L")):
        curve = np.asarray(transform.apply(Image.linear_gradient("L")))[:, 0, 1]
        grey = np.interp(255 * grey, range(256), curve / 255)
    alpha = values != image.info.get("transparency", -1)
    return np.stack([grey, grey, grey, alpha], -1, dtype=np.float32)


@functools.lru_cache(maxsize=4)
def _to_srgb(profile: bytes, mode: str) -> "ImageCms.ImageCmsTransform | None":
    """None for a profile that is sRGB's but for rounding, or that is of another kind of picture."""
    from PIL import ImageCms

    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != mode.replace("L", "GRAY"):
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError as error:
        message = f"a picture's colour profile is damaged ({error}), so its values are read as sRGB"
        warnings.warn(message, stacklevel=1)
        return None
    levels = np.mgrid[0:256:15, 0:256:15, 0:256:15].T.reshape(1, -1, 3)
    probe = Image.fromarray(levels.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if mode == "CMYK" or np.abs(change).mean() > 0.5 else None


def over(rgba: torch.Tensor, background: torch.Tensor | float) -> torch.Tensor:
    """The colours seen in front of a background."""
    alpha = rgba[..., 3:]
    return rgba[..., :3] * alpha + background * (1 - alpha)


def to_bytes(colours: torch.Tensor) -> torch.Tensor:
    return (colours.clamp(0, 1) * 255).round().to(torch.uint8)


def psnr(colours: torch.Tensor, target: torch.Tensor) -> float:
    return -10 * (colours.clamp(0, 1) - target.clamp(0, 1)).square().mean().log10().item()


def write_side_by_side(path: Path, *images: torch.Tensor) -> None:
    with write_atomically(path) as file:
        to_pillow(torch.cat(images, 1)).save(file, "PNG", compress_level=2)


def write_animation(path: Path, frames: Sequence[torch.Tensor], seconds: float) -> None:
    first, *rest = map(to_pillow, frames)
    duration = 1000 * seconds / len(frames)
    with write_atomically(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def to_pillow(colours: torch.Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(colours).cpu().numpy())
