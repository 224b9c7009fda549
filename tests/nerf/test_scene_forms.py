"""Scenes as other programs and other machines write them, and their points and depths."""

import shutil
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from nerf.test_nerf import CONFIG
from nerf.test_scenes import EVERY_EIGHTH, THE_REST, assert_views
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn.nerf import Trainer, load_scene

pytestmark = pytest.mark.filterwarnings("error")
POINTS = np.random.default_rng(0).uniform(-1, 1, (24, 3))


def assert_usual(scene, path=None):
    loaded = load_scene(path or scene.path)
    assert_views(loaded.train, scene, THE_REST)
    assert_views(loaded.test, scene, EVERY_EIGHTH)
    return loaded


@pytest.mark.parametrize(
    "name",
    [
        "D:\\captures\\vase\\images\\r_{}.png",
        "D:\\captures\\vase\\r_{}.png",
        "/home/someone/vase/images/r_{}.png",
        "./scene/images/r_{}",
        "../../vase/Images/r_{}.png",
    ],
)
def test_paths_of_another_place(scene, name):
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["file_path"] = name.format(i)
    assert_usual(scene, scene.save(test_filenames=[name.format(i) for i in EVERY_EIGHTH]))


def test_a_missing_picture_is_not_replaced_by_its_namesake(scene):
    frames = scene.transforms["frames"]
    frames.append({**frames[1], "file_path": "right/r_2"})
    with pytest.warns(UserWarning, match="1 of 25 frames have no picture.*right/r_2"):
        assert_usual(scene, scene.save())
    frames[-1] = {**frames[1], "mask_path": "masks/images/r_1"}
    with pytest.raises(FileError, match="there is no mask"):
        load_scene(scene.save(), test_views=0)


def test_only_shrunk_pictures(scene):
    (scene.path / "images").rename(scene.path / "images_4")
    scene.save(camera_angle_x=None, fl_x=4 * scene.views.cameras.focals[0, 0].item(), cx=32)
    assert_views(load_scene(scene.path, 4).train, scene, THE_REST)
    assert load_scene(scene.path, 8).train.cameras.centres[0].tolist() == [4, 4]
    with pytest.raises(FileError, match="images_4, downscale by 4"):
        load_scene(scene.path)


@pytest.mark.parametrize("form", ["fx", "K", "flat K", "start"])
def test_other_names_for_a_camera(scene, form):
    f = scene.views.cameras.focals[0, 0].item()
    matrix = [[2 * f, 0, 16], [0, 2 * f, 16], [0, 0, 1]]
    keys = {"K": {"K": matrix}, "flat K": {"K": np.ravel(matrix).tolist()}}
    for frame in scene.transforms["frames"]:
        frame.update(keys.get(form, {"fx": 2 * f, "fy": 2 * f}), width=32, height=32)
        if form == "start":
            pose = frame.pop("transform_matrix")
            frame.update(transform_matrix_start=pose, transform_matrix_end=pose)
    assert_usual(scene, scene.save(camera_angle_x=1))


def test_an_empty_file_of_test_views(scene):
    scene.save("transforms_test.json", frames=[])
    assert_usual(scene, scene.save("transforms_train.json"))


def test_views_in_both_files_are_named(scene):
    scene.save("transforms_test.json", frames=scene.transforms["frames"][:2])
    with pytest.warns(UserWarning, match="2 test views are training views too"):
        load_scene(scene.save("transforms_train.json"))


def test_one_picture_is_no_scene(scene):
    with pytest.raises(FileError, match="it is one picture"):
        load_scene(scene.path / "images/r_0.png")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"test_views": 0}, "held out"), ({"downscale": 2}, "downscale 1, not 2")],
)
def test_a_run_does_not_resume_on_other_views(scene, tmp_path, options, cause):
    Trainer(load_scene(scene.save()), 0, config=CONFIG, device="cpu").save(tmp_path / "a.pt")
    with pytest.raises(ValueError, match=cause):
        Trainer(load_scene(scene.path, **options), resume=tmp_path / "a.pt", device="cpu")


def test_all_pictures_can_be_trained_on(scene):
    loaded = load_scene(scene.save(), test_views=0)
    assert loaded.test is None
    assert_views(loaded.train, scene, THE_REST + EVERY_EIGHTH)
    loaded = load_scene(scene.save(train_filenames=[f"images/r_{i}.png" for i in range(24)]))
    assert loaded.test is None
    assert_views(loaded.train, scene, list(range(24)))


