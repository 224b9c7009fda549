"""Images of any common mode to and from tensors."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .access import blaming, write_atomically
from .exr import is_exr, read_exr

_WHITE_IS_ZERO = 0
_OPPOSITE_TURNS = {6: 8, 8: 6}  # Each other orientation undoes itself.


def read_image(path: Path, *, upright: bool = True) -> torch.Tensor:
    """[height, width, 4] RGBA, in [0, 1] but for OpenEXR. `upright` applies EXIF's rotation."""
    with blaming(path):
        if is_exr(path):
            return torch.from_numpy(read_exr(path))
        try:
            # Given a path, Pillow maps an uncompressed TIFF, and then scrambles it when rotating.
            with open(path, "rb") as file, Image.open(file) as image:
                return torch.from_numpy(_as_tagged(_rgba(_load(image, upright)), image))
        except UnidentifiedImageError:
            raise ValueError("not an image in a format that Pillow reads, such as PNG") from None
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


def _rgba(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _apply_profile(image)
    return np.asarray(image.convert("RGBA"), np.float32) / 255


def _deep_grey(image: Image.Image) -> np.ndarray:
    """Pillow's own conversion would clip these to 255."""
    values = np.asarray(image, np.float32)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(
            f"pixels must be from 0 to {white}, but are from {values.min():g} to {values.max():g}"
        )
    grey = values / white
    alpha = values != image.info.get("transparency", -1)
    return np.stack([grey, grey, grey, alpha], -1, dtype=np.float32)


def _as_tagged(rgba: np.ndarray, image: Image.Image) -> np.ndarray:
    """Pillow leaves the meaning of a deep grey TIFF's values to its caller."""
    if image.format != "TIFF" or not image.mode.startswith("I"):
        return rgba
    if image.mode == "I":
        raise ValueError("signed and 32-bit integers have no agreed white. Save it in 8 or 16 bits")
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        rgba[..., :3] = 1 - rgba[..., :3]
    return rgba


def _apply_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    try:
        profile = ImageCms.getOpenProfile(io.BytesIO(image.info["icc_profile"]))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its CMYK colour profile is damaged: {error}") from None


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
        _to_pillow(torch.cat(images, 1)).save(file, "PNG", compress_level=2)


def write_animation(path: Path, frames: Sequence[torch.Tensor], seconds: float) -> None:
    first, *rest = map(_to_pillow, frames)
    duration = 1000 * seconds / len(frames)
    with write_atomically(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _to_pillow(colours: torch.Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(colours).cpu().numpy())
