"""`tiny-dpcpp-nn run`, with its redirect of CUDA calls."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from support import run_python
from tiny_dpcpp_nn._cli import main

CLIENTS = [
    Path(__file__).with_name("clients") / f"{name}.py"
    for name in ("cuda_calls", "transfers", "frameworks")
]


@pytest.fixture
def redirect_of(monkeypatch):
    """Where `run` would send CUDA calls, on a machine that has the given devices."""

    def start(*flags, has=()):
        started = {}
        for kind in ("xpu", "cuda"):
            monkeypatch.setattr(getattr(torch, kind), "is_available", lambda kind=kind: kind in has)
        monkeypatch.setattr(
            os, "execvpe", lambda _, command, env: started.update(env, argv=command)
        )
        if main(["run", *flags, "program", "--device", "cuda"]):
            return "refused"
        assert started["argv"] == ["program", "--device", "cuda"]
        return started.get("TINY_DPCPP_NN_REDIRECT")

    return start


@pytest.mark.parametrize(
    ("flags", "has", "expected"),
    [
        ("", "", None),
        ("", "cuda", None),
        ("", "cuda xpu", None),
        ("", "xpu", "xpu"),
        ("--device xpu", "cuda xpu", "xpu"),
        ("--device CPU", "xpu", "cpu"),
    ],
)
def test_the_choice_is_made_and_said(redirect_of, capsys, flags, has, expected):
    assert redirect_of(*flags.split(), has=has.split()) == expected
    said = capsys.readouterr().err
    assert said.count(f"redirected to {expected}") == said.count("\n") == bool(expected)


@pytest.mark.parametrize(
    ("flags", "installed", "served"),
    [
        ("", "0.5.2", "0.5"),
        ("", "0.3.3", "0.3"),
        ("", "0.1.8", None),
        ("--nerfacc 0.3", "0.5.2", "0.3"),
        ("--nerfacc 0.5", "0.3.5", "0.5"),
    ],
)
def test_the_nerfacc_that_is_served_is_said(
    monkeypatch, capsys, tmp_path, flags, installed, served
):
    (tmp_path / "nerfacc").mkdir()
    (tmp_path / "nerfacc/__init__.py").write_text(f"__version__ = '{installed}'")
    monkeypatch.syspath_prepend(tmp_path)
    started = {}
    monkeypatch.setattr(os, "execvpe", lambda _, argv, env: started.update(env))
    assert main(["run", "--device", "cpu", *flags.split(), "program"]) == 0
    folders = started["PYTHONPATH"].split(os.pathsep)
    assert [x[-3:] for x in folders if "nerfacc-" in x] == ([served] if served else [])
    said = f"tinycudann and nerfacc {served} are served" if served else "and tinycudann is served"
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("before", ["", "--", "--device cpu", "--device cpu --"])
@pytest.mark.parametrize("command", ["program", "program -- x", "program -h --dev -- -x --"])
def test_arguments_are_passed_on_as_they_are(monkeypatch, before, command):
    started = []
    monkeypatch.setattr(os, "execvpe", lambda _, argv, env: started.extend(argv))
    assert main(["run", *before.split(), *command.split()]) == 0
    assert started == command.split()


def test_a_script_needs_its_interpreter(capsys):
    assert main(["run", "no-such-script.py"]) == 1
    assert "Put `python` before a script" in capsys.readouterr().err


def test_a_missing_device_is_refused(redirect_of, capsys):
    assert redirect_of("--device", "xpu") == "refused"
    assert "there is no device xpu" in capsys.readouterr().err


def test_an_inner_run_keeps_the_choice(redirect_of, monkeypatch, capsys):
    monkeypatch.setenv("TINY_DPCPP_NN_REDIRECT", "cpu")
    assert redirect_of(has=["xpu"]) == "cpu"
    assert not capsys.readouterr().err


def test_the_command_starts_a_program_without_importing_torch():
    start = "import os, sys; os.execvpe = lambda *_: print('torch' in sys.modules); "
    start += "from tiny_dpcpp_nn_command import main; main()"
    assert run_python("-c", start, "run", "--device", "cpu", "program").stdout == "False\n"


@pytest.mark.skipif(bool(find_spec("nvdiffrast")), reason="a real nvdiffrast is installed")
def test_a_stand_in_may_be_imported_before_torch(tmp_path):
    """Also by a package that `-m` loads. The program's own sitecustomize still runs."""
    (tmp_path / "program").mkdir()
    (tmp_path / "program/__init__.py").write_text("import nvdiffrast.torch as dr, pynvml")
    (tmp_path / "program/train.py").write_text("import sitecustomize as own; print(own.word)")
    (tmp_path / "sitecustomize.py").write_text("word = 'ran'")
    start = ["-c", "from tiny_dpcpp_nn_command import main; main()", "run", "--device", "cpu"]
    ran = run_python(*start, sys.executable, "-m", "program.train", path=[tmp_path])
    assert ran.stdout == "ran\n"


def test_cuda_calls_move():
    """To xpu where there is one, as under `make test-xpu`."""
    device = "xpu" if torch.xpu.is_available() else "cpu"
    run = [sys.executable, "-m", "tiny_dpcpp_nn", "run", "--device", device]
    program = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *CLIENTS]
    result = subprocess.run([*run, *program], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count(f"redirected to {device}") == 1
