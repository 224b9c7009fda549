"""What differs on Windows. `make test-windows` runs these under wine, on the installed wheel."""

import ctypes
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from dry_run import open_dry_run, passes
from PIL import Image

import tiny_dpcpp_nn as tnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends import first_use, launchers, sycl
from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn._cli.doctor.runner import run_child

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="runs in `make test-windows`")

AWKWARD = "Zoë's 場面 folder"


def command(*arguments, **environment):
    return subprocess.run(
        ["tiny-dpcpp-nn", *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        encoding="cp1252",
    )


def test_threads_come_from_torchs_pool():
    module = randomize(tnn.NetworkWithInputEncoding(3, 4, grid(), mlp(64, 2, "Tanh")))
    assert module.backend == "cpu"
    assert "thread" not in _backends.select("cpu", module.device).native.description()
    assert not ctypes.windll.kernel32.GetModuleHandleW("libgomp-1.dll")
    usual = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        assert_matches_reference(module, draw_inputs(module, 9001), order=2)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.skipif(not hasattr(_native, "cuda_dry_run"), reason="a wheel has no dry runs")
def test_nvrtc_compiles_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("TINY_DPCPP_NN_CACHE_DIR", raising=False)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / AWKWARD))
    spec = tnn.NetworkWithInputEncoding(3, 4, grid(), mlp(16, 1), device="meta")._spec
    reports = []
    list(passes(open_dry_run(86, reports.append), spec, torch.float16, 99))
    assert reports
    assert all(report.cubin.startswith(b"\x7fELF") for report in reports)
    folder = tmp_path / AWKWARD / "tiny_dpcpp_nn" / "kernels"
    assert first_use.cache_folder() == folder
    assert len(list(folder.iterdir())) >= len({report.type for report in reports})


def test_a_cache_entry_is_replaced_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path / AWKWARD))
    for value in ("old\r\n\x1a", "new\n"):
        _native.write_cache("key", value)
        assert _native.read_cache("key") == value
    assert len(list((tmp_path / AWKWARD / "kernels").iterdir())) == 1


def test_a_cache_that_everyone_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path))
    folder, rules, security = first_use.cache_folder(), ctypes.c_void_p(), ctypes.windll.advapi32
    assert security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        "D:(A;;FA;;;WD)", 1, ctypes.byref(rules), None
    )
    assert security.SetFileSecurityW(str(folder), 4, rules)
    assert first_use.cache_folder() is None


def test_a_wheel_without_a_launcher_says_what_is_missing(monkeypatch):
    if launchers.installed():
        pytest.skip("this wheel has launchers")
    assert (launchers.FOLDER / "Adam.spv").exists()
    monkeypatch.setattr(torch.version, "xpu", "20260000")
    with pytest.raises(_native.Unavailable, match=r"no launcher-\*\.dll in .* workflow.* MSVC"):
        sycl.open_sycl(torch.device("xpu", 0))


def test_a_missing_driver_is_named():
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no NVIDIA GPU")
    with pytest.raises(_native.Unavailable, match=r"nvcuda\.dll: .* Install NVIDIA's driver"):
        _native.cuda_backend(0, "")


def test_doctor(capsys):
    assert main(["doctor", "--json", "--backend", "cpu", "--check", "grid-mlp-64x2"]) == 0
    assert json.loads(capsys.readouterr().out)["versions"]["system"].startswith("Windows")


def test_doctor_knows_a_crash(tmp_path, monkeypatch):
    crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint(0xC0000005))"
    (tmp_path / "sitecustomize.py").write_text(crash)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run_child(["survey", "cpu"], 600).failure == ("crash", "exception 0xc0000005")


def test_fit_image_takes_any_path_on_a_console_that_is_not_utf_8(tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    Image.linear_gradient("L").resize((32, 32)).save(folder / "写真.png")
    flags = ["--steps", 20, "--batch-size", 512, "--output", folder]
    run = command("fit-image", folder / "写真.png", *flags, PYTHONIOENCODING="cp1252")
    assert run.returncode == 0, run.stderr
    assert "back end cpu" in run.stdout
    assert "Zoë's" in run.stdout
    assert (folder / "result.png").exists()


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"])
def test_an_interrupt_saves_the_run(tmp_path, monkeypatch, capsys, name):
    usual_step = tnn.Trainer.training_step

    def interrupted_step(trainer, *batch):
        if trainer.n_steps == 2:
            signal.raise_signal(getattr(signal, name))
        return usual_step(trainer, *batch)

    monkeypatch.setattr(tnn.Trainer, "training_step", interrupted_step)
    assert main(["fit-image", "--batch-size", "512", "--output", str(tmp_path)]) == 130
    assert "Saved step 3" in "".join(capsys.readouterr())


def test_run_passes_on_the_arguments_and_the_exit_status():
    code = "import sys; sys.exit(7 if sys.argv[1:] == ['a b', 'ë\"'] else 1)"
    assert command("run", "python", "-c", code, "a b", 'ë"').returncode == 7


def test_spawned_workers_run_a_module():
    module = randomize(tnn.Encoding(3, grid())).requires_grad_(False)
    batches = [torch.rand(5, 3) for _ in range(2)]
    loader = torch.utils.data.DataLoader(batches, None, num_workers=1, collate_fn=module)
    assert all(torch.equal(y, module(x)) for x, y in zip(batches, loader, strict=True))
