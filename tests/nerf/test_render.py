"""`render`, on the built-in scene as a capture in other units, whose pictures are then deleted."""

import json
import shutil
import weakref

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from cli.test_runs import STORED, saved
from nerf.test_nerf import CONFIG
from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn._files.access import sole_writer
from tiny_dpcpp_nn._files.images import over, psnr, read_image
from tiny_dpcpp_nn.nerf import _synthetic as synthetic

SCALE, SHIFT = 10, np.array([300.0, -20, 5])


@pytest.fixture(scope="module")
def learned(tmp_path_factory, write_scene_in):
    folder = tmp_path_factory.mktemp("learned")
    scene = write_scene_in(folder / "scene", synthetic.render_views(4, 1, torch.device("cpu"))[0])
    for frame in scene.transforms["frames"]:
        for row, shift in zip(frame["transform_matrix"], SHIFT, strict=False):
            row[3] = SCALE * row[3] + shift
    (folder / "config.json").write_text(json.dumps(CONFIG))
    flags = [
        "--steps",
        400,
        "--batch-size",
        8192,
        "--frames",
        0,
        "--config",
        folder / "config.json",
    ]
    assert main(list(map(str, ["nerf", scene.save(), *flags, "--output", folder]))) == 0
    shutil.move(scene.path / "images", folder / "images")
    return folder, scene


def true_distances(rays):
    rays = rays.flatten(0, -2).T
    return torch.stack([solid.distance(rays[:3], rays[3:]) for solid in synthetic.SOLIDS]).amin(0)


def test_cameras_of_a_file_in_colour_and_depth(cli, learned, tmp_path):
    folder, scene = learned
    # Positions are rounded relative to a file's first camera, so that is the first of training.
    frames = [scene.transforms["frames"][i] for i in (1, 8, 9)]
    poses = [{"transform_matrix": frame["transform_matrix"]} for frame in frames]
    cameras = scene.save("cameras.json", frames=poses) / "cameras.json"
    cli("render", folder / "checkpoint.pt", "--cameras", cameras, "--output", tmp_path)
    colours = read_image(tmp_path / "colour_001.png")[..., :3]
    assert torch.equal(colours, read_image(folder / "test_001.png")[:, 40:, :3])
    assert psnr(colours, over(scene.views.images[8] / 255, 1)) > 22

    got = torch.from_numpy(np.load(tmp_path / "depth_002.npy")).flatten() / SCALE
    expected = true_distances(scene.views.cameras.view_rays(9))
    assert (got.isfinite() == expected.isfinite()).float().mean() > 0.93
    assert (got - expected)[expected.isfinite()].abs().median() < 0.07


def test_frames_are_not_kept_in_memory(cli, learned, tmp_path, monkeypatch):
    folder, scene = learned
    cameras = scene.save("many.json", frames=scene.transforms["frames"][:6]) / "many.json"
    render, pictures, n_kept = nerf.Model.render, [], []

    def noting(*args, **options):
        n_kept.append(sum(picture() is not None for picture in pictures))
        result = render(*args, **options)
        pictures.append(weakref.ref(result.colours.untyped_storage()))
        return result

    monkeypatch.setattr(nerf.Model, "render", noting)
    cli("render", folder / "checkpoint.pt", "--cameras", cameras, "--output", tmp_path)
    assert n_kept == [0, 1, 1, 1, 1, 1]


def test_lengths_in_pixels_are_of_the_pictures_before_downscale(cli, scene, tmp_path):
    path = scene.save(camera_angle_x=None, fl_x=22, frames=scene.transforms["frames"][:2])
    flags = ["--steps", 0, "--frames", 0, "--downscale", 4, "--output", tmp_path]
    cli("nerf", path, *flags)
    shutil.rmtree(path / "images")
    cli("render", tmp_path, "--cameras", path, "--downscale", 4, "--output", tmp_path)
    colours = read_image(tmp_path / "colour_000.png")
    assert torch.equal(colours, read_image(tmp_path / "test_000.png")[:, 4:])
    scene.save(k1=-3, frames=scene.transforms["frames"][:1])
    assert "no inverse" in cli("render", tmp_path, "--cameras", path, "--output", tmp_path)


