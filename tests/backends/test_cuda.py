import ctypes
import dataclasses
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from dry_run import derivative_passes, open_dry_run, passes

import tiny_dpcpp_nn as tdnn
from support import assert_close, grid, mlp, randomize
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends.cuda import open_cuda
from tiny_dpcpp_nn.optim._step import adam_step

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
FORMULAS = {
    "otype": "Composite",
    "nested": [
        {"otype": name, "n_dims_to_encode": 3} for name in ("SphericalHarmonics", "OneBlob")
    ],
}


def compiled_kernels(architecture, spec, dtype=torch.float16):
    reports = []
    list(passes(open_dry_run(architecture, reports.append), spec, dtype, 1 << 18))
    assert reports
    for report in reports:
        assert report.cubin.startswith(b"\x7fELF")
        assert report.groups_per_core >= 1, f"{report.type} does not fit on a core"
    return reports


@pytest.mark.parametrize("architecture", [80, 86, 90])
def test_networks_compile_with_no_gpu(architecture, full):
    sample = {80: (16, torch.bfloat16), 86: (128, torch.float16), 90: (64, torch.float16)}
    sweep = itertools.product((16, 32, 64, 128, 256), (torch.float16, torch.bfloat16))
    for width, dtype in sweep if full else [sample[architecture]]:
        spec = tdnn.Network(35, 3, mlp(width, 2), device="meta")._spec
        reports = compiled_kernels(architecture, spec, dtype)
        (forward,) = [report for report in reports if "Forward<" in report.type]
        if width <= 64:
            assert forward.spill_bytes == 0
        assert any("Backward<" in report.type for report in reports)


def test_the_widest_network_keeps_to_its_registers():
    """With two hidden layers, a pass has no loop left, and the compiler sees all of the strips."""
    spec, reports = tdnn.Network(289, 257, mlp(256, 2), device="meta")._spec, []
    list(itertools.islice(passes(open_dry_run(90, reports.append), spec, torch.float16, 999), 2))
    assert [report.spill_bytes for report in reports if "mlp::Wide" in report.type] == [0, 0]


@pytest.mark.parametrize(("architecture", "width"), [(86, 128), (90, 16)])
def test_derivatives_compile_with_no_gpu(architecture, width):
    spec, reports = tdnn.Network(2, 1, mlp(width, 2, "Tanh"), device="meta")._spec.network, []
    derivative_passes(open_dry_run(architecture, reports.append), spec, torch.float16, 1 << 18)
    assert [r.groups_per_core >= 1 for r in reports if "derivatives::" in r.type] == [True, True]


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("n_inputs", "config"), [(3, grid()), (6, FORMULAS)])
def test_encodings_compile_with_no_gpu(architecture, n_inputs, config):
    reports = compiled_kernels(architecture, tdnn.Encoding(n_inputs, config, device="meta")._spec)
    assert [report.type for report in reports if report.spill_bytes] == []


def test_a_long_compile_is_announced(capfd):
    printed = []

    def take_long(report):
        for _ in range(6000):
            printed.append(capfd.readouterr().err)
            if any(printed):
                break
            time.sleep(0.1)

    spec = tdnn.Encoding(3, {"otype": "Frequency"}, device="meta")._spec
    next(passes(open_dry_run(90, take_long), spec, torch.float16, 1))
    assert "tiny_dpcpp_nn: still compiling FormulaForward for " in "".join(printed)


def test_cubins_are_cached_for_each_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TINY_DPCPP_NN_PORTABLE", "0")
    spec = tdnn.Encoding(3, {"otype": "Frequency"}, device="meta")._spec

    def entries():
        compiled_kernels(90, spec)
        return {(path.name, path.stat().st_ino) for path in (tmp_path / "kernels").iterdir()}

    first = entries()
    assert entries() == first
    monkeypatch.setenv("TINY_DPCPP_NN_PORTABLE", "1")
    assert len(entries()) == 2 * len(first)


def test_what_cannot_run_gives_the_reason_and_the_remedy(monkeypatch):
    with pytest.raises(_native.Unavailable, match=r"sm_60 .* is sm_52\. Set"):
        open_dry_run(52, print)
    with pytest.raises(_native.Unavailable, match=r"no-such-nvrtc.* pip install"):
        _native.cuda_dry_run("no-such-nvrtc.so", 90, print)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pytest.raises(_native.Unavailable, match=r"ROCm .* Set"):
        open_cuda(torch.device("cuda"))


@on_cuda
def test_a_thread_with_no_context_gets_none_left_behind(backend):
    arrays = [torch.ones(5, device=backend.device) for _ in range(4)]
    arrays.append(torch.zeros(5, dtype=torch.int32, device=backend.device))
    shared = arrays[4][:1].clone()
    options = adam_step.example(backend.device)[12:]
    opened = dataclasses.replace(_backends.select("cuda", backend.device), stream=lambda: 0)

    def step():
        adam_step.launch(opened, (*arrays, shared, 5, 0.1, 0.9, 0.99, 1e-8, 0, *options))
        context = ctypes.c_void_p()
        assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(step).result() is None
    assert arrays[4].tolist() == [1] * 5


@on_cuda
def test_a_kernel_can_be_first_used_during_a_capture(backend):
    module = randomize(tdnn.NetworkWithInputEncoding(3, 11, grid(n_levels=7), mlp(48, 3, "Tanh")))
    x = torch.zeros(100, 3, device=backend.device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module(x)
        (gradient,) = torch.autograd.grad(y, module.params, torch.ones_like(y))
    x.uniform_()
    graph.replay()
    expected = module(x)
    assert_close(y, expected, 0)
    assert_close(gradient, torch.autograd.grad(expected.sum(), module.params)[0], 1e-4)
