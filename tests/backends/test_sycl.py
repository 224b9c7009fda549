import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from processes import on_sycl, run_python

import tiny_dpcpp_nn as tdnn
from support import assert_close, assert_matches_reference, draw_inputs, grid, mlp, randomize
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends import launchers, sycl
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._system import NAMES

XPU = torch.device("xpu", 0)


@pytest.fixture
def cpu_device(backend):
    if not backend.is_emulated:
        pytest.skip("needs the SYCL CPU device")


@pytest.fixture
def wheel_launchers(tmp_path, monkeypatch):
    """Empty files, so that any attempt to load one fails."""
    for name in ("launcher-2025.1-sycl8.so", "launcher-2026.0-sycl9.so"):
        (tmp_path / name).with_suffix(NAMES.launcher_suffix).touch()
    monkeypatch.setattr(launchers, "FOLDER", tmp_path)


@pytest.mark.parametrize(
    ("version", "abi"), [("20250101", 8), ("20250201", 8), ("20250302", 8), ("20260100", 9)]
)
def test_the_launcher_follows_torchs_runtime(wheel_launchers, version, abi):
    assert launchers.for_torch(version).abi == abi


@pytest.mark.parametrize(
    ("version", "shown"), [("20250004", "2025.0"), ("20270000", "2027.0"), ("next", "next")]
)
def test_another_runtime_gets_one_warning_with_both_versions(
    wheel_launchers, monkeypatch, version, shown
):
    monkeypatch.setattr(torch.version, "xpu", version)
    monkeypatch.setenv("TINY_DPCPP_NN_TEST_SETTING", version)  # a back end of its own
    with pytest.warns(RuntimeWarning) as caught:
        assert [_backends.select("auto", XPU) for _ in range(2)] == [None, None]
    (warning,) = caught
    assert re.search(f"runtime {shown}, .* 2025.1 .* 2026.0 .* Install", str(warning.message))


def test_a_build_without_kernels_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(launchers, "FOLDER", tmp_path)
    with pytest.raises(_native.Unavailable, match="built without its SYCL kernels"):
        sycl.open_sycl(torch.device("cpu"))


@on_sycl
def test_an_unknown_variant_is_refused(backend, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_SYCL_VARIANT", "xmx4")
    with pytest.raises(_native.Unavailable, match="xmx8, xmx16 or plain, got 'xmx4'"):
        sycl.open_sycl(backend.device)


@on_sycl
@pytest.mark.parametrize("variant", ["xmx8", "xmx16", "plain"])
def test_a_model_trains_on_each_variant(cpu_device, monkeypatch, variant):
    monkeypatch.setenv("TINY_DPCPP_NN_SYCL_VARIANT", variant)
    assert variant in _backends.select("sycl", torch.device("cpu")).native.description()
    module = randomize(tdnn.NetworkWithInputEncoding(3, 5, grid(), mlp(16)))
    assert module.backend == "sycl"
    assert_matches_reference(module, draw_inputs(module, 67))


class KeepsScratch(NativeExecutor):
    """torch's CPU allocator, unlike its xpu one, would reuse memory that queued work needs."""

    def new_workspace(self, n_bytes):
        self.kept = [*getattr(self, "kept", []), super().new_workspace(n_bytes)]
        return self.kept[-1]


def run_model(native, stream, wait, n_rows):
    """The results on `stream`, and those of the ordinary back end."""
    module = randomize(tdnn.NetworkWithInputEncoding(3, 5, grid(), mlp(16), dtype=torch.float16))
    x, dy = torch.rand(n_rows, 3, requires_grad=True), torch.randn(n_rows, 5).half()
    backend = _backends.Backend("sycl", x.device, None, native, stream)
    kernel = KeepsScratch(module._spec, torch.float16, torch.float16, backend)
    y, features = kernel.forward(x, module.params, True)
    dx, dparams, _ = kernel.backward(x, module.params, dy, None, features, (True, True, False))
    wait()
    expected = module(x)
    gradients = torch.autograd.grad(expected, (x, module.params), dy)
    return zip((y, dx, dparams), (expected, *gradients), strict=True)


@on_sycl
def test_the_xpu_glue_takes_a_queue_by_address(cpu_device, monkeypatch):
    queues = [sycl.open_cpu_queue() for _ in range(2)]
    launcher = sycl.cpu_launcher()
    _backends.select("sycl", torch.device("cpu"))
    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "xpu", "{}{:02}00".format(*launcher.release))
        patch.setattr(torch.xpu, "is_available", lambda: True)
        patch.setattr(
            torch.xpu, "current_stream", lambda _: SimpleNamespace(sycl_queue=queues[0].address)
        )
        native = sycl.open_sycl(XPU)
    del queues[0]  # the back end outlives the queue it was opened on, and follows the current one
    for got, expected in run_model(native, lambda: queues[0].address, queues[0].wait, 67):
        assert_close(got, expected, 1e-5)
    with pytest.raises(RuntimeError, match="the stream is null"):
        run_model(native, lambda: 0, None, 1)


@on_sycl
def test_split_launches_give_the_same_results(cpu_device):
    native = sycl.open_cpu_queue(max_launch_work=1).backend()
    for got, expected in run_model(native, lambda: 0, lambda: None, 20_011):
        assert_close(got, expected, 1e-5)


@on_sycl
def test_only_used_kernels_are_compiled_and_they_are_cached(backend, tmp_path):
    code = """
module = support.randomize(tdnn.Encoding(3, support.grid()))
support.assert_matches_reference(module, support.draw_inputs(module, 9), order=0)
"""
    settings = {"CACHE_DIR": tmp_path, "TRACE": 1, "CHECK": 0}
    loaded = re.findall("loading (.*)", run_python(code, **settings).stderr)
    assert loaded == ["GridForward<3,2>"]
    (entry,) = (tmp_path / "kernels").iterdir()
    whole, inode = entry.read_bytes(), entry.stat().st_ino
    run_python(code, **settings)
    assert entry.stat().st_ino == inode, "compiled again"
    entry.write_bytes(whole[: len(whole) // 2])
    run_python(code, **settings)
    assert entry.stat().st_size > len(whole) // 2


@on_sycl
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_broken_install_names_the_kernel(cpu_device, tmp_path, monkeypatch, fault):
    shutil.copytree(launchers.FOLDER, tmp_path / "sycl")
    monkeypatch.setattr(launchers, "FOLDER", tmp_path / "sycl")
    monkeypatch.setenv("TINY_DPCPP_NN_TEST_SETTING", str(tmp_path))
    module = tmp_path / "sycl" / "GridForward_3_2_.spv"
    if fault == "missing":
        module.unlink()
    else:
        module.write_bytes(module.read_bytes()[:-100])
    with pytest.raises(RuntimeError, match=f"GridForward<3,2> is {fault}"):
        tdnn.Encoding(3, grid())(torch.rand(1, 3))
