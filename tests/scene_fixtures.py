"""Fixtures that run the commands, and write small scenes for them."""

import json
import math

import pytest
import torch
from PIL import Image

from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn.nerf import _synthetic as synthetic


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        returned = main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert returned == status, printed
        return printed

    return run


class SceneFolder:
    """Small views of the built-in scene on disk. `transforms` describes them as Blender would."""

    def __init__(self, path, views):
        self.path, self.views = path, views
        (path / "images").mkdir(parents=True)
        frames = []
        for i, (pose, image) in enumerate(zip(views.cameras.poses, views.images, strict=True)):
            Image.fromarray(image.numpy()).save(path / "images" / f"r_{i}.png")
            matrix = [*pose.tolist(), [0, 0, 0, 1]]
            frames.append({"file_path": f"./images/r_{i}", "transform_matrix": matrix})
        angle = 2 * math.atan(views.cameras.sizes[0, 0] / 2 / views.cameras.focals[0, 0])
        self.transforms = {"camera_angle_x": angle, "frames": frames}

    def save(self, name="transforms.json", **changes):
        (self.path / name).write_text(json.dumps({**self.transforms, **changes}))
        return self.path


@pytest.fixture(scope="session")
def small_views():
    return synthetic.render_views(10, 24, torch.device("cpu"))[1]


@pytest.fixture(scope="session")
def write_scene_in():
    return SceneFolder


@pytest.fixture
def write_scene(tmp_path):
    return lambda views: SceneFolder(tmp_path / "scene", views)


@pytest.fixture
def scene(write_scene, small_views):
    return write_scene(small_views)
