import math
import re
from pathlib import Path

import pytest
import torch
from PIL import ExifTags, Image

from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn.nerf._readers import load_views, read_capture

EVERY_EIGHTH = [0, 8, 16]
THE_REST = [i for i in range(24) if i % 8]


def read_views(path, downscale=1, n_test_views=8):
    return load_views(read_capture(path, downscale), downscale, n_test_views)


def assert_views(got, scene, indices):
    assert torch.equal(torch.stack(got.images), torch.stack(scene.views.images)[indices])
    for i, index in enumerate(indices):
        torch.testing.assert_close(got.cameras.view_rays(i), scene.views.cameras.view_rays(index))


def test_blender_splits(scene):
    frames = scene.transforms["frames"]
    scene.save("transforms_test.json", frames=frames[20:])
    train, test = read_views(scene.save("transforms_train.json", frames=frames[:20]), 1, 2)
    assert_views(train, scene, list(range(20)))
    assert_views(test, scene, [20, 22])


@pytest.mark.parametrize("name", ["images/r_{}.png", ".\\images\\r_{}", "Images\\R_{}.PNG"])
def test_spellings_of_a_path(scene, name):
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["file_path"] = name.format(i)
    train, test = read_views(scene.save(), 1, 8)
    assert_views(train, scene, THE_REST)
    assert_views(test, scene, EVERY_EIGHTH)


def test_nerfstudio_keys_for_pictures_that_were_shrunk(scene):
    focal = 4 * scene.views.cameras.focals[0, 0].item()
    for frame in scene.transforms["frames"]:
        frame["fl_x"] = frame["fl_y"] = focal
    shared = {"camera_model": "OPENCV", "fl_x": 1, "w": 64, "h": 64, "cx": 32, "cy": 32, "k1": 0}
    path = scene.save(camera_angle_x=None, test_filenames=["images/r_5.png"], **shared)
    train, test = read_views(path / "transforms.json", 1, 8)
    assert_views(train, scene, [i for i in range(24) if i != 5])
    assert_views(test, scene, [5])


@pytest.mark.parametrize("size", [(8, 16), (16, 8)])
def test_exif_rotation_follows_the_calibration(scene, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (16, 8)).save(scene.path / "images" / "r_0.png", exif=exif)
    scene.transforms["frames"][0].update(w=size[0], h=size[1])
    assert read_views(scene.save(), 1, 1)[1].images[0].shape == (size[1], size[0], 4)


def test_downscale_keeps_the_field_of_view(scene):
    train, _ = read_views(scene.save(), 2, 1)
    assert train.images[0].shape == (8, 8, 4)
    fine = scene.views.cameras.view_rays(1).view(8, 2, 8, 2, 6).mean((1, 3))
    torch.testing.assert_close(train.cameras.view_rays(0), fine, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"camera_model": "FISHEYE624"}, "FISHEYE624' is not supported.*PINHOLE"),
        ({"orthographic": True}, "orthographic' is not supported"),
        ({"K": [[9, 0, 0], [0, 9, 0], [8, 8, 1]], "camera_angle_x": None}, "K.* in pixels"),
        ({"is_fisheye": "perhaps"}, "is_fisheye.* true or false"),
        ({"camera_angle_x": None}, "no focal length"),
        ({"camera_angle_x": 40}, "radians"),
        ({"fl_x": "wide"}, "fl_x.*'wide'"),
        ({"w": 30, "h": 10}, "16 x 16.*30 x 10"),
        ({"w": 30}, '16 x 16.*lacks "h"'),
        ({"mask_path": "absent.png"}, "no mask .*absent"),
        ({"file_path": 3}, "file_path.* is 3"),
        ({"transform_matrix": [[1, 2], [3]]}, "3 or 4 rows"),
        ({"transform_matrix": [[0] * 4] * 4}, "rotation"),
    ],
)
def test_bad_frames_are_named(scene, change, cause):
    angle = scene.transforms.pop("camera_angle_x")
    for i, frame in enumerate(scene.transforms["frames"]):
        frame.update({"camera_angle_x": angle, **(change if i == 3 else {})})
    with pytest.raises(FileError, match=rf"transforms.json: frames\[3\]: .*{cause}"):
        read_views(scene.save(), 1, 8)


def test_scenes_without_enough_frames(scene):
    (scene.path / "empty").mkdir()
    with pytest.raises(FileError, match="neither"):
        read_views(scene.path / "empty", 1, 8)
    with pytest.raises(FileError, match="one or more frames"):
        read_views(scene.save(frames=[]), 1, 8)
    with pytest.raises(FileError, match="no frame is left"):
        read_views(scene.save(frames=scene.transforms["frames"][:1]), 1, 8)


def test_distortion_as_a_list(scene):
    listed, _ = read_views(scene.save(distortion_params=[0.3, 0.1, 0, 0, 0.01, 0]), 1, 1)
    named, _ = read_views(scene.save(k1=0.3, k2=0.1, p1=0.01), 1, 1)
    plain, _ = read_views(scene.save(), 1, 1)
    assert torch.equal(listed.cameras.distortions, named.cameras.distortions)
    assert listed.digest() == named.digest() != plain.digest()


