"""Models and trainers, as a program uses them."""

import dataclasses
import math
import statistics
import warnings

import numpy as np
import pytest
import torch

from nerf import traced_scenes as traced
from nerf.test_nerf import CONFIG
from nerf.traced_scenes import with_train
from support import assert_close
from tiny_dpcpp_nn import Trainer, nerf
from tiny_dpcpp_nn.nerf import _alignment as alignment
from tiny_dpcpp_nn.nerf._mesh import make_mesh
from tiny_dpcpp_nn.rays import _pixels
from training import stand_in_graph

MAP = (691_000.0, 5_334_000.0, 520.0)
SMALL = {"config": CONFIG, "batch_size": 4096, "device": "cpu"}


def mean_psnr(model, views, **options):
    return statistics.mean(score.psnr for score in nerf.evaluate(model, views, **options))


@pytest.fixture(scope="module")
def balls():
    return traced.balls()


@pytest.fixture(scope="module")
def on_a_map(balls):
    train, test = (dataclasses.replace(x, origin=MAP) for x in (balls.train, balls.test))
    return nerf.Scene(train, test)


@pytest.fixture(scope="module")
def trained(on_a_map):
    trainer = nerf.Trainer(on_a_map, 300, **SMALL)
    for _ in range(trainer.steps):
        trainer.step()
    return trainer


@pytest.fixture(scope="module")
def model(trained):
    return trained.inference_model


