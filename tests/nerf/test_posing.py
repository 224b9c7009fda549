"""Photographs and videos with no poses, of a speckled room that is ray-traced here."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.nn.functional import grid_sample, normalize

from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._files import videos
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn._files.images import to_bytes
from tiny_dpcpp_nn.rays import Cameras

pytest.importorskip("pycolmap")
N, SIZE, FOCAL = 6, (256, 192), 240.0


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def shots():
    """The poses, and pictures of a corner of the room [-1, 1]^3, in which z is up."""
    turns, heights = torch.linspace(0.2, 1.4, N), 0.3 * (torch.arange(N) % 2)
    places = torch.stack([0.5 - turns.cos(), 0.5 - turns.sin(), heights], 1)
    back = normalize(places - torch.tensor([0.8, 0.8, -0.6]))
    right = normalize(torch.linalg.cross(torch.eye(3)[2:], back))
    poses = torch.stack([right, torch.linalg.cross(back, right), back, places], 2)
    sizes = torch.tensor([SIZE] * N)
    cameras = Cameras(poses, sizes, torch.full((N, 2), FOCAL), sizes / 2)
    speckles = torch.rand(1, 1, 64, 64, 64, generator=torch.Generator().manual_seed(0))
    pictures = []
    for i in range(N):
        origins, directions = cameras.view_rays(i).split(3, 2)
        distances = ((directions.sign() - origins) / directions).amin(2, keepdim=True)
        points = (origins + distances * directions)[None, None]
        grey = grid_sample(speckles, points, align_corners=True)[0, 0, 0]
        pictures.append(to_bytes(grey)[..., None].repeat(1, 1, 3).numpy())
    return poses, pictures


def assert_poses(views, expected):
    """But for a shift, a scale and a turn about the vertical, which is y."""
    got = views.cameras.poses[np.argsort(views.names)]
    relative = [x[0, :, :3].T @ x[:, :, :3] for x in (got, expected)]
    torch.testing.assert_close(*relative, atol=0.03, rtol=0)
    steps = [normalize((x[1:, :, 3] - x[0, :, 3]) @ x[0, :, :3]) for x in (got, expected)]
    torch.testing.assert_close(*steps, atol=0.05, rtol=0)
    torch.testing.assert_close(got[:, 1, :3], expected[:, 2, :3], atol=0.1, rtol=0)
    assert min(map(len, views.seen_points)) > 50


def test_photographs_are_posed_once(shots, tmp_path, monkeypatch):
    poses, pictures = shots
    (folder := tmp_path / "my phötos").mkdir()
    for i, picture in enumerate(pictures):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 3 if i == 2 else 1
        stored = Image.fromarray(np.rot90(picture, 2) if i == 2 else picture)
        stored.save(folder / f"view {i}.{'webp' if i == 1 else 'JPG'}", quality=95, exif=exif)
    Image.new("RGB", SIZE).save(folder / "lens cap.png")
    (folder / "._view 0.JPG").write_bytes(b"what macOS leaves")
    unposed = "1 of 7 photographs could not be posed, and are left out: lens cap.png$"
    with pytest.warns(UserWarning, match=unposed):
        first = nerf.load_scene(folder, test_views=0)
    assert_poses(first.train, poses)
    upright = first.train.images[first.train.names.index("view 2.JPG")][..., :3]
    assert (upright.int() - torch.from_numpy(pictures[2])).abs().max() < 16
    assert len(list(folder.iterdir())) == N + 2

    monkeypatch.setattr(subprocess, "run", None)
    with pytest.warns(UserWarning, match=unposed):
        again = nerf.load_scene(folder.rename(tmp_path / "moved"), test_views=0)
    assert again.fingerprint == first.fingerprint


def test_a_video_is_posed_from_its_sharp_frames(shots, tmp_path, monkeypatch):
    poses, pictures = shots
    monkeypatch.setattr("tiny_dpcpp_nn.nerf._readers.posing.FEWEST_FRAMES", N)
    with videos.video_writer(tmp_path / "a.MOV", 30) as add:
        for picture in pictures:
            add(np.asarray(Image.fromarray(picture).reduce(4).resize(SIZE)))
            add(picture)
    views = nerf.load_scene(tmp_path / "a.MOV", test_views=0).train
    assert sorted(views.names) == [f"frame_{2 * i + 1:06}.jpg" for i in range(N)]
    assert_poses(views, poses)


def test_a_videos_pixels_are_made_square(tmp_path):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "a.m2ts", "w") as video:
        stream = video.add_stream("h264", 25, width=48, height=32, pix_fmt="yuv420p")
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        for _ in range(3):
            video.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (48, 32)))))
        video.mux(stream.encode())
    assert {frame.size for _, frame in videos.sharp_frames(tmp_path / "a.m2ts", 1, 1, 1)} == {
        (64, 32)
    }


def test_what_cannot_be_posed_is_named(tmp_path, monkeypatch):
    (folder := tmp_path / "blank").mkdir()
    for i, cause in enumerate(["but it has 1", "but it has 2", "no poses fit its 3 pictures"]):
        Image.new("RGB", (64, 48)).save(folder / f"{i}.png")
        with pytest.raises(FileError, match=f"blank: .*{cause}"):
            nerf.load_scene(folder)
    (tmp_path / "cut.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    with pytest.raises(FileError, match=r"cut\.mp4: .*video"):
        nerf.load_scene(tmp_path / "cut.mp4")
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(FileError, match=r"pip install 'tiny-dpcpp-nn\[poses\]'"):
        nerf.load_scene(folder)
    assert not any(path.is_dir() for path in (tmp_path / "cache/poses").iterdir())
