"""OpenEXR pictures. The files hold linear light, which is given to callers on sRGB's curve."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from .access import write_atomically

_MAGIC = b"\x76\x2f\x31\x01"


def is_exr(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


@contextlib.contextmanager
def _library() -> Iterator[ModuleType]:
    try:
        import OpenEXR
    except ImportError:
        raise ValueError("OpenEXR needs an extra: pip install 'tiny-dpcpp-nn[exr]'") from None
    try:
        yield OpenEXR
    except RuntimeError as error:
        raise ValueError(f"it is a damaged OpenEXR file: {error}") from None


def read_exr(path: Path) -> np.ndarray:
    """[height, width, 4] RGBA. The colours may lie outside [0, 1]."""
    with _library() as library:
        file = library.File(io.BytesIO(path.read_bytes()), separate_channels=True)
        if not file.parts:
            raise RuntimeError("its pixels cannot be read")
        header, channels = file.header(), file.channels()
    names = list("RGB") if channels.keys() >= set("RGB") else ["Y"] * 3
    if names[0] not in channels or "RY" in channels:
        raise ValueError(f"it needs channels R, G and B, or Y alone, but has {', '.join(channels)}")
    colours = np.stack([channels[name].pixels for name in names], -1).astype(np.float32)
    alpha = channels["A"].pixels[..., None] if "A" in channels else np.ones_like(colours[..., :1])
    if n_bad := np.count_nonzero(~np.isfinite(colours + alpha).all(-1)):
        raise ValueError(f"{n_bad} of its pixels are not finite")
    alpha = alpha.astype(np.float32).clip(0, 1)
    colours = _to_srgb(colours / np.where(alpha > 0, alpha, 1))  # They are stored times alpha.
    return _as_displayed(np.concatenate([colours, alpha], -1), header)


def _as_displayed(rgba: np.ndarray, header: dict) -> np.ndarray:
    """A file may store less than its picture, or more."""
    (first, last), (start, end) = (np.array(header[f"{x}Window"], int) for x in ("data", "display"))
    before, after = (first - start)[::-1], (end - last)[::-1]
    rgba = np.pad(rgba, [*np.stack([before, after], 1).clip(0), (0, 0)])
    (top, left), (height, width) = (-before).clip(0), (end - start + 1)[::-1]
    return np.ascontiguousarray(rgba[top : top + height, left : left + width])


def write_exr(path: Path, colours: np.ndarray) -> None:
    content = io.BytesIO()
    with _library() as library:
        header = {"compression": library.ZIP_COMPRESSION, "type": library.scanlineimage}
        library.File(header, {"RGB": _to_linear(colours)}).write(content)
    with write_atomically(path) as file:
        file.write(content.getbuffer())


def _to_srgb(linear: np.ndarray) -> np.ndarray:
    curved = 1.055 * np.abs(linear) ** (1 / 2.4) - 0.055
    return np.where(np.abs(linear) <= 0.0031308, 12.92 * linear, np.copysign(curved, linear))


def _to_linear(srgb: np.ndarray) -> np.ndarray:
    curved = ((np.abs(srgb) + 0.055) / 1.055) ** 2.4
    return np.where(np.abs(srgb) <= 0.04045, srgb / 12.92, np.copysign(curved, srgb))