def test_turntable(cli, learned, tmp_path):
    cli("render", learned[0], "--frames", 3, "--downscale", 2, "--output", tmp_path)
    with Image.open(tmp_path / "turntable.gif") as turntable:
        assert (turntable.n_frames, turntable.size) == (3, (20, 20))
    nearness = read_image(tmp_path / "depth_002.png")[..., 0]
    assert nearness[0, 0] == 0 and nearness[12, 10] > 0.1
    earlier = {path.name: path.read_bytes() for path in tmp_path.glob("[cdt]*")}
    cli("render", learned[0], "--frames", 1, "--downscale", 2, "--output", tmp_path)
    assert [path.name for path in tmp_path.glob("colour*")] == ["colour_000.png"]
    assert {path.name: path.read_bytes() for path in tmp_path.glob("pictures-1/*")} == earlier


def test_a_mesh_that_cannot_fit_is_refused_before_any_frame(cli, learned, tmp_path):
    for resolution in (25_600, 2**62):
        flags = ["--mesh", tmp_path / "a.ply", "--mesh-resolution", resolution, "--frames", 1]
        assert "GB of memory" in cli("render", learned[0], *flags, "--output", tmp_path, status=1)
    assert not list(tmp_path.iterdir())


def test_mesh_lies_on_the_solids_in_the_scenes_coordinates(cli, learned, tmp_path):
    pytest.importorskip("skimage")
    cli("render", learned[0], "--mesh", tmp_path / "a.ply", "--mesh-resolution", 48)
    mesh = trimesh.load(tmp_path / "a.ply")
    points = (mesh.vertices - SHIFT) / SCALE
    np.testing.assert_allclose(
        [points.min(0), points.max(0)], [[-1, -1, -0.52], [1, 1, 0.56]], atol=0.15
    )
    ball = synthetic.SOLIDS[1]
    outwards = points - ball.centre
    on_ball = (np.linalg.norm(outwards, axis=1) < 0.45) & (outwards[:, 2] > 0)
    assert np.median(np.linalg.norm(outwards[on_ball], axis=1)) == pytest.approx(0.32, abs=0.05)
    normals = np.zeros_like(points)
    np.add.at(normals, mesh.faces, mesh.face_normals[:, None])
    assert ((normals * outwards).sum(1)[on_ball] > 0).mean() > 0.9
    red, _, blue, _ = mesh.visual.vertex_colors[on_ball].mean(0)
    assert red > blue + 40


def test_format_1_needs_its_scene(cli, learned, tmp_path):
    shutil.copy(STORED / "nerf-1.pt", tmp_path / "checkpoint.pt")
    cli("render", tmp_path, "--frames", 1, "--output", tmp_path)  # The built-in one is at hand.
    assert read_image(tmp_path / "colour_000.png")[..., :3].std() > 0.1
    torch.save({**saved(tmp_path), "data": "another"}, tmp_path / "checkpoint.pt")
    assert "--scene" in cli("render", tmp_path, status=1)
    assert "--scene" in cli("render", tmp_path, "--cameras", learned[1].path, status=1)


def test_a_folder_in_use_is_refused(cli, tmp_path):
    command = ["render", STORED / "nerf-2.pt", "--frames", 1, "--output", tmp_path]
    with sole_writer(tmp_path / "turntable.gif"):
        assert "another run is using this folder" in cli(*command, status=1)
    assert not list(tmp_path.glob("*.png"))


def test_mistakes_are_named(cli, learned, tmp_path):
    assert "of fit-image, not of nerf" in cli("render", STORED / "fit-image-1.pt", status=1)
    assert "checkpoint.pt: No such file" in cli("render", tmp_path, status=1)
    assert "end in .ply" in cli("render", learned[0], "--mesh", tmp_path / "a.stl", status=1)
    assert "end in .mp4" in cli("render", learned[0], "--video", tmp_path / "a.gif", status=1)


def frames_of(path):
    with pytest.importorskip("av").open(str(path)) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        return torch.from_numpy(np.stack(frames)) / 255, video.streams.video[0].average_rate


