"""Lenses and masks, on scenes that are ray-traced through them here."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from cli.test_runs import saved
from nerf.test_nerf import CONFIG, held_out_psnr
from nerf.test_scenes import read_views
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn._files.images import to_bytes
from tiny_dpcpp_nn.nerf import _synthetic as synthetic


def radial_lens(keys, is_fisheye):
    """Directions [h, w, 3] in the camera, by a table of the lens's formula. Not by its inverse."""
    u, v = np.meshgrid(*(np.arange(keys[n]) + 0.5 - keys[n] / 2 for n in "wh"))
    t = np.linspace(0, 2.5, 100_000)
    k = [keys.get(f"k{i}", 0) for i in range(1, 7)]
    above, below = (k[:3], k[3:]) if k[4] else (k[:4], [])
    seen = t * np.polyval([*above[::-1], 1], t**2) / np.polyval([*below[::-1], 1], t**2)
    rising = np.maximum.accumulate(seen) == seen
    true = np.interp(np.hypot(u, v) / keys["fl_x"], seen[rising], t[rising], right=np.nan)
    angle, bearing = true if is_fisheye else np.arctan(true), np.arctan2(-v, u)
    across = np.sin(angle)
    return np.stack([across * np.cos(bearing), across * np.sin(bearing), -np.cos(angle)], -1)


def panorama(keys):
    """Of square pixels, in which `fl_x` is half a turn."""
    u, v = np.meshgrid(*(np.arange(keys[n]) + 0.5 for n in "wh"))
    step = math.pi / keys.get("fl_x", keys["h"])
    east, up = (u - keys["w"] / 2) * step, (keys.get("cy", keys["h"] / 2) - v) * step
    if "equirectangular" in keys:
        up = np.arcsin(1 - 2 * v / keys["h"])
    return np.stack([np.cos(up) * np.sin(east), np.sin(up), -np.cos(up) * np.cos(east)], -1)


FISHEYE = {"w": 48, "h": 32, "fl_x": 16, "k1": 0.05, "k2": -0.01, "k3": 0.004, "k4": -0.0005}
LENSES = {
    "pincushion": {"w": 32, "h": 32, "fl_x": 11, "k1": 0.25, "k2": 0.25},
    "barrel": {"w": 48, "h": 27, "fl_x": 22, "k1": -0.28, "k2": 0.10},
    "eighth-power": {"w": 32, "h": 32, "fl_x": 20, "k4": 0.1, "camera_model": "OPENCV"},
    "rational": {"w": 32, "h": 32, "fl_x": 20, "k1": 0.3, "k4": 0.1, "k5": 0.05, "k6": 0.01},
    "ngp-fisheye": {**FISHEYE, "is_fisheye": True},
    "nerfstudio-fisheye": {**FISHEYE, "camera_model": "OPENCV_FISHEYE"},
    "ngp-panorama": {"w": 64, "h": 32, "latlong": True},
    "equal-area-panorama": {"w": 64, "h": 32, "equirectangular": True},
    "nerfstudio-panorama": {"w": 64, "h": 32, "fl_x": 32, "camera_model": "EQUIRECTANGULAR"},
    "cropped-panorama": {"w": 40, "h": 20, "fl_x": 32, "cy": 16, "camera_model": "EQUIRECTANGULAR"},
}


def shoot(folder, keys, local, n_views=24):
    """Writes views from inside a painted sphere of radius 2. Returns each view's directions."""
    folder.mkdir()
    poses = synthetic._cameras(n_views, 0, 1).poses
    poses[:, :, 3] *= 0.4
    frames, all_directions = [], []
    for i, pose in enumerate(poses):
        directions = torch.from_numpy(local).float() @ pose[:, :3].T
        origin = pose[:, 3]
        along = directions @ origin
        distances = (along**2 + 4 - origin @ origin).sqrt() - along
        colours = 0.5 + 0.4 * (1.5 * (origin + distances[..., None] * directions)).sin()
        Image.fromarray(to_bytes(colours.nan_to_num()).numpy()).save(folder / f"{i}.png")
        frames.append({"file_path": f"{i}.png", "transform_matrix": pose.tolist()})
        all_directions.append(directions)
    (folder / "transforms.json").write_text(json.dumps({**keys, "frames": frames}))
    return all_directions


def shoot_through(name, folder, n_views):
    keys = LENSES[name]
    local = panorama(keys) if "panorama" in name else radial_lens(keys, "fisheye" in name)
    return shoot(folder, keys, local, n_views)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LENSES)
def test_rays_are_those_that_made_the_pictures(tmp_path, name):
    directions = shoot_through(name, tmp_path / "scene", 3)
    train, _ = read_views(tmp_path / "scene")
    for i in (0, 1):
        got = train.cameras.view_rays(i)[..., 3:]
        torch.testing.assert_close(got, directions[i + 1], atol=3e-4, rtol=0)