def write_colmap(folder, scene, binary, turn=np.eye(3), scale=1):  # noqa: B008
    """View i shows the points i and i + 1. `turn` and `scale` change the model's coordinates."""
    from scipy.spatial.transform import Rotation

    f, points = scene.views.cameras.focals[0, 0].item(), scale * POINTS @ turn.T
    files = {
        "cameras": [("IiQQ4d", 7, 1 if binary else "PINHOLE", 16, 16, f, f, 8, 8)],
        "points3D": [("Q3d3BdQ", 3 * i, *x, 0, 0, 0, 0.5, 0) for i, x in enumerate(points)][::-1],
        "images": [],
    }
    for i, pose in enumerate(scene.views.cameras.poses.double().numpy()):
        rotation = (turn @ pose[:, :3] * [1, -1, -1]).T
        x, y, z, w = Rotation.from_matrix(rotation).as_quat()
        head, name = (i, w, x, y, z, *(-scale * rotation @ turn @ pose[:, 3]), 7), f"r_{i:02}.png"
        features = (0.5, 0.5, 3 * i, 1.5, 1.5, -1, 2.5, 2.5, 3 * i + 3)
        tail = (name.encode(), 3) if binary else (f"{name}\r\n",)
        files["images"].insert(0, ("I7dI9sQ" + "ddq" * 3, *head, *tail, *features))
    folder.mkdir(parents=True)
    for stem, rows in files.items():
        if binary:
            records = [struct.pack(f"<{kinds}", *values) for kinds, *values in rows]
            (folder / f"{stem}.bin").write_bytes(struct.pack("<Q", len(rows)) + b"".join(records))
        else:
            lines = [" ".join(map(str, values)) for _, *values in rows]
            (folder / f"{stem}.txt").write_text("\n".join(["# A comment", *lines]), "utf-8-sig")
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["file_path"] = f"images/r_{i:02}.png"
        (scene.path / f"images/r_{i}.png").rename(scene.path / frame["file_path"])


