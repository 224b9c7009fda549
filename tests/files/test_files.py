import itertools

import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms

from tiny_dpcpp_nn._files.access import FileError, write_atomically
from tiny_dpcpp_nn._files.images import over, read_image
from tiny_dpcpp_nn._files.json_files import read_json_object

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
RGB = np.stack([GREY, 255 - GREY, GREY // 2], -1)
GREY_AS_RGB = np.stack([GREY] * 3, -1)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY_AS_RGB),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY_AS_RGB),
        ("deep.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), GREY_AS_RGB),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY_AS_RGB),
        ("palette.png", Image.fromarray(RGB).quantize(), RGB),
        ("alpha.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
    ],
)
def test_image_modes(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    colours = over(read_image(tmp_path / name), 0.5)
    torch.testing.assert_close(colours, torch.from_numpy(expected) / 255)


def test_transparent_palette_entry_shows_the_background(tmp_path):
    image = Image.fromarray(RGB).quantize()
    image.save(tmp_path / "a.png", transparency=image.getpixel((1, 0)))
    colours = over(read_image(tmp_path / "a.png"), 0.5)
    assert colours[0, :2].tolist() == [[0, 1, 0], [0.5, 0.5, 0.5]]


def test_deep_grey_tiffs(tmp_path):
    Image.fromarray((255 - GREY).astype(np.uint16) * 257).save(
        tmp_path / "a.tif", tiffinfo={262: 0}
    )
    torch.testing.assert_close(read_image(tmp_path / "a.tif")[..., 0], torch.from_numpy(GREY) / 255)
    Image.fromarray(GREY.astype(np.int32)).save(tmp_path / "b.tif")
    with pytest.raises(FileError, match=r"b\.tif: .* no agreed white"):
        read_image(tmp_path / "b.tif")


ALPHA = (255 - GREY // 2)[..., None]
OPAQUE, GREYS = np.dstack([RGB, 0 * GREY + 255]), np.dstack([GREY_AS_RGB, 0 * GREY + 255])
TIFF_KINDS = {  # what is stored, its tags, and what it shows
    "rgb": (RGB, "rgb", None, OPAQUE),
    "rgba": (np.dstack([RGB, ALPHA]), "rgb", [2], np.dstack([RGB, ALPHA])),
    "premultiplied": (np.dstack([RGB * (ALPHA / 255), ALPHA]), "rgb", [1], np.dstack([RGB, ALPHA])),
    "grey": (GREY, "minisblack", None, GREYS),
    "inverted": (255 - GREY, "miniswhite", None, GREYS),
    "grey-alpha": (np.dstack([GREY, ALPHA]), "minisblack", [2], np.dstack([GREY_AS_RGB, ALPHA])),
    "cmyk": (np.dstack([255 - RGB, 0 * GREY]), "separated", None, OPAQUE),
    "lab": (RGB, "cielab", None, None),
}


@pytest.mark.parametrize("kind", TIFF_KINDS)
def test_a_tiff_is_read_rightly_or_refused(tmp_path, kind):
    values, photometric, extra, expected = TIFF_KINDS[kind]
    path, n_read = tmp_path / "a.tif", 0
    for dtype, planar, compression, tile in itertools.product(
        ["u1", "<u2", ">u2", "i1", "<f4", ">f4"], [False, True], [None, "zlib"], [None, (16, 16)]
    ):
        white = 1 if "f" in dtype else np.iinfo(dtype).max
        stored = (values / 255 * white).astype(dtype)
        planar = planar and stored.ndim == 3
        tifffile.imwrite(
            path,
            stored.transpose(2, 0, 1) if planar else stored,
            photometric=photometric,
            extrasamples=extra,
            planarconfig="separate" if planar else None,
            compression=compression,
            tile=tile,
        )
        try:
            got = read_image(path)
        except FileError as error:
            assert "Save it" in str(error)
        else:
            np.testing.assert_allclose(255 * got, expected, atol=3, err_msg=f"{dtype} {planar}")
            n_read += 1
    assert n_read >= 4 or expected is None


def test_tiffs_that_pillow_would_misread_are_named(tmp_path):
    deep = RGB.transpose(2, 0, 1).astype(np.uint16)
    tifffile.imwrite(tmp_path / "planar.tif", deep, photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "lab.tif", RGB, photometric="cielab")
    tifffile.imwrite(tmp_path / "raw.tif", RGB, subfiletype=1)
    for name, cause in {"planar": "planar TIFF of 16", "lab": "LAB", "raw": "raw file"}.items():
        with pytest.raises(FileError, match=cause):
            read_image(tmp_path / f"{name}.tif")


def test_a_colour_profile_is_followed(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    rgba = np.dstack([RGB, ALPHA])
    for profile, order, error in ((srgb, [0, 1, 2, 3], 0), (swapped, [1, 0, 2, 3], 1)):
        Image.fromarray(rgba).save(tmp_path / "a.png", icc_profile=profile)
        got = (255 * read_image(tmp_path / "a.png")).round()
        np.testing.assert_allclose(got, rgba[..., order], atol=error)
    assert torch.equal(read_image(tmp_path / "a.png", use_profile=False), torch.tensor(rgba) / 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).convert("RGBA").save(tmp_path / name, exif=exif)
    assert torch.equal(read_image(tmp_path / name)[..., :3], torch.from_numpy(RGB) / 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_stored_pixels_are_not_turned(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    stored = read_image(tmp_path / name, upright=False)
    assert torch.equal(stored[..., :3], torch.from_numpy(RGB) / 255)


def test_bad_images_are_named(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:50])
    (tmp_path / "text.png").write_text("hello")
    Image.fromarray(GREY.astype(np.float32)).save(tmp_path / "bright.tif")
    causes = {
        "cut.png": "truncated",
        "text.png": "not an image",
        "bright.tif": "from 0 to 230",
        "absent.png": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(FileError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        '{"a": [1e-2], "b": "é//x"}',
        '// top\r\n{\r\n"a": [1e-2,], /* and */ "b": "é//x", // last\r\n}\r\n',
    ],
)
def test_json_as_editors_save_it(tmp_path, text, encoding):
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert read_json_object(tmp_path / "a.json") == {"a": [0.01], "b": "é//x"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b'{\n"a": 1\n"b": 2}', "line 3"),
        (b"[1]", "found a list"),
        (b"[" * 100_000, "nested too deeply"),
        (b"\x89PNG\r\n\x1a\n\0\0", "line 1 is not UTF-8"),
        ('{\n"a": "é"}'.encode("cp1252"), "line 2 is not UTF-8"),
    ],
    ids=range(6),
)
def test_bad_json_is_named(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(FileError, match=f"a.json: .*{cause}"):
        read_json_object(tmp_path / "a.json")


def test_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(FileError, match="a: No space"), write_atomically(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_two_writers_do_not_mix_and_permissions_are_usual(tmp_path):
    with write_atomically(tmp_path / "a") as first, write_atomically(tmp_path / "a") as second:
        first.write(b"one")
        second.write(b"another")
    assert (tmp_path / "a").read_bytes() == b"one"
    (tmp_path / "b").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "b").stat().st_mode
