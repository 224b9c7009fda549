import math
import re

import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from support import assert_close, grid, mlp
from tiny_dpcpp_nn._files.images import over, to_bytes
from tiny_dpcpp_nn.nerf._model import SceneModel
from tiny_dpcpp_nn.nerf._step import SceneTrainer
from tiny_dpcpp_nn.nerf._synthetic import render_views
from tiny_dpcpp_nn.rays import PixelBatch

CONFIG = {
    "encoding": grid(log2_hashmap_size=12, base_resolution=8),
    "network": mlp(32, 1),
    "dir_encoding": {"otype": "SphericalHarmonics", "degree": 2},
    "rgb_network": mlp(32, 1),
    "sampling": {"n_samples": 48, "occupancy_resolution": 24},
}


class RedFog(torch.nn.Module):
    def density(self, positions):
        return torch.full_like(positions[:, 0], 2.0)

    def view_features(self, rays):
        return rays

    def forward(self, samples, view_features, calm_near_cameras=False):
        red = samples.positions.new_tensor([1.0, 0, 0])
        return self.density(samples.positions), red.expand_as(samples.positions)


def batch_of(rays, background):
    colours = background.expand(len(rays), 3)
    return PixelBatch(rays, torch.full_like(rays[:, 0], 0.5), colours, colours)


def test_fog_follows_beers_law(any_backend):
    model = SceneModel(CONFIG, True, 0, any_backend.device)
    model.field = RedFog()
    # Through the box, out of it, away from it, and past it.
    rays = torch.tensor(
        [[-3.0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0.6, 0.8], [-3, 0, 0, -1, 0, 0], [-3, 2, 0, 1, 0, 0]]
    ).to(any_backend.device)
    blue = rays.new_tensor([0, 0, 1])
    lengths = [1, 0.625, 0, 0]  # The box's side counts as 1.
    expected = [[1 - math.exp(-2 * length), 0, math.exp(-2 * length)] for length in lengths]
    torch.testing.assert_close(model(batch_of(rays, blue)), rays.new_tensor(expected))
    torch.testing.assert_close(model.trace(rays, blue)[:, :3], rays.new_tensor(expected))


def test_rays_that_meet_nothing_can_be_trained_on():
    model = SceneModel(CONFIG, True, 0, torch.device("cpu"))
    model.occupancy.binaries.zero_()
    batch = batch_of(torch.tensor([[-3.0, 0, 0, 1, 0, 0]]), torch.ones(3))
    assert SceneTrainer(model, {}).training_step(batch, batch.colours) == 0
    assert not model.field.geometry.params.grad.any()


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.sampled("False")
def test_a_step_with_no_autograd_has_autograds_gradients(backend, bounded, monkeypatch):
    rays = torch.cat([torch.rand(64, 3) - 0.5, normalize(torch.randn(64, 3))], 1)
    batch = batch_of(rays.to(backend.device), torch.ones(3, device=backend.device))

    def step(is_hooked):
        model = SceneModel(CONFIG, bounded, 0, backend.device)
        assert model.field.geometry.backend == backend.name
        if is_hooked:
            model.field.colour.register_forward_hook(lambda *_: None)
        loss = SceneTrainer(model, {}).training_step(batch, batch.colours)
        return loss, model.field.geometry.params.grad, model.field.colour.params.grad

    expected = step(is_hooked=True)
    monkeypatch.delattr(torch.autograd, "backward")
    for got, wanted in zip(step(is_hooked=False), expected, strict=True):
        assert wanted.any()
        assert_close(got, wanted, 1e-5)


def test_a_step_does_not_wait_for_the_device(backend):
    if backend.name != "cuda":
        pytest.skip("only CUDA can tell")
    model = SceneModel(CONFIG, False, 0, backend.device)
    trainer = SceneTrainer(model, {})
    batch = batch_of(torch.rand(64, 6, device=backend.device), torch.ones(3, device=backend.device))
    trainer.training_step(batch, batch.backgrounds)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.training_step(batch, batch.backgrounds)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss > 0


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


@pytest.mark.full
def test_default_run_reaches_its_quality(cli, tmp_path):
    on_gpu = torch.accelerator.is_available()
    assert held_out_psnr(cli("nerf", "--output", tmp_path)) > (30 if on_gpu else 25)