def test_video_along_the_turntable(cli, learned, tmp_path):
    flags = ["--frames", 3, "--output", tmp_path / "frames"]
    assert "3/3" in cli("render", learned[0], "--video", tmp_path / "a.mp4", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
    cli("render", learned[0], *flags)
    frames, rate = frames_of(tmp_path / "a.mp4")
    assert (len(frames), rate) == (3, 30)
    for i, frame in enumerate(frames):
        assert psnr(frame, read_image(tmp_path / f"frames/colour_{i:03}.png")[..., :3]) > 27


def test_video_of_odd_and_mixed_sizes_looks_for_no_picture(cli, learned, tmp_path):
    pose = learned[1].transforms["frames"][0]["transform_matrix"]
    (tmp_path / "a.png").write_text("not a picture")
    frames = [{"file_path": "a.png", "w": 31, "h": 21, "fl_x": 30}, {"file_path": 7, "fl_x": 40}]
    (tmp_path / "a.json").write_text(json.dumps({"transform_matrix": pose, "frames": frames}))
    flags = ["--cameras", tmp_path / "a.json", "--video", tmp_path / "a.mkv", "--fps", 12]
    cli("render", learned[0], *flags)
    frames, rate = frames_of(tmp_path / "a.mkv")
    assert (frames.shape, rate) == ((2, 22, 32, 3), 12)


@pytest.mark.parametrize("space", ["scene's own", "nerfstudio gives", "dataparser"])
def test_a_camera_path_is_read_in_its_space(learned, tmp_path, capsys, space):
    model = nerf.load(learned[0])
    poses = model.cameras.poses.numpy()
    rotation, shift, scale = np.eye(3), np.zeros(3), 1
    if space == "nerfstudio gives":
        up = trimesh.unitize(poses[..., 1].mean(0))
        turn = trimesh.transformations.rotation_matrix(np.arccos(up[2]), np.cross(up, [0, 0, 1]))
        rotation = turn[:3, :3]
        shift = -rotation @ poses[..., 3].mean(0)
        scale = 1 / np.abs(poses[..., 3] @ rotation.T + shift).max()
    elif space == "dataparser":
        rotation, shift, scale = np.eye(3)[[1, 2, 0]], np.array([5.0, 1, -300]), 0.07
        record = {"transform": np.column_stack([rotation, shift]).tolist(), "scale": scale}
        (tmp_path / "dataparser_transforms.json").write_text(json.dumps(record))
    path = []
    for pose in rotation @ poses[:4]:
        pose[:, 3] = scale * (pose[:, 3] + shift)
        path.append({"camera_to_world": [*pose.flatten(), 0, 0, 0, 1], "fov": 90, "aspect": 2})
    content = {"render_width": 40, "render_height": 20, "seconds": 2, "camera_path": path}
    (tmp_path / "a.json").write_text(json.dumps(content))
    cameras, fps = nerf.read_cameras(tmp_path / "a.json", model)
    assert space in capsys.readouterr().err
    np.testing.assert_allclose(cameras.poses, poses[:4], atol=1e-3)
    assert (fps, cameras.sizes[0].tolist(), cameras.focals[0].tolist()) == (2, [40, 20], [10, 10])


def test_a_box_crops_pictures_and_meshes(cli, learned, tmp_path):
    low, high = SHIFT + SCALE * np.array([[-2, -2, -0.3], [0, 2, 2]])
    flags = ["--mesh", tmp_path / "a.obj", "--mesh-resolution", 24, "--frames", 1]
    cli("render", learned[0], *flags, "--box", *low, *high, "--output", tmp_path)
    rays = nerf.load(learned[0]).turntable(1).view_rays(0).numpy()
    seen = rays[..., :3] + rays[..., 3:] * np.load(tmp_path / "depth_000.npy")[..., None]
    for points in (seen[np.isfinite(seen).all(2)], trimesh.load(tmp_path / "a.obj").vertices):
        assert len(points) > 30
        assert (points > low - 0.1 * SCALE).all() and (points < high + 0.1 * SCALE).all()
