"""What a TIFF's tags mean, where Pillow would give wrong values with no error."""

from collections.abc import Mapping
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag

Tags = Mapping[int, Any]

_WHITE_IS_ZERO, _RGB, _CMYK, _YCBCR = 0, 2, 5, 6
_SIGNED, _FLOAT = 2, 3


def tags_of(image: Image.Image) -> Tags:
    """Empty for other formats."""
    return getattr(image, "tag_v2", {})


def n_bits(tags: Tags, default: int = 1) -> int:
    return tags.get(Tag.BitsPerSample, [default])[0]


def is_white_zero(tags: Tags) -> bool:
    return tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO


def unreadable_kind(image: Image.Image) -> str | None:
    tags = tags_of(image)
    colours, numbers = tags.get(Tag.PhotometricInterpretation), tags.get(Tag.SampleFormat, [1])[0]
    is_compressed = tags.get(Tag.Compression, 1) != 1  # Then Pillow leaves it to libtiff.
    is_planar = tags.get(Tag.PlanarConfiguration) == 2
    has_planes = is_planar and tags.get(Tag.SamplesPerPixel, 1) > 1
    if tags.get(Tag.NewSubfileType, 0) & 1:
        return "a camera's raw file, or another TIFF that starts with a preview,"
    if has_planes and colours not in (_RGB, _CMYK, _YCBCR):
        return "a planar TIFF that is neither RGB nor CMYK"
    if is_planar and not is_compressed:
        if n_bits(tags) != 8:
            return f"an uncompressed planar TIFF of {n_bits(tags)} bits"
        if colours in (_WHITE_IS_ZERO, _YCBCR) or tags.get(Tag.ExtraSamples, (2,)) != (2,):
            return "an uncompressed planar TIFF of inverted, YCbCr or premultiplied colours"
    if colours == _YCBCR and not is_compressed and tags.get(Tag.YCbCrSubSampling) != (1, 1):
        return "an uncompressed TIFF of subsampled YCbCr"
    if numbers == _SIGNED and n_bits(tags) == 8:
        return "a TIFF of signed bytes"
    if numbers in (_SIGNED, _FLOAT) and is_compressed and getattr(tags, "prefix", b"") == b"MM":
        return "a compressed big-endian TIFF of signed or floating-point numbers"
    return None
