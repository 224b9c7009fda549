"""Finding where a scene is, from its pictures or its points."""

import dataclasses
import functools
import statistics

import pytest
import torch
from PIL import ExifTags, Image

from nerf import traced_scenes as traced
from nerf.traced_scenes import with_train
from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._files.images import read_exposure
from tiny_dpcpp_nn.nerf import _layout as layout
from tiny_dpcpp_nn.nerf._depths import given_depths
from tiny_dpcpp_nn.nerf._placement import place
from tiny_dpcpp_nn.nerf._stereo import match

# Each with the PSNR that 400 steps must reach.
SCENES = {
    "long lens": (traced.long_lens, 26),
    "very long lens": (functools.partial(traced.long_lens, 30), 26),
    "clear sky": (traced.horizon, 24),
    "parallel cameras": (traced.parallel_cameras, 27),
    "far parallel cameras": (functools.partial(traced.parallel_cameras, 6, (0, 0, 1.0)), 27),
    "close views": (traced.close_views, 26),
}


def placed(scene, bounded=None):
    return place(scene, given_depths(scene.train), bounded)[0]


def true_distances(scene, depths):
    return torch.stack(scene.train.depths).flatten(1)[depths.cameras, depths.pixels]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SCENES)
def test_the_surfaces_fill_the_models_finest_part(name):
    scene = SCENES[name][0]()
    placement = placed(with_train(scene, depths=None))
    reaches = (
        placement.to_model(given_depths(scene.train).points(scene.train.cameras)).abs().amax(1)
    )
    assert placement.bounded == ("parallel" in name or "close" in name)
    assert placement.has_far_cameras == ("lens" in name)
    assert placement.has_sky == ("lens" in name or "far" in name)
    if placement.bounded:
        assert 0.6 < reaches.max() < 1
    else:
        assert 0.15 < reaches.median() < 1
    assert placement.background.tolist() == ([0, 0, 1] if "far" in name else [1, 1, 1])


@pytest.mark.full
@pytest.mark.parametrize("name", SCENES)
def test_scenes_that_the_cameras_alone_would_misplace_are_learned(name):
    make, least = SCENES[name]
    scene = with_train(make(), depths=None)
    scores = nerf.evaluate(nerf.train(scene, 400, device="cpu"), scene.test)
    assert statistics.mean(score.psnr for score in scores) > least


def test_matched_distances_are_true_whatever_the_exposure():
    scene = traced.long_lens(1.5)
    for image in scene.train.images[::2]:
        image[..., :3] = (image[..., :3] * 0.85).byte()
    found = match(scene.train)
    errors = (found.distances / true_distances(scene, found) - 1).abs()
    assert len(errors) > 500 and errors.median() < 0.03 and errors.quantile(0.9) < 0.1


@pytest.mark.parametrize("mistake", ["OpenCV's convention", "from the world to the camera"])
def test_poses_in_another_convention_are_named(mistake):
    views = traced.balls().train
    rotations, places = views.cameras.poses.split(3, 2)
    poses = torch.cat([rotations.mT, -rotations.mT @ places], 2)
    if "OpenCV" in mistake:
        poses = views.cameras.poses * torch.tensor([1, -1, -1, 1])
    with pytest.warns(UserWarning, match=f"poses seem to be .*{mistake}"):
        match(dataclasses.replace(views, cameras=dataclasses.replace(views.cameras, poses=poses)))


def test_points_give_the_depths_of_the_views_that_they_are_not_hidden_in():
    scene = traced.balls()
    points = given_depths(scene.train).points(scene.train.cameras)[::7]
    found = given_depths(with_train(scene, depths=None, points=points).train)
    true = true_distances(scene, found)
    errors = (found.distances / true - 1).abs()
    assert len(errors) > len(points) and errors.quantile(0.9) < 0.1


def test_placement_ignores_the_origin_and_the_unit():
    scene = with_train(traced.balls(), depths=None)
    cameras = scene.train.cameras
    larger = layout.moved(cameras, 64 * layout.positions(cameras))
    first, second = placed(scene), placed(with_train(scene, cameras=larger, origin=(7e5, 5e6, 0)))
    torch.testing.assert_close(first.cameras.poses, second.cameras.poses, atol=1e-3, rtol=0)
    up = layout.vertical(first.cameras)
    torch.testing.assert_close(up, torch.tensor([0.0, 0, 1]), atol=0.01, rtol=0)


