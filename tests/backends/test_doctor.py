import json
import os

import pytest
import torch
from processes import on_sycl

from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn._cli.doctor.runner import run_child

# Python runs this at start-up in each of the doctor's children. It breaks the backward pass after
# the kernels have loaded, as a driver might.
SABOTAGE = """
import sys
if "check" in sys.orig_argv:
    import os, time
    from tiny_dpcpp_nn._backends.executor import NativeExecutor
    backward = NativeExecutor.backward
    def broken(*args):
        dx, dparams, ddy = backward(*args)
        {statement}
        return dx, dparams, ddy
    NativeExecutor.backward = broken
"""


def doctor(capsys, *arguments):
    status = main(["doctor", "--json", *arguments])
    report = json.loads(capsys.readouterr().out)
    assert status == (0 if report["ok"] else 1)
    return report


def sabotage(statement, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(statement=statement))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def checks(report):
    return [check for device in report["devices"] for check in device.get("checks", [])]


def test_the_report_lists_every_back_end(capsys):
    assert main(["doctor", "--check", "frequency"]) == 0
    text = capsys.readouterr().out
    assert torch.__version__ in text
    assert "ok    frequency" in text
    assert all(f"{name} back end on device" in text for name in ("sycl", "cuda", "cpu"))


@pytest.mark.full
def test_every_check_passes(backend, capsys):
    assert doctor(capsys, "--backend", backend.name)["ok"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no NVIDIA GPU")
def test_a_back_end_that_was_asked_for_must_run(capsys):
    report = doctor(capsys, "--backend", "cuda")
    assert not report["ok"]
    assert "CUDA" in report["devices"][0]["unavailable"]


@on_sycl
@pytest.mark.parametrize(
    ("statement", "status", "detail"),
    [
        ("dx = dx * 2", "wrong", "the gradient of x has relative error"),
        ("os.kill(os.getpid(), 9)", "crash", "signal 9"),
        ("raise RuntimeError('device lost')", "error", "device lost"),
    ],
)
def test_a_failure_names_the_kernel_and_the_configuration(
    backend, capsys, tmp_path, monkeypatch, statement, status, detail
):
    sabotage(statement, tmp_path, monkeypatch)
    report = doctor(capsys, "--backend", "sycl", "--check", "frequency")
    check = checks(report)[0]
    assert (report["ok"], check["status"], check["kernels"]) == (False, status, ["FormulaBackward"])
    assert check["step"].startswith("backward")
    assert check["configuration"]["encoding"]["otype"] == "Frequency"
    assert detail in check["detail"]


def test_a_hang_is_cut_short(tmp_path, monkeypatch):
    """The child hangs at once and in silence, so the time that it needs to start plays no part."""
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(3600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    outcome = run_child(["check", "cpu", "cpu", "frequency"], timeout=0.5)
    assert outcome.failure == ("hang", "no result after 0.5 s")
