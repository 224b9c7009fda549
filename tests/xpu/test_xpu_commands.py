"""The commands, which choose device xpu by themselves."""

import json
import os
import re

import pytest

from support import grid, mlp
from tiny_dpcpp_nn import nerf
from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn.rays import _pixels

# Narrow, since each kernel is compiled for seconds.
NETWORKS = {"encoding": grid(), "network": mlp(16, 1)}
NERF = {
    **NETWORKS,
    "dir_encoding": {"otype": "SphericalHarmonics", "degree": 2},
    "rgb_network": mlp(16, 1),
    "sampling": {"n_samples": 32, "occupancy_resolution": 16},
}


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert status == 0, printed
        err = printed.err
        if "TDNN_STAND_IN_XPU" in os.environ:  # which has no graphs
            err = err.replace("warning: training_step runs eagerly, since its capture failed", "")
        assert "warning" not in err
        return printed.out

    return run


@pytest.fixture
def train(command, tmp_path):
    def run(name, config, *flags):
        (tmp_path / "config.json").write_text(json.dumps(config))
        printed = command(name, "--config", tmp_path / "config.json", "--output", tmp_path, *flags)
        assert "xpu:0" in printed
        assert "back end sycl" in printed
        return float(re.findall(r"PSNR (\S+) dB", printed)[-1])

    return run


def test_doctor(command):
    report = json.loads(command("doctor", "--json", "--backend", "sycl", "--check", "adam"))
    (device,) = report["devices"]
    assert (device["device"], device["checks"]) == ("xpu:0", [{"name": "adam", "status": "ok"}])


def test_fit_image_trains_and_resumes(train):
    first = train("fit-image", NETWORKS, "--batch-size", 1024, "--steps", 2)
    assert train("fit-image", NETWORKS, "--batch-size", 1024, "--steps", 40, "--resume") > first + 1


def test_nerf(train):
    flags = ["--downscale", 8, "--batch-size", 2048, "--test-views", 1, "--frames", 1]
    first = train("nerf", NERF, *flags, "--steps", 2)
    assert train("nerf", NERF, *flags, "--steps", 40, "--resume") > first + 1


def test_a_capture_that_does_not_fit_the_card_trains_alike(monkeypatch):
    scene = nerf.load_scene(downscale=8)

    def losses():
        trainer = nerf.Trainer(scene, config=NERF, batch_size=2048, bounded=False)
        assert trainer.model.device.type == "xpu"
        return [trainer.step().item() for _ in range(6)]

    expected = losses()
    monkeypatch.setattr(_pixels, "_room_on", lambda _: 1000)
    with pytest.warns(RuntimeWarning, match="stay on the host"):
        assert losses() == pytest.approx(expected, rel=0.02)


def test_bench_takes_steps_with_no_float64(tmp_path, monkeypatch, full):
    if not full:  # Its workloads have kernels of their own, which take long to compile.
        monkeypatch.setenv("TINY_DPCPP_NN_BACKEND", "reference")
    flags = ["--device", "xpu", "--only", "image", "--rows", "256", "--libraries", "tiny_dpcpp_nn"]
    assert main(["bench", *flags, "--json", str(tmp_path / "times.json")]) == 0
    assert "image step" in json.loads((tmp_path / "times.json").read_text())["results"]