def test_the_choice_of_bounded_is_the_users():
    assert not placed(traced.balls(), False).bounded
    assert placed(traced.long_lens(), True).bounded


@pytest.mark.parametrize("n_views", [1, 2, 5])
def test_pictures_with_nothing_to_match_are_placed_by_their_cameras(n_views):
    views = traced.balls().train
    images = [torch.full_like(image, 255) for image in views.images[:n_views]]
    placement = placed(nerf.Scene(nerf.Views(views.cameras[:n_views], images, [None] * n_views)))
    assert 0 < placement.radius < 10 and placement.cameras.poses.isfinite().all()


def test_turntable_stays_on_the_side_that_was_seen():
    cameras = placed(traced.balls()).cameras
    whole = layout.positions(layout.turntable(cameras, 12, 16))
    assert whole[:, 0].min() < -1 and whole[:, 0].max() > 1
    side = cameras[layout.positions(cameras)[:, 0] > 0]
    swing = layout.positions(layout.turntable(side, 12, 16))
    assert swing[:, 0].min() > 0 and swing[:, 1].min() < -1 and swing[:, 1].max() > 1


def test_turntable_follows_the_path_of_cameras_on_one_side():
    turns = torch.linspace(-1, 1, 11)
    places = (3 + turns)[:, None] * torch.stack([turns.cos(), turns.sin(), 0 * turns], 1)
    cameras = traced.shoot(places, 0, 1, balls=[]).train.cameras
    x, y, _ = layout.positions(layout.turntable(cameras, 12, 16)).unbind(1)
    torch.testing.assert_close(x.hypot(y), 3 + y.atan2(x), atol=0.15, rtol=0)


def test_unseen_cells_beside_the_cameras_stay_empty():
    trainer = nerf.Trainer(traced.parallel_cameras(), bounded=False, batch_size=512, device="cpu")
    for _ in range(17):
        trainer.step()
    grid, sampler = trainer.model.occupancy, trainer.model.sampler
    camera = layout.positions(trainer.model.placement.cameras).mean(0)
    step = torch.tensor([0, trainer.model.placement.near / 2, 0])
    behind, ahead = (sampler.to_cube(camera + x).mul(64).long().tolist() for x in (-step, step))
    densities = grid.occs.view(grid.binaries.shape[1:])
    assert densities[tuple(behind)] < 0 < densities[tuple(ahead)]
    assert not grid.binaries[0][tuple(behind)]


@pytest.mark.parametrize("power", [0, 0.45])
def test_a_new_view_follows_its_exposure_as_far_as_the_training_views_did(power):
    views = traced.balls().train
    noted = (1 + 2 * torch.rand(len(views.images))) / 500
    placement = placed(nerf.Scene(dataclasses.replace(views, exposures=noted.tolist())))
    placement = dataclasses.replace(placement, gains=(500 * noted[:, None].expand(-1, 3)) ** power)
    places = torch.tensor([[1.0, 2, 1]]).expand(3, 3)
    gains = placement.gains_at(places, [1 / 500, 4 / 500, None])
    torch.testing.assert_close(gains[:2, 0], torch.tensor([1.0, 4**power]), atol=0.05, rtol=0)
    torch.testing.assert_close(gains[2], placement.gains_at(places)[2])


def test_exposures_are_read_from_the_photographs(scene):
    path = scene.save()
    for name, seconds in (("a", 0.01), ("b", 0)):
        exif, tag = Image.Exif(), ExifTags.Base
        exif[ExifTags.IFD.Exif] = {
            tag.ExposureTime: seconds,
            tag.FNumber: 2,
            tag.ISOSpeedRatings: 80,
        }
        Image.new("RGB", (8, 8)).save(path.parent / f"{name}.jpg", exif=exif)
    assert read_exposure(path.parent / "a.jpg") == pytest.approx(0.2)
    assert read_exposure(path.parent / "b.jpg") is None
    assert set(nerf.load_scene(path).train.exposures) == {None}
