"""nerfstudio's own commands, unmodified, under `run`. `make test-nerfstudio` runs this.

They keep their default device, cuda. It goes to xpu where there is one, else to the CPU.
"""

import json
import math
import os
import shutil
import subprocess
import sys

import pytest
import torch
import torchvision
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

DEVICE = "xpu" if torch.xpu.is_available() else "cpu"
N_STEPS = {"cpu": 60, "xpu": 25}[DEVICE]
N_VIEWS, SIZE, FOCAL = 12, 40, 50.0

# Sizes that a CPU trains in seconds.
SMALL = {
    "nerfacto": "--pipeline.model.log2-hashmap-size 15",
    "instant-ngp": "--pipeline.model.log2-hashmap-size 15 --pipeline.model.grid-resolution 16 "
    "--pipeline.model.grid-levels 2 --pipeline.model.render-step-size 0.03 "
    "--pipeline.target-num-samples 16384 --pipeline.max-num-samples-per-ray 64",
}


def view_of_a_ball(angle):
    """A camera on a circle, and its picture of a unit ball that is coloured by its normals."""
    back = torch.nn.functional.normalize(
        torch.tensor([math.cos(angle), math.sin(angle), 0.4]), dim=0
    )
    right = torch.tensor([-math.sin(angle), math.cos(angle), 0])
    pose = torch.eye(4)
    pose[:3] = torch.stack([right, torch.linalg.cross(back, right), back, 3 * back], 1)
    steps = (torch.arange(SIZE) + 0.5 - SIZE / 2) / FOCAL
    x, y = torch.meshgrid(steps, -steps, indexing="xy")
    rays = torch.stack([x, y, -torch.ones_like(x)], -1) @ pose[:3, :3].T
    rays = torch.nn.functional.normalize(rays, dim=-1)
    along = -rays @ pose[:3, 3:]
    normals = pose[:3, 3] + rays * (along - (along.square() - 8).sqrt())
    return pose, (127 + 127 * normals).nan_to_num(25).byte()


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("ball"), []
    for i in range(N_VIEWS):
        pose, picture = view_of_a_ball(2 * math.pi * i / N_VIEWS)
        Image.fromarray(picture.numpy()).save(folder / f"{i}.png")
        frames.append({"file_path": f"{i}.png", "transform_matrix": pose.tolist()})
    camera = {"fl_x": FOCAL, "fl_y": FOCAL, "cx": SIZE / 2, "cy": SIZE / 2, "w": SIZE, "h": SIZE}
    (folder / "transforms.json").write_text(json.dumps({**camera, "frames": frames}))
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Each model would download AlexNet, for a metric. It finds one of zeros in the cache."""
    home = tmp_path_factory.mktemp("torch")
    with torch.device("meta"):
        shapes = torchvision.models.alexnet().state_dict()
    file = home / "hub/checkpoints" / torchvision.models.AlexNet_Weights.DEFAULT.url.split("/")[-1]
    file.parent.mkdir(parents=True)
    torch.save({key: torch.zeros(()).expand(value.shape) for key, value in shapes.items()}, file)
    # nerfstudio's checkpoints hold numpy values, which torch.load refuses since 2.6.
    changes = {"TORCH_HOME": str(home), "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}

    def run(program, *arguments):
        flags = ["--device", "cpu"] if DEVICE == "cpu" else []
        command = [sys.executable, "-m", "tiny_dpcpp_nn", "run", *flags, shutil.which(program)]
        result = subprocess.run(
            [*command, *map(str, arguments)],
            env=os.environ | changes,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3000,
        )
        assert result.returncode == 0, result.stdout
        assert result.stdout.count(f"CUDA calls are redirected to {DEVICE}") == 1
        for fallback in ("slow reference", "Disabling", "slow implementation"):
            assert fallback not in result.stdout

    return run


@pytest.mark.parametrize("method", SMALL)
def test_the_loss_falls(method, run, scene, tmp_path):
    flags = f"""
        --vis tensorboard --max-num-iterations {N_STEPS} --logging.steps-per-log 1
        --pipeline.datamanager.train-num-rays-per-batch 256 {SMALL[method]}
        nerfstudio-data --eval-mode all
    """
    run("ns-train", method, "--data", scene, "--output-dir", tmp_path, *flags.split())
    (config,) = tmp_path.rglob("config.yml")
    assert "device_type: cuda" in config.read_text()
    losses = [e.value for e in EventAccumulator(str(config.parent)).Reload().Scalars("Train Loss")]
    print(f"{method} on {DEVICE}: loss {losses[0]:.4f} -> {losses[-1]:.4f}")
    assert max(losses[-3:]) < losses[0] / {"cpu": 4, "xpu": 2}[DEVICE]

    (file,) = tmp_path.rglob("*.ckpt")
    checkpoint = torch.load(file, weights_only=False)
    assert checkpoint["scalers"]["scale"] > 1
    ours = [value for key, value in checkpoint["pipeline"].items() if "tcnn_encoding" in key]
    assert {value.device.type for value in ours} == {DEVICE}

    if DEVICE == "cpu":
        run("ns-eval", "--load-config", config, "--output-path", tmp_path / "eval.json")
        psnr = json.loads((tmp_path / "eval.json").read_text())["results"]["psnr"]
        print(f"PSNR of the training views, from the checkpoint: {psnr:.1f} dB")
        # It is below the last loss's, since ns-eval drops each picture's appearance embedding.
        assert psnr > -10 * math.log10(losses[0])
