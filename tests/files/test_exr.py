import sys

import numpy as np
import pytest
import torch

from nerf.test_scenes import EVERY_EIGHTH, read_views
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn._files.images import read_image

OpenEXR = pytest.importorskip("OpenEXR")

LINEAR = np.array([[0, 0.002, 0.21404114], [1, 4, -0.002]], np.float32)
CURVED = torch.tensor([[0, 0.02584, 0.5], [1, 1.8247963, -0.02584]])


def save(path, channels, **header):
    channels = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, channels).write(str(path))
    return path


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("names", "alpha"), [("Y", 1), ("RGB", 1), ("RGB", 0.5)])
def test_linear_light_is_read_onto_srgbs_curve(tmp_path, dtype, names, alpha):
    channels = {name: (LINEAR * alpha).astype(dtype) for name in names}
    if alpha < 1:
        channels["A"] = np.full_like(LINEAR, alpha, dtype)
    expected = torch.stack([CURVED] * 3 + [torch.full_like(CURVED, alpha)], -1)
    got = read_image(save(tmp_path / "a.exr", channels))
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=0)


def test_other_primaries_are_followed(tmp_path):
    green_first = (0.3, 0.6, 0.64, 0.33, 0.15, 0.06, 0.3127, 0.329)
    channels = {"R": LINEAR, "G": 0 * LINEAR, "B": 0 * LINEAR}
    got = read_image(save(tmp_path / "a.exr", channels, chromaticities=green_first))
    expected = torch.stack([0 * CURVED, CURVED, 0 * CURVED], -1)
    torch.testing.assert_close(got[..., :3], expected, atol=1e-3, rtol=0)


def test_pixels_lie_where_the_windows_say(tmp_path):
    corners = {"dataWindow": [(1, -1), (3, 0)], "displayWindow": [(0, 0), (4, 1)]}
    windows = {name: tuple(np.array(x, np.int32) for x in box) for name, box in corners.items()}
    expected = torch.zeros(2, 5)
    expected[0, 1:4] = CURVED[1]
    got = read_image(save(tmp_path / "a.exr", {"Y": LINEAR}, **windows))
    torch.testing.assert_close(got[..., 0], expected)


def test_bad_files_are_named(tmp_path, monkeypatch):
    save(tmp_path / "depth.exr", {"Z": LINEAR})
    save(tmp_path / "nan.exr", {"Y": np.where(LINEAR == 4, np.nan, LINEAR)})
    whole = save(tmp_path / "whole.exr", {"Y": torch.rand(64, 64).numpy()}).read_bytes()
    (tmp_path / "cut.exr").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "head.exr").write_bytes(whole[:40])
    causes = {"depth": "but has Z", "nan": "1 of its pixels", "cut": "damaged", "head": "damaged"}
    for name, cause in causes.items():
        with pytest.raises(FileError, match=rf"{name}\.exr: .*{cause}"):
            read_image(tmp_path / f"{name}.exr")
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    with pytest.raises(FileError, match=r"pip install 'tiny-dpcpp-nn\[exr\]'"):
        read_image(tmp_path / "whole.exr")


def test_fit_image_keeps_the_range(cli, tmp_path):
    ramp = np.geomspace(0.01, 20, 32 * 32 * 3, dtype=np.float32).reshape(3, 32, 32)
    path = save(tmp_path / "ramp.exr", dict(zip("RGB", ramp, strict=True)))
    cli("fit-image", path, "--steps", 300, "--batch-size", 512, "--output", tmp_path)
    result = OpenEXR.File(str(tmp_path / "result.exr")).channels()["RGB"].pixels
    np.testing.assert_allclose(result.transpose(2, 0, 1), ramp, rtol=0.1, atol=0.02)
    assert (tmp_path / "result.png").exists()


def test_scenes_of_exr_pictures(scene):
    for i, image in enumerate(scene.views.images):
        *colours, alpha = image.permute(2, 0, 1).numpy() / np.float32(255)
        linear = [np.where(c < 0.04045, c / 12.92, ((c + 0.055) / 1.055) ** 2.4) for c in colours]
        channels = dict(zip("RGBA", [*(c * alpha for c in linear), alpha], strict=True))
        save(scene.path / "images" / f"r_{i}.exr", channels)
        (scene.path / "images" / f"r_{i}.png").unlink()
    got = torch.stack(read_views(scene.save())[1].images)
    assert torch.equal(got, torch.stack(scene.views.images)[EVERY_EIGHTH])
    save(scene.path / "images" / "r_0.exr", {"Y": np.full((16, 16), 3, np.float32)})
    bright, usual, _ = read_views(scene.path)[1].images
    assert bright[0, 0].tolist() == pytest.approx([1.6125, 1.6125, 1.6125, 1], abs=1e-3)
    assert torch.equal(usual, (scene.views.images[8] / 255).half())
