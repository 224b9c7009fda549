"""The `nerf` command."""

import re

import pytest
import torch
from PIL import Image

from support import grid, mlp
from tiny_dpcpp_nn._files.images import over, to_bytes
from tiny_dpcpp_nn.nerf._synthetic import render_views

CONFIG = {
    "encoding": grid(log2_hashmap_size=12, base_resolution=8),
    "network": mlp(32, 1),
    "dir_encoding": {"otype": "SphericalHarmonics", "degree": 2},
    "rgb_network": mlp(32, 1),
    "sampling": {"n_samples": 48, "occupancy_resolution": 24},
}


def held_out_psnr(printed):
    return float(re.search(r"PSNR (\S+) dB on \d+ held-out", printed)[1])


def test_built_in_scene_passes_25_db(backend, cli, tmp_path):
    if backend.is_emulated:
        pytest.skip("too slow on the SYCL CPU device")
    flags = ["--downscale", 2, "--steps", 300, "--test-views", 3, "--frames", 5]
    printed = cli("nerf", *flags, "--output", tmp_path)
    assert f"back end {backend.name}," in printed
    assert held_out_psnr(printed) > 25
    assert re.search(r"A step took [\d.]+ ms\nA frame of 80 x 80 took [\d.]+ ms", printed)
    with Image.open(tmp_path / "test_002.png") as picture:
        assert picture.size == (160, 80)
    with Image.open(tmp_path / "turntable.gif") as turntable:
        assert (turntable.n_frames, turntable.size) == (5, (80, 80))


def test_scene_under_a_sky_is_learned_as_unbounded(cli, write_scene, tmp_path):
    views, _ = render_views(5, 1, torch.device("cpu"))
    for i, image in enumerate(views.images):
        sky = 0.5 + 0.4 * (6 * views.cameras.view_rays(i)[..., 3:]).sin()
        image[..., :3], image[..., 3] = to_bytes(over(image / 255, sky)), 255
    n_samples = 2**16 if torch.accelerator.is_available() else 2**13  # a GPU's rays have more
    flags = ["--steps", 300, "--batch-size", n_samples, "--frames", 0, "--output", tmp_path]
    printed = cli("nerf", write_scene(views).save(), *flags)
    assert "56 views of 32 x 32, unbounded" in printed
    assert held_out_psnr(printed) > 20


def test_with_no_test_views_all_pictures_are_learned(cli, scene, tmp_path):
    flags = ["--steps", 1, "--test-views", 0, "--frames", 0, "--output", tmp_path]
    printed = cli("nerf", scene.save(), *flags)
    assert "(24 views of" in printed and "None is held out" in printed
    assert not list(tmp_path.glob("test_*"))
    assert "(24 views of" in cli("nerf", scene.path, "--resume", *flags[4:])


@pytest.mark.full
def test_default_run_reaches_its_quality(cli, tmp_path):
    on_gpu = torch.accelerator.is_available()
    assert held_out_psnr(cli("nerf", "--output", tmp_path)) > (30 if on_gpu else 25)