@pytest.fixture
def train(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    flags = ["--config", tmp_path / "config.json", "--batch-size", 4096, "--frames", 2]
    return lambda *arguments: cli("nerf", *flags, *arguments)


@pytest.mark.parametrize("name", ["ngp-fisheye", "nerfstudio-panorama"])
def test_a_scene_is_learned_through_the_lens(train, tmp_path, name):
    shoot_through(name, tmp_path / "scene", 24)
    printed = train(tmp_path / "scene", "--steps", 150, "--output", tmp_path)
    plain_grey = -10 * math.log10(0.4**2 / 2)
    assert held_out_psnr(printed) > plain_grey + 4


def test_pixels_with_no_inverse_are_left_out_with_a_warning(tmp_path):
    keys = {"w": 40, "h": 30, "fl_x": 24, "k1": -0.3}
    local = radial_lens(keys, False)
    shoot(tmp_path / "scene", keys, local, 3)
    with pytest.warns(UserWarning, match="in 3 frames the lens has no inverse"):
        train, _ = read_views(tmp_path / "scene")
    has_inverse = torch.from_numpy(np.isfinite(local[..., 0]))
    assert 0.3 < has_inverse.float().mean() < 0.9
    assert (train.masks[0] != has_inverse).sum() <= 8  # on the fold itself


@pytest.mark.parametrize(("half_angle", "is_circle"), [(1.5, True), (0.5, False)])
def test_a_fisheyes_black_corners_are_left_out(tmp_path, half_angle, is_circle):
    """A narrow disc is no lens's circle, but a ball in front of black."""
    keys = {"w": 48, "h": 32, "fl_x": 12, "is_fisheye": True}
    local = radial_lens(keys, True)
    angles = torch.from_numpy(np.arccos(-local[..., 2]))
    local[angles > half_angle] = np.nan
    shoot(tmp_path / "scene", keys, local, 3)
    for views in read_views(tmp_path / "scene"):
        assert views.usable(0)[angles < half_angle - 0.15].all()
        assert views.usable(0)[angles > half_angle].any() != is_circle


def cover(scene, convention, seed):
    """Paints noise over a part of each picture, edges and alpha too, and masks that part."""
    generator = np.random.default_rng(seed)
    for i, frame in enumerate(scene.transforms["frames"]):
        is_hidden = np.zeros((16, 16), bool)
        is_hidden[i % 5 : 9, : 4 + i % 4] = True
        pixels = scene.views.images[i].numpy().copy()
        pixels[is_hidden] = generator.integers(256, size=(is_hidden.sum(), 4))
        Image.fromarray(pixels).save(scene.path / "images" / f"r_{i}.png")
        if convention == "nerfstudio":
            frame["mask_path"] = f"mask_{i}.png"
            Image.fromarray(~is_hidden).save(scene.path / frame["mask_path"])
        else:
            mask = Image.fromarray(is_hidden.astype(np.uint8))
            mask.save(scene.path / "images" / f"dynamic_mask_r_{i}.png")
    return scene.save()


@pytest.mark.parametrize(("convention", "downscale"), [("nerfstudio", 3), ("instant-ngp", 1)])
def test_what_a_mask_hides_changes_nothing(train, scene, tmp_path, convention, downscale):
    flags = ["--steps", 20, "--deterministic", "--downscale", downscale]
    scores, states = [], []
    for seed in (0, 1):
        printed = train(cover(scene, convention, seed), *flags, "--output", tmp_path)
        scores.append(held_out_psnr(printed))
        states.append(saved(tmp_path)["trainer"]["model"])
    assert scores[0] == scores[1]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("convention", ["nerfstudio", "instant-ngp"])
def test_a_mask_hides_only_its_part(scene, convention):
    _, test = read_views(cover(scene, convention, 0))
    assert (~test.masks[0]).sum() == 9 * 4 and not test.masks[0][:9, :4].any()
    assert torch.equal(test.images[0][test.masks[0]], scene.views.images[0][test.masks[0]])


def test_masked_pixels_are_left_out_of_the_psnr(train, scene, tmp_path):
    """The untrained model is nearly right on the white background, and only that is scored."""
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["mask_path"] = f"mask_{i}.png"
        mask = scene.views.images[i][..., 3] == 0 if i % 8 == 0 else torch.ones(16, 16).bool()
        Image.fromarray(mask.numpy()).save(scene.path / frame["mask_path"])
    score = held_out_psnr(
        train(scene.save(), "--steps", 0, "--test-views", 1, "--output", tmp_path)
    )
    result = np.asarray(Image.open(tmp_path / "test_000.png"))[:, 16:] / 255
    error = (result[scene.views.images[0][..., 3] == 0] - 1) ** 2
    assert score == pytest.approx(-10 * np.log10(error.mean()), abs=0.01)


def test_masks_that_cannot_be_used_are_named(scene):
    Image.new("L", (16, 16)).save(scene.path / "black.png")
    with pytest.raises(FileError, match="every pixel of the training views is masked"):
        read_views(scene.save(mask_path="black.png"))
    Image.new("L", (16, 4)).save(scene.path / "flat.png")
    with pytest.raises(FileError, match=r"flat\.png is 16 x 4, but its picture is 16 x 16"):
        read_views(scene.save(mask_path="flat.png"))