class RedFog(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.log_density = torch.nn.Parameter(torch.tensor(math.log(2)))

    def forward(self, positions, directions):
        red = positions.new_tensor([1.0, 0, 0])
        return self.log_density.exp().expand(len(positions)), red.expand_as(positions)


def test_fog_follows_beers_law(any_backend, balls):
    scene = dataclasses.replace(balls, box=(-2, -2, -2, 2, 2, 2))
    model = nerf.Trainer(scene, config=CONFIG, field=RedFog(), device=any_backend.device).model
    # Through the box, out of it, away from it, and past it.
    rays = torch.tensor(
        [[-6.0, 0, 0, 5, 0, 0], [0, 0, 0, 0, 0.6, 0.8], [-6, 0, 0, -1, 0, 0], [-6, 4, 0, 1, 0, 0]]
    )
    density = model.density(torch.tensor([[0.0, 1, 0], [0, 3, 0]])).cpu()
    torch.testing.assert_close(density, torch.tensor([0.5, 0]))  # The box's side counts as 1.
    light = (-0.5 * torch.tensor([4, 2.5, 0, 0])).exp()
    colours, opacities, distances = (values.cpu() for values in model(rays))
    torch.testing.assert_close(colours, torch.stack([light**0, light, light], 1))
    torch.testing.assert_close(opacities, 1 - light)
    halfway = torch.tensor([4, 0, math.inf, math.inf]) + 2 * math.log(2)
    torch.testing.assert_close(distances, halfway, atol=0.1, rtol=0)
    cropped = model(rays[:1], box=(-1, -1, -1, 0, 1, 1)).opacities.item()
    assert cropped == pytest.approx(1 - math.exp(-0.5), abs=0.03)


def test_a_model_answers_in_the_scenes_coordinates(model, on_a_map):
    cameras = on_a_map.test.scene_cameras
    rgba, true = traced.trace(rays := on_a_map.test.cameras.view_rays(1), traced.BALLS)
    colours, opacities, distances = model.render(cameras, 1)
    is_solid = true.isfinite() & (opacities > 0.9)
    assert is_solid.sum() > 0.8 * true.isfinite().sum()
    assert (distances - true)[is_solid].abs().median() < 0.04
    assert mean_psnr(model, on_a_map.test) > 24

    rays = rays.double() + torch.tensor([*MAP, 0, 0, 0], dtype=torch.float64)
    torch.testing.assert_close(model(rays).colours, colours, atol=0.02, rtol=0)
    origins, directions = rays[is_solid].split(3, 1)
    on, before = (origins + (true[is_solid, None] + x) * directions for x in (0.03, -0.4))
    assert model.density(on).median() > 10 > 100 * model.density(before).median()
    assert (model.colour(on, directions) - rgba[is_solid][:, :3]).abs().median() < 0.08
    assert model.refined == ()
    torch.testing.assert_close(
        model.cameras.poses, on_a_map.train.scene_cameras.poses, atol=1e-5, rtol=0
    )


def test_a_mesh_at_map_coordinates_is_whole(model):
    pytest.importorskip("skimage")
    mesh = model.mesh(40)
    points = torch.from_numpy(mesh.vertices - MAP)
    gaps = [(points - torch.tensor(centre)).norm(dim=1) - radius for centre, radius in traced.BALLS]
    assert torch.stack(gaps).amin(0).abs().median() < 0.03 and mesh.area > 2.5
    upper = model.mesh(20, box=[x + y for x, y in zip(MAP * 2, (-1, -1, 0, 1, 1, 1), strict=True)])
    assert upper.bounds[0, 2] > MAP[2] - 1e-4 and upper.bounds[1, 2] > MAP[2] + 0.4


@pytest.mark.parametrize("is_sky", [True, False])
def test_a_plain_wall_is_left_out_of_a_mesh_only_if_it_runs_into_the_sky(is_sky):
    pytest.importorskip("skimage")
    placement = nerf.Trainer(traced.horizon(sky=1.0), **SMALL).model.placement

    def trace(rays):
        rays = torch.cat([placement.to_scene(rays[:, :3]).float(), rays[:, 3:]], 1)
        rgba, distances = traced.trace(rays, traced.PEBBLES, ground=True, sky=0.7)
        is_open = rays[:, 5] > 0.12 if is_sky else torch.tensor(False)
        distances = distances.where(distances.isfinite() | is_open, 3)
        return rgba[:, :3], rgba[:, 3], distances / placement.radius

    mesh = make_mesh(trace, placement, torch.device("cpu"), 48, None)
    assert (mesh.bounds[1, 2] < 0.6) == is_sky


def test_a_saved_model_shows_the_same_and_has_no_optimizer(model, tmp_path):
    model.save(tmp_path / "model.pt")
    assert set(torch.load(tmp_path / "model.pt", weights_only=True)["trainer"]) == {"model"}
    tour = model.turntable(3, 16)
    loaded = nerf.load(tmp_path, "cpu")
    torch.testing.assert_close(loaded.render(tour, 2), model.render(tour, 2), atol=0, rtol=0)


def test_a_trainer_goes_on_from_a_file_or_a_state_dict(balls, tmp_path):
    first, restored = (nerf.Trainer(balls, 9, seed=5, **SMALL) for _ in range(2))
    for _ in range(17):
        first.step()
    first.save(tmp_path / "a.pt")
    restored.load_state_dict(first.state_dict())
    resumed = nerf.Trainer(balls, resume=tmp_path / "a.pt", device="cpu")
    assert resumed.n_steps == restored.n_steps == 17
    assert resumed.step() == restored.step() == first.step()
    with pytest.raises(ValueError, match="seed 5, not 6"):
        nerf.Trainer(balls, resume=tmp_path / "a.pt", seed=6)
    with pytest.raises(ValueError, match="other data"):
        nerf.Trainer(traced.horizon(), resume=tmp_path / "a.pt")


class Voxels(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(1, 4, 16, 16, 16))

    def forward(self, positions, directions):
        places = (2 * positions - 1)[None, None, None]
        values = 20 * torch.nn.functional.grid_sample(self.values, places, align_corners=True)
        return values[0, 0, 0, 0].clamp(max=10).exp(), values[0, 1:, 0, 0].T.sigmoid()


def test_a_field_and_a_loss_of_ones_own_are_trained_and_saved(balls, tmp_path):
    def loss(rendered, batch):
        return (rendered.colours - batch.colours).abs().mean()

    model = nerf.train(balls, 100, field=Voxels(), loss=loss, **SMALL)
    assert (psnr := mean_psnr(model, balls.test)) > 18
    model.save(tmp_path / "a.pt")
    assert mean_psnr(nerf.load(tmp_path / "a.pt", "cpu", field=Voxels()), balls.test) == psnr
    with pytest.raises(ValueError, match="field="):
        nerf.load(tmp_path / "a.pt")


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.sampled("False")
def test_a_step_with_no_autograd_has_autograds_gradients(backend, balls, bounded, monkeypatch):
    def step(**options):
        options |= {"config": CONFIG, "batch_size": 3072, "device": backend.device}
        trainer = nerf.Trainer(balls, bounded=bounded, **options)
        field = trainer.model.field
        assert field.geometry.backend == backend.name
        return trainer.step(), field.geometry.params.grad, field.colour.params.grad

    def usual_loss(rendered, batch):
        errors = (rendered.colours - batch.colours).abs()
        return (errors**2 if bounded else (errors**2).where(errors < 0.1, errors / 5 - 0.01)).mean()

    expected = step(loss=usual_loss)
    monkeypatch.delattr(torch.autograd, "backward")
    for got, wanted in zip(step(), expected, strict=True):
        assert wanted.any()
        assert_close(got, wanted, 2e-3 if backend.is_gpu_code else 1e-4)


def test_rays_that_meet_nothing_can_be_trained_on(balls):
    trainer = nerf.Trainer(balls, **SMALL)
    trainer.model.occupancy.binaries.zero_()
    assert trainer.step().isfinite()
    assert not trainer.model.field.geometry.params.grad.any()


@pytest.mark.parametrize("bounded", [True, False])
def test_most_steps_are_replayed_with_the_eager_results(balls, bounded, monkeypatch):
    stand_in_graph.install(monkeypatch)
    losses, n_replays = [], []
    for replay in (True, False):
        trainer = nerf.Trainer(balls, bounded=bounded, replay=replay, **SMALL)
        trainer._on_cpu = False  # It then takes fixed capacities, as on a GPU.
        losses.append(torch.stack([trainer.step() for _ in range(40)]))
        n_replays.append(trainer._optimizer.n_replays)
    assert n_replays[0] >= 25 and n_replays[1] == 0
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)


