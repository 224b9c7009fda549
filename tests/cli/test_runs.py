"""Checkpoints, signals and several processes, for both training commands."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
import torch
from PIL import ExifTags, Image

from nerf.test_nerf import CONFIG
from support import assert_close
from tiny_dpcpp_nn import Trainer
from tiny_dpcpp_nn._cli.processes import deferred_interrupts
from tiny_dpcpp_nn._files.access import FileError
from tiny_dpcpp_nn._files.checkpoint import Checkpoint

STORED = Path(__file__).parents[1] / "stored" / "commands"
DECAYED_AVERAGE = {
    "otype": "EMA",
    "nested": {"otype": "ExponentialDecay", "decay_start": 25, "nested": {"learning_rate": 0.01}},
}


@pytest.fixture(autouse=True)
def _usual_hang_up():
    """Under nohup, the commands would go on through the SIGHUP that a test sends."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.fixture
def commands(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({**CONFIG, "optimizer": DECAYED_AVERAGE}))
    common = ["--config", config, "--batch-size", 512, "--deterministic", "--steps", 40]
    return {
        "fit-image": ["fit-image", STORED / "picture.png", *common],
        "nerf": ["nerf", "--downscale", 10, "--test-views", 1, "--frames", 0, *common],
    }


def saved(folder):
    return torch.load(folder / "checkpoint.pt", "cpu", weights_only=True)


def assert_same_state(first, second):
    for part in ("model", "average"):
        got, expected = (saved(folder)["trainer"][part] for folder in (first, second))
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


