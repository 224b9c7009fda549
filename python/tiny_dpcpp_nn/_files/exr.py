"""OpenEXR pictures. The files hold linear light, which is given to callers on sRGB's curve."""

import io
from pathlib import Path

import numpy as np

from .access import write_atomically
from .extras import import_extra

_MAGIC = b"\x76\x2f\x31\x01"
_SRGB = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)  # x and y of red, green, blue and white


def is_exr(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _read(path: Path) -> tuple[dict, dict]:
    """The header and the channels."""
    library = import_extra("OpenEXR", "exr", "OpenEXR")
    try:
        file = library.File(io.BytesIO(path.read_bytes()), separate_channels=True)
        if not file.parts:
            raise RuntimeError("its pixels cannot be read")
        return file.header(), file.channels()
    except RuntimeError as error:
        raise ValueError(f"it is a damaged OpenEXR file: {error}") from None


def read_exr_values(path: Path) -> np.ndarray:
    """[height, width]: a depth picture's channel."""
    header, channels = _read(path)
    name = next((name for name in "ZYR" if name in channels), next(iter(channels)))
    return _as_displayed(channels[name].pixels[..., None], header)[..., 0]


def read_exr(path: Path, use_primaries: bool = True) -> np.ndarray:
    """[height, width, 4] RGBA. The colours may lie outside [0, 1]."""
    header, channels = _read(path)
    names = list("RGB") if channels.keys() >= set("RGB") else ["Y"] * 3
    if names[0] not in channels or "RY" in channels:
        raise ValueError(f"it needs channels R, G and B, or Y alone, but has {', '.join(channels)}")
    colours = np.stack([channels[name].pixels for name in names], -1).astype(np.float32)
    alpha = channels["A"].pixels[..., None] if "A" in channels else np.ones_like(colours[..., :1])
    if n_bad := np.count_nonzero(~np.isfinite(colours + alpha).all(-1)):
        raise ValueError(f"{n_bad} of its pixels are not finite")
    alpha = alpha.astype(np.float32).clip(0, 1)
    if use_primaries and not np.allclose(given := header.get("chromaticities", _SRGB), _SRGB, 0.01):
        mixing = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(given))
        colours = colours @ (mixing.T / mixing.sum(1)).astype(np.float32)  # White stays white.
    colours = _to_srgb(colours / np.where(alpha > 0, alpha, 1))  # They are stored times alpha.
    return _as_displayed(np.concatenate([colours, alpha], -1), header)


def _to_xyz(chromaticities: tuple[float, ...]) -> np.ndarray:
    x, y = np.reshape(chromaticities, (4, 2)).T
    primaries, white = np.split(np.stack([x, y, 1 - x - y]), [3], 1)
    return primaries * np.linalg.solve(primaries, white / y[3]).T


def _as_displayed(rgba: np.ndarray, header: dict) -> np.ndarray:
    """A file may store less than its picture, or more."""
    (first, last), (start, end) = (np.array(header[f"{x}Window"], int) for x in ("data", "display"))
    before, after = (first - start)[::-1], (end - last)[::-1]
    rgba = np.pad(rgba, [*np.stack([before, after], 1).clip(0), (0, 0)])
    (top, left), (height, width) = (-before).clip(0), (end - start + 1)[::-1]
    return np.ascontiguousarray(rgba[top : top + height, left : left + width])


def write_exr(path: Path, colours: np.ndarray) -> None:
    library, content = import_extra("OpenEXR", "exr", "OpenEXR"), io.BytesIO()
    header = {"compression": library.ZIP_COMPRESSION, "type": library.scanlineimage}
    library.File(header, {"RGB": to_linear(colours)}).write(content)
    with write_atomically(path) as file:
        file.write(content.getbuffer())


def _to_srgb(linear: np.ndarray) -> np.ndarray:
    curved = 1.055 * np.abs(linear) ** (1 / 2.4) - 0.055
    return np.where(np.abs(linear) <= 0.0031308, 12.92 * linear, np.copysign(curved, linear))


def to_linear(srgb: np.ndarray) -> np.ndarray:
    curved = ((np.abs(srgb) + 0.055) / 1.055) ** 2.4
    return np.where(np.abs(srgb) <= 0.04045, srgb / 12.92, np.copysign(curved, srgb))