def test_densities_alone_are_those_of_the_whole_field(backend, balls):
    field = nerf.Trainer(balls, config=CONFIG, device=backend.device).model.field
    torch.nn.init.uniform_(field.geometry.params, -0.5, 0.5)
    x = torch.rand(77, 3, device=backend.device)
    with torch.no_grad():
        assert field.geometry.backend == backend.name
        assert_close(field.density(x), field.geometry(x)[:, 0].exp(), 1e-3)


def test_steps_are_replayed_and_do_not_wait_for_the_device(backend, balls):
    if backend.name != "cuda":
        pytest.skip("only CUDA can tell")
    losses = []
    for replay in (True, False):
        trainer = nerf.Trainer(balls, bounded=False, config=CONFIG, replay=replay)
        for _ in range(8):
            trainer.step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            losses.append(trainer.step())
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert isinstance(trainer._optimizer, Trainer)
        assert (trainer._optimizer.n_replays > 0) == replay
    torch.testing.assert_close(*losses, rtol=0.02, atol=0)


def test_pictures_that_do_not_fit_the_device_are_learned_from_the_host(backend, balls, monkeypatch):
    if torch.device(backend.device).type == "cpu":
        pytest.skip("needs a GPU")

    def losses():
        trainer = nerf.Trainer(balls, config=CONFIG, batch_size=4096, device=backend.device)
        return torch.stack([trainer.step() for _ in range(20)])

    expected = losses()
    monkeypatch.setattr(_pixels, "_room_on", lambda _: 1000)
    with pytest.warns(RuntimeWarning, match="stay on the host"):
        torch.testing.assert_close(losses(), expected, rtol=0.05, atol=0)


def turned(views, degrees):
    axes = torch.randn(len(views.cameras), 3, generator=torch.Generator().manual_seed(1))
    turns = math.radians(degrees) * torch.nn.functional.normalize(axes)
    cameras = alignment.move(views.cameras, torch.cat([turns, 0 * turns], 1))
    return dataclasses.replace(views, cameras=cameras)


def test_aligning_held_out_views_undoes_their_errors_and_leaves_the_model(model, on_a_map):
    images = [(x * torch.tensor([0.7, 0.8, 0.9, 1])).byte() for x in on_a_map.test.images]
    dimmed = dataclasses.replace(on_a_map.test, images=images)
    state = {name: values.clone() for name, values in model.state_dict().items()}
    best = mean_psnr(model, dimmed, align=True)
    assert best > mean_psnr(model, dimmed) + 2
    assert mean_psnr(model, turned(dimmed, 1.5), align=True) > best - 0.2
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)


def test_poses_and_exposures_are_refined():
    scene = traced.long_lens(1.5)
    gains = 0.65 + 0.35 * torch.rand(len(scene.train.images), 3)
    images = [x.clone() for x in scene.train.images]
    for image, gain in zip(images, gains, strict=True):
        image[..., :3] = (image[..., :3] * gain).round()
    wrong = turned(scene.train, 2).cameras
    model = nerf.train(with_train(scene, images=images, cameras=wrong, depths=None), 420, **SMALL)
    assert model.refined == ("exposures", "poses")
    assert (model.gains / gains).log().std(0).max() < 0.04

    def aiming_error(cameras):
        places = torch.stack([cameras.project(i, torch.zeros(3)) for i in range(len(cameras))])
        return (places - places.mean(0)).norm(dim=1).mean()

    refined = dataclasses.replace(wrong, poses=model.cameras.poses.float())
    assert aiming_error(refined) < 0.3 * aiming_error(wrong)


def test_values_above_white_are_learned():
    scene = traced.long_lens(1.5)
    images = [(x / 255 * torch.tensor([3, 3, 3, 1])).half() for x in scene.train.images]
    model = nerf.train(with_train(scene, images=images), 200, **SMALL)
    colours, target = model.render(scene.train.cameras, 0).colours, images[0][..., :3]
    assert colours.max() > 2.5 and (colours - target).abs().median() < 0.15


