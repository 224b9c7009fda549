"""`ns-train fused-nerf`, and nerfstudio's other commands on its result, under `run`."""

import json

import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from compat.clients.nerfstudio_training import DEVICE, SIZE, run, scene  # noqa: F401
from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._compat.fused_nerf.data import to_cameras

N_STEPS = {"cpu": 300, "xpu": 20}[DEVICE]
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="the stand-in takes too few steps to learn")


@pytest.fixture(scope="module")
def train(run, scene, tmp_path_factory):  # noqa: F811
    def train(n_steps, *more):
        output = tmp_path_factory.mktemp("run")
        flags = f"""
            --vis viewer+tensorboard --viewer.quit-on-train-completion True
            --max-num-iterations {n_steps} --steps-per-eval-batch 15 --steps-per-eval-image 150
            --pipeline.datamanager.train-num-rays-per-batch 128
        """
        run(
            "ns-train", "fused-nerf", "--data", scene, "--output-dir", output, *flags.split(), *more
        )
        (config,) = output.rglob("config.yml")
        return config

    return train


@pytest.fixture(scope="module")
def config(train):
    return train(N_STEPS)


@pytest.mark.parametrize("kind", ["PERSPECTIVE", "FISHEYE", "EQUIRECTANGULAR"])
def test_rays_are_nerfstudios(kind):
    pose = torch.tensor([[0.0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 0, 3]])
    distortion = torch.tensor([0.05, 0.01, -0.01, 0.002, 0, 0])
    camera = Cameras(pose, 20.0, 21.0, 15.0, 9.0, 32, 18, distortion, CameraType[kind])
    theirs = camera.generate_rays(0)
    expected = torch.cat([theirs.origins, theirs.directions], -1)
    torch.testing.assert_close(to_cameras(camera).view_rays(0), expected, atol=2e-4, rtol=0)


def test_eval(run, config, tmp_path):  # noqa: F811
    run("ns-eval", "--load-config", config, "--output-path", tmp_path / "eval.json")
    results = json.loads((tmp_path / "eval.json").read_text())["results"]
    print(f"fused-nerf on {DEVICE}: {results}")
    assert results["psnr"] > {"cpu": 20, "xpu": 10}[DEVICE] and 0 < results["ssim"] <= 1
    assert "lpips" in results


@on_cpu
def test_training_goes_on_from_a_checkpoint(train, config):
    more = train(1, "--load-dir", config.parent / "nerfstudio_models")
    assert [path.stem for path in more.parent.rglob("*.ckpt")] == [f"step-{N_STEPS:09}"]
    before, after = (nerf.load(path.with_name("model.pt")) for path in (config, more))
    pictures = [model.render(before.cameras).colours for model in (before, after)]
    assert 0 < (pictures[0] - pictures[1]).abs().mean() < 0.01


@on_cpu
def test_both_programs_render_a_camera_path_alike(run, cli, config, tmp_path):  # noqa: F811
    pose = nerf.load(config.with_name("model.pt")).turntable(1).poses[0]
    path = [{"camera_to_world": [*pose.flatten().tolist(), 0, 0, 0, 1], "fov": 50, "aspect": 1}]
    content = {"render_width": SIZE, "render_height": SIZE, "seconds": 1, "camera_path": path}
    (file := tmp_path / "path.json").write_text(json.dumps(content))
    flags = ["--output-format", "images", "--image-format", "png", "--output-path", tmp_path / "a"]
    run("ns-render", "camera-path", "--load-config", config, "--camera-path-filename", file, *flags)
    cli("render", config.with_name("model.pt"), "--cameras", file, "--output", tmp_path)
    theirs, ours = (
        np.array(Image.open(tmp_path / x), int) for x in ("a/00000.png", "colour_000.png")
    )
    assert ours.std() > 20 and np.abs(theirs - ours).max() <= 2


@on_cpu
def test_a_crop_hides_what_is_outside(config):
    pipeline = eval_setup(config)[1]
    camera, _ = pipeline.datamanager.next_eval_image(0)
    box = OrientedBox.from_params((0, 0, 0), (0.3, 0.2, 0.1), (0.4, 0.4, 9))
    seen, whole = (pipeline.model.get_outputs_for_camera(camera, x) for x in (box, None))
    rays, is_hit = camera.generate_rays(0), seen["accumulation"][..., 0] > 0.5
    assert 20 < is_hit.sum() < (whole["accumulation"] > 0.5).sum()
    box.S += 0.05
    assert box.within((rays.origins + rays.directions * seen["depth"])[is_hit]).all()


@on_cpu
def test_the_point_cloud_lies_on_the_ball(run, config, tmp_path):  # noqa: F811
    flags = ["--output-dir", tmp_path, "--num-points", 3000, "--num-rays-per-batch", 2000]
    run("ns-export", "pointcloud", "--load-config", config, *flags, "--save-world-frame", True)
    with (tmp_path / "point_cloud.ply").open("rb") as file:
        cloud = trimesh.exchange.ply.load_ply(file)
    radii = np.linalg.norm(cloud["vertices"], axis=1)
    assert np.median(np.abs(radii - 1)) < 0.15
    assert np.median((cloud["vertex_normals"] * cloud["vertices"]).sum(1) / radii) > 0.7
