"""`ns-train fused-nerf`, and nerfstudio's other commands on its result, under `run`."""

import copy
import io
import json
import math

import msgspec
import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.eval_utils import eval_setup
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO as VIEWER_SCALE
from PIL import Image
from viser.transforms import SO3
from websockets.sync.client import connect

from compat.clients.nerfstudio_training import DEVICE, FOCAL, SIZE, run, scene  # noqa: F401
from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._compat.fused_nerf import METHOD
from tiny_dpcpp_nn._compat.fused_nerf.data import to_cameras

ANGLE = 2 * math.atan(SIZE / 2 / FOCAL)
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


@pytest.fixture
def set_up(tmp_path):
    """A trainer in this process, on the CPU."""

    def set_up(data, parser=None, vis="tensorboard"):
        config = copy.deepcopy(METHOD.config)
        config.data, config.output_dir, config.vis = data, tmp_path, vis
        config.machine.device_type, config.viewer.quit_on_train_completion = "cpu", True
        manager = config.pipeline.datamanager
        manager.data, manager.dataparser = data, parser or manager.dataparser
        manager.train_num_rays_per_batch = 64
        config.save_config()
        trainer = config.setup()
        trainer.setup()
        return trainer

    return set_up


@on_cpu
@pytest.mark.parametrize("parser", [None, InstantNGPDataParserConfig()], ids=["own", "instant-ngp"])
def test_the_views_are_the_parsers(set_up, scene, parser):  # noqa: F811
    trainer = set_up(scene, parser)
    views, theirs = trainer.steps.scene.train, trainer.pipeline.datamanager.train_dataset
    assert len(views.images) == len(theirs) == 11
    rays = theirs.cameras.generate_rays(7)
    expected = torch.cat([rays.origins, rays.directions], -1)
    cameras = trainer.steps.model.cameras
    torch.testing.assert_close(cameras.view_rays(7).float(), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(views.images[7][..., :3] / 255, theirs[7]["image"])


@on_cpu
def test_clear_pictures_get_the_parsers_colour(set_up, scene, tmp_path):  # noqa: F811
    frames = json.loads((scene / "transforms.json").read_text())["frames"]
    for frame in frames:
        colours = np.array(Image.open(scene / frame["file_path"]))
        alphas = np.uint8(255) * (colours != 25).any(2, keepdims=True)
        Image.fromarray(np.concatenate([colours, alphas], 2)).save(tmp_path / frame["file_path"])
        frame["file_path"] = frame["file_path"].removesuffix(".png")
    content = {"camera_angle_x": ANGLE, "frames": frames}
    for split in ("train", "val"):
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps(content))
    trainer = set_up(tmp_path, BlenderDataParserConfig(alpha_color="blue"))
    for step in range(150):
        trainer.train_iteration(step)
    camera, batch = trainer.pipeline.datamanager.next_eval_image(0)
    seen = trainer.pipeline.model.get_outputs_for_camera(camera)
    assert batch["image"][0, 0].tolist() == [0, 0, 1]
    assert trainer.pipeline.model.get_metrics_dict(seen, batch)["psnr"] > 18


@on_cpu
def test_a_diverged_model_replaces_no_checkpoint(set_up, scene):  # noqa: F811
    trainer = set_up(scene)
    trainer.save_checkpoint(0)
    next(trainer.steps.model.parameters()).data[0] = torch.nan
    with pytest.raises(ValueError, match="diverged by step 1"):
        trainer.save_checkpoint(1)
    assert [path.stem for path in trainer.checkpoint_dir.iterdir()] == ["step-000000000"]


@on_cpu
def test_the_viewer_shows_the_training(set_up, scene):  # noqa: F811
    trainer = set_up(scene, vis="viewer")
    viewer, views = trainer.viewer_state, trainer.pipeline.datamanager.train_dataset
    viewer.control_panel._max_res.value = SIZE
    pose = views.cameras.camera_to_worlds[0].double().numpy() * [1, -1, -1, VIEWER_SCALE]
    camera = {
        "type": "ViewerCameraMessage",
        "wxyz": SO3.from_matrix(pose[:, :3]).wxyz.tolist(),
        "position": pose[:, 3].tolist(),
        "look_at": [0.0, 0.0, 0.0],
        "up_direction": [0.0, 0.0, 1.0],
        "fov": ANGLE,
        "aspect": 1.0,
    }
    with connect(f"ws://127.0.0.1:{viewer.viser_server.get_port()}", max_size=None) as browser:
        browser.send(msgspec.msgpack.encode(camera))
        trainer.config.max_num_iterations = 200
        trainer.train()
        expected = trainer.pipeline.model.get_outputs_for_camera(views.cameras[:1])["rgb"].numpy()
        browser.send(msgspec.msgpack.encode(camera))
        errors = []
        while len(errors) < 2 or errors[-1] > 0.05:  # JPEG alone costs 0.03 at this size.
            for message in msgspec.msgpack.decode(browser.recv(timeout=60)):
                if "rgb_bytes" in message:
                    picture = Image.open(io.BytesIO(message["rgb_bytes"])).resize((SIZE, SIZE))
                    errors.append(np.abs(np.array(picture) / 255 - expected).mean())
        (renderer,) = viewer.render_statemachines.values()
    renderer.join()
    trainer.shutdown()
    assert errors[0] > 0.1  # The first picture came before the model was learned.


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