def test_one_bright_pixel_does_not_spoil_the_rest(balls):
    images = [(x / 255).half() for x in balls.train.images]
    usual = mean_psnr(nerf.train(with_train(balls, images=images), 250, **SMALL), balls.test)
    images[3][20, 20, :3] = 8
    model = nerf.train(with_train(balls, images=images), 250, **SMALL)
    assert mean_psnr(model, balls.test) > usual - 1.5 and not model.training


def test_only_many_bright_pixels_set_the_headroom(balls):
    images = [(x / 255).half() for x in balls.train.images]
    for pixels, gain in ((slice(1), 8), (slice(9), 1000)):
        images[3][20, pixels, :3] = 1000
        assert nerf.Trainer(with_train(balls, images=images), **SMALL).model.gains.max() == gain


@pytest.mark.filterwarnings("error:the poses seem")
def test_a_camera_that_only_turns_gives_a_scene_of_a_usual_size(balls):
    poses = balls.train.cameras.poses.clone()
    poses[:, :, 3] = torch.tensor([0.03, 0.01, 1.1])
    cameras = dataclasses.replace(balls.train.cameras, poses=poses)
    assert nerf.Trainer(with_train(balls, cameras=cameras, depths=None), **SMALL).model.radius > 0.1


def test_views_are_taken_as_numpy_and_colmap_give_them(balls, tmp_path):
    views = balls.train
    cameras = dataclasses.replace(views.cameras, poses=views.cameras.poses.clone().requires_grad_())
    images, origin = [x[..., :3].numpy() for x in views.images], tuple(np.ones(3))
    depths, points = [torch.ones(x.shape[:2]).double() for x in images], np.zeros((1, 3))
    given = nerf.Views(cameras, images, None, origin, depths, points)
    assert all((x[..., 3] == 255).all() for x in given.images)
    model = nerf.train(nerf.Scene(given, downscale=np.int64(2)), 2, **SMALL)
    model.save(tmp_path / "a.pt")
    assert torch.equal(nerf.load(tmp_path / "a.pt", "cpu").centre, model.centre)


def test_a_diverged_trainer_leaves_the_last_checkpoint(balls, tmp_path):
    trainer, path = nerf.Trainer(balls, 1, **SMALL), tmp_path / "a.pt"
    trainer.save(path)
    sound = path.read_bytes()
    trainer.model.field.colour.params.data[0] = torch.nan
    with pytest.raises(ValueError, match="diverged"):
        trainer.save(path)
    assert path.read_bytes() == sound


def test_a_box_with_nothing_to_mesh_is_named(model):
    pytest.importorskip("skimage")
    with pytest.raises(ValueError, match="Move the box"):
        model.mesh(8, box=(0, 0, 0, 1, 1, 1))


def test_float32_at_map_coordinates_is_named(model):
    with pytest.warns(UserWarning, match="float32 is too coarse"):
        model(model.cameras.view_rays(0)[0])


def test_a_model_that_cannot_fit_its_views_says_so(balls):
    images = [
        torch.randint_like(x, 256) | torch.tensor([0, 0, 0, 255]).byte() for x in balls.train.images
    ]
    with pytest.warns(UserWarning, match="cannot fit its own training views.*OpenCV"):
        nerf.train(with_train(balls, images=images), 300, **{**SMALL, "batch_size": 512})


def test_a_model_that_shows_no_held_out_view_says_so(trained, monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        trained.check_fit()
    wrong = turned(trained.scene.test, 30)
    monkeypatch.setattr(trained, "scene", dataclasses.replace(trained.scene, test=wrong))
    with pytest.warns(UserWarning, match="but no held-out ones.*likely causes"):
        trained.check_fit()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model(torch.zeros(4, 3)), r"rays must have shape \[..., 6\]"),
        (lambda model: model.density([0, 0, 0]), "points must be a torch.Tensor"),
        (lambda model: model(torch.ones(6), box=(1, 1, 1, 0, 2, 2)), "lowest corner"),
        (lambda model: model.mesh(1), "resolution"),
        (lambda _: with_train(traced.balls(), images=[]), "images has 0 items"),
        (
            lambda _: with_train(
                x := traced.balls(), depths=[torch.ones(2, 2)] * len(x.train.images)
            ),
            r"depths\[0\] must have its camera's shape",
        ),
        (lambda model: model.turntable(0), "n_frames"),
        (lambda _: nerf.train("fox"), "load_scene"),
        (lambda _: nerf.train(traced.balls(), -1), "steps"),
        (
            lambda _: nerf.train(traced.balls(), 1, config={"capture": {"near_weight": -1}}),
            "negative",
        ),
        (
            lambda _: nerf.train(traced.balls(), 1, field=torch.nn.Bilinear(3, 3, 1)),
            "field must give",
        ),
    ],
)
def test_mistakes_are_named(model, call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(model)