def assert_points(views):
    """Those that two training views show."""
    kept = [i for i in range(1, 24) if i in THE_REST and i - 1 in THE_REST]
    np.testing.assert_allclose(views.points, POINTS[kept], atol=1e-5)
    np.testing.assert_allclose(views.points[views.seen_points[1]], POINTS[[2, 3]], atol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("place", ["sparse/0", "colmap/sparse/0", "sparse", "."])
def test_colmap(scene, binary, place):
    write_colmap(scene.path / "model", scene, binary)
    shutil.copytree(scene.path / "model", scene.path / place, dirs_exist_ok=True)
    assert_points(assert_usual(scene).train)
    assert_usual(scene, scene.path / place)


def test_colmap_names_the_photographs_that_it_lacks(scene):
    write_colmap(scene.path / "sparse/0", scene, True)
    Image.new("RGB", (16, 16)).save(scene.path / "images/blurred.jpg")
    with pytest.warns(UserWarning, match="1 of 25 photographs could not be posed.*blurred.jpg"):
        assert_usual(scene)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("stem", ["cameras", "images", "points3D"])
def test_a_damaged_colmap_file_is_named(scene, binary, stem):
    write_colmap(scene.path / "sparse/0", scene, binary)
    (path,) = scene.path.glob(f"sparse/0/{stem}.*")
    path.write_bytes(path.read_bytes()[:-5] if binary else path.read_bytes() + b"\n1 2")
    with pytest.raises(FileError, match=rf"{stem}\.(bin: it is cut short|txt: line \d+)"):
        load_scene(scene.path)


def test_transforms_take_the_points_of_their_colmap_model(scene):
    write_colmap(scene.path / "colmap/sparse/0", scene, True, np.eye(3)[[1, 2, 0]], 3)
    assert_points(assert_usual(scene, scene.save()).train)
    for frame in scene.transforms["frames"][::2]:
        frame["transform_matrix"][0][3] += 1
    assert load_scene(scene.save()).train.points is None


def test_shrunk_pictures_in_a_subfolder(scene):
    (scene.path / "data").mkdir()
    (scene.path / "images").rename(scene.path / "data/images_2")
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["file_path"] = f"data/images/r_{i}.png"
    assert_views(load_scene(scene.save(), 2).train, scene, THE_REST)


def test_the_cameras_of_a_rig_may_repeat_names(scene):
    write_colmap(scene.path / "sparse/0", scene, False)
    listing = scene.path / "sparse/0/images.txt"
    for i, frame in enumerate(scene.transforms["frames"]):
        old, new = f"r_{i:02}.png", f"cam{i % 2}/{i // 2}.png"
        listing.write_bytes(listing.read_bytes().replace(old.encode(), new.encode()))
        frame["file_path"] = f"images/{new}"
        (scene.path / frame["file_path"]).parent.mkdir(exist_ok=True)
        (scene.path / "images" / old).rename(scene.path / frame["file_path"])
    assert_points(load_scene(scene.save()).train)


def test_points_of_a_ply_file(scene):
    head = ["ply", "format ascii 1.0", "element vertex 24"]
    head += [*(f"property float {axis}" for axis in "xyz"), "end_header"]
    np.savetxt(scene.path / "a.ply", POINTS, header="\n".join(head), comments="")
    points = load_scene(scene.save(ply_file_path="a.ply")).train.points
    np.testing.assert_allclose(points, POINTS, atol=1e-6)
    (scene.path / "a.ply").write_text("ply")
    with pytest.warns(UserWarning, match=r"a\.ply: .*without its points"):
        assert load_scene(scene.path).train.points is None


@pytest.mark.parametrize(
    ("name", "stored", "keys"),
    [
        ("depth.png", np.uint16(2500), {}),
        ("depth.png", np.uint16(250), {"integer_depth_scale": 0.01}),
        ("depth.npy", np.float32(2.5), {}),
    ],
)
def test_depths_become_distances_along_the_rays(scene, name, stored, keys):
    values = np.full((32, 32), stored)
    values[:2] = 0
    if name.endswith("npy"):
        np.save(scene.path / name, values)
    else:
        Image.fromarray(values).save(scene.path / name)
    views = load_scene(scene.save(depth_file_path=name, **keys)).train
    along_axis = views.depths[3] * (
        views.cameras.view_rays(3)[..., 3:] @ -views.cameras.poses[3, :, 2]
    )
    torch.testing.assert_close(along_axis[1:], torch.full((15, 16), 2.5))
    assert not along_axis[0].any()


@pytest.mark.parametrize(
    ("usual", "nothing", "n_rows"),
    [(np.uint16(2500), 65535, 12), (np.float32(2.5), 1e10, 12), (np.float32(2.5), 1e4, 3)],
)
def test_a_renderers_mark_for_no_surface_is_unknown(scene, usual, nothing, n_rows):
    values = np.full((16, 16), usual)
    values[:n_rows] = nothing
    np.save(scene.path / "depth.npy", values)
    depths = load_scene(scene.save(depth_file_path="depth.npy")).train.depths[3]
    assert not depths[:n_rows].any() and depths[n_rows:].all()


@pytest.mark.parametrize(("mode", "size"), [("RGB", (16, 16)), ("L", (16, 4))])
def test_a_scene_is_read_without_depths_that_cannot_be_used(scene, mode, size):
    Image.new(mode, size, 9).save(scene.path / "depth.png")
    with pytest.warns(UserWarning, match=r"21 depth pictures cannot be used.*depth\.png"):
        assert load_scene(scene.save(depth_file_path="depth.png")).train.depths is None


def test_a_matrix_that_cannot_be_used_gives_way_to_a_focal_length(scene):
    normalised = [[1.2, 0, 0.5], [0, 1.2, 0.5], [0, 0, 1]]
    with pytest.warns(UserWarning, match="not used: K"):
        assert_usual(scene, scene.save(K=normalised))
    with pytest.raises(FileError, match='"K" must be'):
        load_scene(scene.save(K=normalised, camera_angle_x=None))


def test_a_picture_that_was_taken_out_stays_out(scene):
    shutil.copytree(scene.path / "images", scene.path / "images_2")
    (scene.path / "images/r_1.png").unlink()
    with pytest.warns(UserWarning, match="1 of 24 frames have no picture"):
        load_scene(scene.save(), 2)


def test_a_damaged_colour_profile_is_passed_over(scene):
    with Image.open(path := scene.path / "images/r_1.png") as image:
        image.copy().save(path, icc_profile=b"no profile")
    with pytest.warns(UserWarning, match="colour profile is damaged"):
        assert_usual(scene, scene.save())


def test_depths_from_a_tripod_are_used(scene):
    for frame in scene.transforms["frames"]:
        for row, value in zip(frame["transform_matrix"], (0.03, 0.01, 1.1), strict=False):
            row[3] = value
    np.save(scene.path / "depth.npy", np.full((16, 16), 2.5))
    assert load_scene(scene.save(depth_file_path="depth.npy")).train.depths[0].all()


def test_depths_in_another_unit_are_not_used(scene):
    np.save(scene.path / "depth.npy", np.full((16, 16), 2500.0))
    with pytest.warns(UserWarning, match="not used.*depth_unit_scale_factor"):
        assert load_scene(scene.save(depth_file_path="depth.npy")).train.depths is None
