import dataclasses

import pytest
import torch
from PIL import ExifTags, Image

from tiny_dpcpp_nn._cli.nerf.cameras import Cameras
from tiny_dpcpp_nn._cli.nerf.scene import Views, place_scene
from tiny_dpcpp_nn._cli.nerf.transforms import read_views
from tiny_dpcpp_nn._files.access import FileError

EVERY_EIGHTH = [0, 8, 16]
THE_REST = [i for i in range(24) if i % 8]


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


def test_rays_follow_opencv_distortion():
    k1, k2, k3, p1, p2 = distortion = [-0.15, 0.05, 0.01, 0.004, -0.003]
    fields = ([torch.eye(4)[:3].tolist()], [[8, 6]], [[7.0, 8.0]], [[4.5, 2.5]], [distortion])
    dx, dy, dz = Cameras(*map(torch.tensor, fields)).view_rays(0)[..., 3:].unbind(-1)
    x, y = dx / -dz, dy / dz
    r2 = x * x + y * y
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    u = 7 * (x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)) + 4.5
    v = 8 * (y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y) + 2.5
    torch.testing.assert_close(u, (torch.arange(8) + 0.5).expand(6, 8), atol=1e-4, rtol=0)
    torch.testing.assert_close(v.T, (torch.arange(6) + 0.5).expand(8, 6), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE' is not supported.*PINHOLE"),
        ({"is_fisheye": True}, "is_fisheye.* is not supported"),
        ({"camera_angle_x": None}, "no focal length"),
        ({"camera_angle_x": 40}, "radians"),
        ({"fl_x": "wide"}, "fl_x.*'wide'"),
        ({"w": 30, "h": 10}, "16 x 16.*30 x 10"),
        ({"file_path": "images/absent"}, "no picture .*absent"),
        ({"file_path": "C:\\data\\r_3.png"}, "Windows drive"),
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
    with pytest.raises(FileError, match="neither"):
        read_views(scene.path, 1, 8)
    with pytest.raises(FileError, match="one or more frames"):
        read_views(scene.save(frames=[]), 1, 8)
    with pytest.raises(FileError, match="no frame is left"):
        read_views(scene.save(frames=scene.transforms["frames"][:1]), 1, 8)


def test_placement_ignores_the_origin_and_the_unit(small_views):
    poses = small_views.cameras.poses.clone()
    poses[:, :, 3] = 50 * poses[:, :, 3] + torch.tensor([100, -30, 7])
    moved = Views(dataclasses.replace(small_views.cameras, poses=poses), small_views.images)
    first, second = (place_scene(views, views).train.cameras for views in (small_views, moved))
    torch.testing.assert_close(first.poses, second.poses, atol=1e-4, rtol=0)
    torch.testing.assert_close(first.up(), torch.tensor([0.0, 0, 1]), atol=0.01, rtol=0)


def test_background_decides_the_extent(small_views):
    def place(image):
        views = Views(small_views.cameras, [image])
        return place_scene(views, views)

    assert place(small_views.images[0]).bounded
    plain = place(torch.tensor([0, 0, 255, 255], dtype=torch.uint8).expand(8, 8, 4))
    assert plain.bounded and plain.background.tolist() == [0, 0, 1]
    busy = torch.randint(256, (8, 8, 4), dtype=torch.uint8)
    busy[..., 3] = 255
    assert not place(busy).bounded


def test_distortion_as_a_list(scene):
    listed, _ = read_views(scene.save(distortion_params=[0.3, 0.1, 0, 0, 0.01, 0]), 1, 1)
    named, _ = read_views(scene.save(k1=0.3, k2=0.1, p1=0.01), 1, 1)
    plain, _ = read_views(scene.save(), 1, 1)
    assert torch.equal(listed.cameras.distortions, named.cameras.distortions)
    assert listed.digest() == named.digest() != plain.digest()


def test_georeferenced_positions_keep_their_fractions(scene):
    near = place_scene(*read_views(scene.save(), 1, 1))
    for frame in scene.transforms["frames"]:
        frame["transform_matrix"][0][3] += 4_500_007
    far = place_scene(*read_views(scene.save(), 1, 1))
    torch.testing.assert_close(far.test.cameras.poses, near.test.cameras.poses, atol=1e-4, rtol=0)