@contextlib.contextmanager
def started(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for_step(process, folder, step):
    while not (folder / "checkpoint.pt").exists() or saved(folder)["step"] < step:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def test_photograph_passes_30_db(backend, cli, tmp_path):
    if backend.is_emulated:
        pytest.skip("too slow on the SYCL CPU device")
    printed = cli("fit-image", "--steps", 150, "--output", tmp_path)
    assert f"back end {backend.name}," in printed
    assert float(re.search(r"PSNR (\S+) dB\. ", printed)[1]) > 30
    with Image.open(tmp_path / "result.png") as result:
        assert result.size == (1024, 512)


def test_killed_run_ends_like_an_unbroken_one(cli, commands, tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    endless = [*commands["nerf"], "--steps", 10**6, "--save-every", 0, "--output", killed]
    with started("-m", "tiny_dpcpp_nn", *endless) as process:
        wait_for_step(process, killed, 18)
        process.kill()
    last = ["--steps", saved(killed)["step"] + 20]
    cli("nerf", "--resume", "--frames", 0, *last, "--output", killed)
    cli(*commands["nerf"], *last, "--output", whole)
    assert_same_state(killed, whole)


@pytest.mark.parametrize(
    ("name", "number"),
    [("fit-image", signal.SIGINT), ("nerf", signal.SIGTERM), ("fit-image", signal.SIGHUP)],
)
def test_signal_saves_and_resume_goes_on(cli, commands, tmp_path, monkeypatch, name, number):
    cli(*commands[name], "--output", tmp_path / "whole")
    usual_step, usual_handler = Trainer.training_step, signal.getsignal(number)

    def interrupted_step(trainer, *batch):
        if trainer.n_steps == 20:
            signal.raise_signal(number)
        return usual_step(trainer, *batch)

    monkeypatch.setattr(Trainer, "training_step", interrupted_step)
    assert "Saved step 21" in cli(*commands[name], "--output", tmp_path / "cut", status=130)
    assert signal.getsignal(number) == usual_handler
    cli(*commands[name], "--output", tmp_path / "cut", "--resume")
    assert_same_state(tmp_path / "cut", tmp_path / "whole")


def test_a_picture_from_the_output_folder_can_be_fitted(cli, tmp_path):
    picture = shutil.copy(STORED / "picture.png", tmp_path / "result.png")
    assert "PSNR" in cli("fit-image", picture, "--steps", 1, "--output", tmp_path)
    assert (tmp_path / "pictures-1/result.png").read_bytes() == (
        STORED / "picture.png"
    ).read_bytes()


def test_second_run_in_a_folder_is_refused(cli, commands, tmp_path):
    command = [*commands["fit-image"], "--output", tmp_path]
    with started("-m", "tiny_dpcpp_nn", *command, "--steps", 10**7, "--save-every", 0) as first:
        wait_for_step(first, tmp_path, 1)
        for flags in ([], ["--resume"]):
            assert "another run is using this folder" in cli(*command, *flags, status=1)
        assert not (tmp_path / "previous.pt").exists()
        wait_for_step(first, tmp_path, saved(tmp_path)["step"] + 2)
        first.kill()
    (tmp_path / ".checkpoint.pt.x.partial").mkdir()
    cli(*command, "--resume", "--steps", saved(tmp_path)["step"] + 1)
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("connect", [os.openpty, os.pipe])
def test_closed_terminal_saves(commands, tmp_path, connect):
    ours, theirs = connect()
    if os.isatty(theirs):  # The progress bar needs room.
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
    flags = ["--steps", 10**7, "--save-every", 10**4, "--output", tmp_path]
    command = map(str, [sys.executable, "-m", "tiny_dpcpp_nn", *commands["fit-image"], *flags])
    with subprocess.Popen(list(command), stdout=theirs, stderr=theirs) as process:
        try:
            os.close(theirs)
            printed = b""
            while b"batch PSNR" not in printed:
                printed += os.read(ours, 4096)
                assert process.poll() is None, printed
            os.close(ours)
            while process.poll() is None:
                process.send_signal(signal.SIGHUP)
                time.sleep(0.002)
        finally:
            process.kill()
    assert saved(tmp_path)["step"] > 0


def test_hang_up_stays_ignored_under_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with deferred_interrupts() as interrupted:
        signal.raise_signal(signal.SIGHUP)
        assert not interrupted()


def test_damaged_checkpoint_is_refused_and_kept(cli, commands, tmp_path):
    command, path = [*commands["fit-image"], "--output", tmp_path], tmp_path / "checkpoint.pt"
    cli(*command, "--steps", 1)
    content = path.read_bytes()
    start = content.index(saved(tmp_path)["trainer"]["model"]["params"].numpy().tobytes())
    damaged = content[:start] + bytes(4096) + content[start + 4096 :]
    path.write_bytes(damaged)
    assert "checkpoint.pt: damaged" in cli(*command, "--resume", status=1)
    assert path.read_bytes() == damaged


def test_no_damaged_byte_changes_what_is_loaded(tmp_path):
    path, values = tmp_path / "a.pt", torch.rand(8)
    Checkpoint("nerf", "data", {}, 3, {"values": values}).save(path)
    content = path.read_bytes()
    for i in range(0, len(content), 3):
        path.write_bytes(content[:i] + bytes([content[i] ^ 0x11]) + content[i + 1 :])
        try:
            loaded = Checkpoint.load(path)
        except FileError as error:
            assert "damaged" in str(error)
        else:
            assert loaded.step == 3 and torch.equal(loaded.trainer["values"], values), i


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, *address]
    return started(*launch, "-m", "tiny_dpcpp_nn", *arguments, "--device", "cpu")


def test_two_processes_train_like_one(cli, commands, tmp_path):
    arguments = [*commands["fit-image"], "--steps", 10]
    with torchrun(*arguments, "--output", tmp_path / "two") as process:
        printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed
    assert printed.count("2 processes") == printed.count("The target and the result") == 1
    cli(*arguments, "--device", "cpu", "--output", tmp_path / "one")
    two, one = (saved(tmp_path / name)["trainer"]["model"]["params"] for name in ("two", "one"))
    assert_close(two, one, 1e-4)


def test_two_processes_stop_together_on_ctrl_c(commands, tmp_path):
    endless = [*commands["nerf"], "--steps", 10**6, "--save-every", 1, "--output", tmp_path]
    with torchrun(*endless) as process:
        wait_for_step(process, tmp_path, 18)
        process.send_signal(signal.SIGINT)
        printed = process.communicate(timeout=300)[0]
    assert f"Saved step {saved(tmp_path)['step']} " in printed


@pytest.mark.parametrize(
    ("name", "version", "psnr"), [("fit-image", 1, 34.0), ("nerf", 1, 20.1), ("nerf", 2, 20.5)]
)
def test_stored_checkpoints_resume(cli, tmp_path, name, version, psnr):
    shutil.copy(STORED / f"{name}-{version}.pt", tmp_path / "checkpoint.pt")
    assert (saved(tmp_path)["format_version"], saved(tmp_path)["step"]) == (version, 200)
    data = [STORED / "picture.png"] if name == "fit-image" else ["--frames", 0]
    printed = cli(name, *data, "--resume", "--steps", 205, "--output", tmp_path)
    assert float(re.search(r"^PSNR (\S+) dB", printed, re.M)[1]) == pytest.approx(psnr, abs=1)
    assert saved(tmp_path)["step"] == 205


def test_a_stored_run_goes_on_without_the_keys_that_its_adam_ignored(cli, tmp_path):
    stored = torch.load(STORED / "fit-image-1.pt", weights_only=True)
    optimizer = stored["settings"]["config"]["optimizer"]
    while "nested" in optimizer:
        optimizer = optimizer["nested"]
    optimizer["clipping_magnitude"] = 0.01
    torch.save(stored, tmp_path / "checkpoint.pt")
    for steps in (201, 202):
        cli("fit-image", STORED / "picture.png", "--resume", "--steps", steps, "--output", tmp_path)
        assert saved(tmp_path)["trainer"]["model"]["params"].abs().max() > 0.1


def test_a_checkpoint_whose_digest_has_no_lenses_resumes(cli, commands, scene, tmp_path):
    command = [*commands["nerf"], "--output", tmp_path, "--downscale", 1, scene.save()]
    cli(*command, "--steps", 1)
    kept = [i for i in range(len(scene.views.images)) if i % 8]
    digest = hashlib.sha256()
    for pose in scene.views.cameras.poses[kept]:
        axes = torch.nn.functional.normalize(pose[:, :3], dim=0)
        digest.update(torch.cat([axes, pose[:, 3:]], 1).numpy().tobytes())
    for i in kept:
        digest.update(scene.views.images[i].numpy().tobytes())
    stored = {**saved(tmp_path), "data": digest.hexdigest()}

    torch.save(stored, tmp_path / "checkpoint.pt")
    cli(*command, "--steps", 2, "--resume")
    assert saved(tmp_path)["step"] == 2

    torch.save(stored, tmp_path / "checkpoint.pt")
    scene.transforms["frames"][1]["transform_matrix"][0][3] += 0.5
    scene.save()
    assert "trained on other data" in cli(*command, "--steps", 2, "--resume", status=1)


def test_format_1_resumes_on_a_scene_that_is_now_read_otherwise(cli, commands, scene, tmp_path):
    """It ignored masks, and turned a picture as its EXIF tag said."""
    command = [*commands["nerf"], "--output", tmp_path, "--downscale", 1, scene.save()]
    cli(*command, "--steps", 1)  # With one lens and no mask, the fingerprint is that of format 1.
    stored = saved(tmp_path)
    del stored["extras"]
    torch.save({**stored, "format_version": 1}, tmp_path / "checkpoint.pt")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    turned = Image.fromarray(scene.views.images[1].flip(0, 1).numpy())
    turned.save(scene.path / "images" / "r_1.png", exif=exif)
    Image.new("L", (16, 16), 1).save(scene.path / "images" / "dynamic_mask_r_2.png")
    cli("render", tmp_path, "--scene", scene.path, "--frames", 1, "--output", tmp_path)
    assert "now reads otherwise" in cli(*command, "--steps", 2, "--resume")
    assert (saved(tmp_path)["step"], saved(tmp_path)["format_version"]) == (2, 3)


def test_format_1_stays_in_the_space_that_it_learned(cli, commands, scene, tmp_path):
    """The file's focal length won over a frame's angle, and set the size of the scene's box."""
    angle = scene.transforms.pop("camera_angle_x")
    command = [*commands["nerf"], "--output", tmp_path, "--downscale", 1, scene.save(fl_x=30)]
    cli(*command, "--steps", 0)
    stored = saved(tmp_path)
    del stored["extras"]
    radius = pytest.approx(1.1 * 3.2 * 8 / 30, rel=1e-3)  # of the cameras' distance and view
    torch.save({**stored, "format_version": 1}, tmp_path / "checkpoint.pt")
    for frame in scene.transforms["frames"]:
        frame["camera_angle_x"] = angle
    scene.save(fl_x=30)
    for _ in range(2):
        cli(*command, "--steps", 0, "--resume")
        assert saved(tmp_path)["extras"]["radius"] == radius


def test_a_stored_trainer_goes_on():
    stored = torch.load(STORED / "trainer-1.pt", weights_only=False)
    trainer = stored["trainer"]
    trainer.training_step(stored["x"], stored["target"])
    torch.testing.assert_close(trainer.inference(stored["x"]), stored["output_after_a_step"])


def test_resume_refuses_what_does_not_match(cli, commands, tmp_path):
    def refusal(*arguments):
        return cli(*arguments, "--resume", "--output", tmp_path, status=1)

    command, path = [*commands["fit-image"], "--steps", 1], tmp_path / "checkpoint.pt"
    assert "no checkpoint to resume" in refusal(*command)
    cli(*command, "--output", tmp_path)
    content = path.read_bytes()
    (tmp_path / "other.json").write_text('{"loss": {"otype": "L1"}}')
    assert "--seed 1337, not 2" in refusal(*command, "--seed", 2)
    assert "another config" in refusal(*command, "--config", tmp_path / "other.json")
    assert "other data" in refusal("fit-image")
    assert "of fit-image, not of nerf" in refusal("nerf")
    assert path.read_bytes() == content
    torch.save({**saved(tmp_path), "format_version": 99}, path)
    assert "version 99" in refusal(*command)
    path.write_bytes(content[:1000])
    assert "checkpoint.pt: damaged" in refusal(*command)


def test_new_run_keeps_the_earlier_checkpoint(cli, commands, tmp_path):
    for steps in (2, 0, 1):
        cli(*commands["fit-image"], "--steps", steps, "--output", tmp_path)
    assert torch.load(tmp_path / "previous.pt", weights_only=True)["step"] == 2


@pytest.mark.parametrize(("name", "result"), [("fit-image", "result.png"), ("nerf", "model.pt")])
def test_no_run_loses_what_another_learned(cli, commands, tmp_path, name, result):
    command, contents = [*commands[name], "--output", tmp_path], []
    for steps in (1, 2, 3, 4):
        cli(*command, "--steps", steps)
        if steps == 3:
            (tmp_path / "checkpoint.pt").write_bytes(b"damaged")
        contents += [(tmp_path / file).read_bytes() for file in ("checkpoint.pt", result)]
    stems = ("previous-1", "previous", "unreadable-1")
    names = [stem + end for stem in stems for end in (".pt", f"/{result}")]
    assert [(tmp_path / name).read_bytes() for name in names] == contents[:6]


def test_a_shared_model_is_neither_resumed_nor_replaced(cli, commands, tmp_path):
    command = [*commands["nerf"], "--steps", 1, "--output", tmp_path]
    cli(*command)
    content = (tmp_path / "model.pt").replace(tmp_path / "checkpoint.pt").read_bytes()
    assert "without its optimizer" in cli(*command, "--resume", status=1)
    cli(*command)
    assert (tmp_path / "previous.pt").read_bytes() == content


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_pictures_of_two_runs_are_never_mixed(cli, commands, tmp_path, flags):
    command = [*commands["nerf"], "--output", tmp_path]
    cli(*command, "--steps", 1, "--test-views", 2, "--frames", 1)
    (tmp_path / "test_plan.png").touch()
    cli(*command, "--steps", 2, *flags)
    assert {path.name for path in tmp_path.glob("t*")} == {"test_000.png", "test_plan.png"}
    assert len(list(tmp_path.glob("*/t*"))) == 3


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ({"network": {"n_neurons": "many"}}, [], "bad.json: .*n_neurons"),
        ({"n_neurons": 64}, [], "bad.json: .*none of the sections"),
        ({"optimizer": {"otype": "SGD", "learning_rate": 1e30}}, [], "diverged"),
        ({"loss": {}}, ["--device", "tpu"], "no device tpu.*cpu"),
        ({"loss": {}}, ["--output", STORED / "picture.png"], "picture.png/checkpoint.pt: "),
    ],
)
def test_mistakes_get_one_line(cli, commands, tmp_path, config, flags, cause):
    (tmp_path / "bad.json").write_text(json.dumps(config))
    arguments = ["--config", tmp_path / "bad.json", "--output", tmp_path, *flags]
    assert re.search(f"error: .*{cause}", cli(*commands["fit-image"], *arguments, status=1))