def test_georeferenced_positions_keep_their_fractions(scene):
    near = read_views(scene.save())[0]
    for frame in scene.transforms["frames"]:
        frame["transform_matrix"][0][3] += 4_500_007
    far = read_views(scene.save())[0]
    shifts = far.scene_cameras.poses - near.scene_cameras.poses
    shifts[:, 0, 3] -= 4_500_007
    assert shifts.abs().max() < 1e-4


def test_frames_with_no_picture_are_left_out(scene):
    for i in (0, 5):
        (scene.path / "images" / f"r_{i}.png").unlink()
    with pytest.warns(UserWarning, match="2 of 24 frames have no picture.*r_0.*r_5") as caught:
        train, test = read_views(scene.save())
    assert len(caught) == 1
    present = [i for i in range(24) if i not in (0, 5)]
    assert_views(test, scene, present[::8])
    assert_views(train, scene, [i for i in present if i not in present[::8]])
    (scene.path / "images").rename(scene.path / "elsewhere")
    with pytest.raises(FileError, match=r"none of its 24 frames has a picture.*images/r_0"):
        read_views(scene.path)


@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
@pytest.mark.parametrize("size", [{}, {"w": 16, "h": 16}])
def test_exif_leaves_the_stored_pixels_unturned(scene, orientation, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(scene.views.images[0].numpy()).save(scene.path / "images/r_0.png", exif=exif)
    assert_views(read_views(scene.save(**size))[1], scene, EVERY_EIGHTH)


@pytest.mark.parametrize("key", ["camera_angle_x", "camera_angle_y", "x_fov", "fl_x"])
def test_a_frames_focal_length_wins_however_it_is_given(scene, key):
    angle, focal = scene.transforms["camera_angle_x"], scene.views.cameras.focals[0, 0].item()
    for frame in scene.transforms["frames"]:
        frame[key] = {"x_fov": math.degrees(angle), "fl_x": focal}.get(key, angle)
    assert_views(read_views(scene.save(fl_x=99, fl_y=98))[1], scene, EVERY_EIGHTH)


def test_a_frames_lens_wins_however_it_is_given(scene):
    for frame in scene.transforms["frames"]:
        frame.update(camera_model="OPENCV", k1=0)
    path = scene.save(is_fisheye=True, distortion_params=[0.3, 0, 0, 0, 0, 0])
    assert_views(read_views(path)[1], scene, EVERY_EIGHTH)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"train_filenames": ["other/r_1.png"]}, '1 of the 1 in "train_filenames" match no frame'),
        ({"train_filenames": []}, '"train_filenames" selects nothing'),
        ({"val_filenames": ["images/r_1", "r_2"]}, '"val_filenames" match no frame: r_2$'),
        ({"rolling_shutter": [0, 1], "fl_xx": 3, "sharpness": 1}, "used: fl_xx, rolling_shutter$"),
        ({"is_fisheye": True, "p1": 0.1}, "not used: p1$"),
        ({"latlong": True, "w": 16, "fl_x": 20, "k1": 0.1}, "not used: fl_x, k1$"),
        ({"camera_model": "EQUIRECTANGULAR", "fl_x": 5}, "not used: fl_x$"),
        ({"fx": 30, "fl_x": 22}, "not used: .*fx$"),
        ({"fl_x": 30}, "not used: camera_angle_x$"),
        ({"x_fov": 400}, "not used: x_fov$"),
        ({"k1": 0.1, "k2": 0.2, "distortion_params": [0.3, 0.2, 0, 0, 0, 0]}, "not used: k1$"),
        ({"is_fisheye": True, "camera_model": "OPENCV"}, "not used: camera_model$"),
        ({"is_fisheye": False, "camera_model": "OPENCV_FISHEYE"}, "not used: is_fisheye$"),
    ],
)
def test_what_is_not_followed_is_named(scene, recwarn, change, warning):
    read_views(scene.save(**change))
    assert any(re.search(warning, str(each.message)) for each in recwarn)


def test_lists_that_lose_to_a_file_of_test_views_are_named(scene):
    scene.save("transforms_test.json")
    with pytest.warns(UserWarning, match="not used: train_filenames$"):
        read_capture(scene.save("transforms_train.json", train_filenames=["images/r_1"]))


@pytest.mark.filterwarnings("error")
def test_keys_that_agree_get_no_warning(scene):
    focal = scene.views.cameras.focals[0, 0].item()
    read_views(scene.save(fl_x=round(focal, 1), camera_model="OPENCV", is_fisheye=False, k4=0))


def test_paths_in_another_case_list_each_folder_once(scene, monkeypatch):
    for i, frame in enumerate(scene.transforms["frames"]):
        frame["file_path"] = f"IMAGES/R_{i}"
    listed, usual = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: listed.append(folder) or usual(folder))
    assert len(read_capture(scene.save()).train) == len(THE_REST)
    assert listed == [scene.path, scene.path / "images"]
