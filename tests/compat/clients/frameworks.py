"""What NeRF programs and their frameworks ask of CUDA, beside torch's tensors.

tests/compat/test_run.py runs these tests under `tiny-dpcpp-nn run`.
"""

import contextlib
import ctypes
import ctypes.util
import importlib.util
import inspect
import os
import sys
import typing

import pytest
import torch

TARGET = os.environ["TINY_DPCPP_NN_REDIRECT"]
needs_no_nvdiffrast = pytest.mark.skipif(
    bool(importlib.util.find_spec("nvdiffrast")), reason="a real nvdiffrast is installed"
)


def test_lightning_tears_down():
    assert torch._C._cuda_clearCublasWorkspaces() is None


def test_accelerate_finds_an_accelerator():
    accelerator = torch.accelerator
    assert (accelerator.is_available(), accelerator.device_count()) == (True, 1)
    assert torch.ones(1).to(accelerator.current_accelerator()).is_cuda
    with accelerator.device_index(accelerator.current_device_index()):
        accelerator.synchronize()


def test_sdfstudio_finds_a_module_of_its_torch():
    import torch._six
    from torch._six import string_classes

    assert isinstance("name", string_classes) and torch._six.inf > 1e308
    assert importlib.util.find_spec("torch._six") and inspect.getsource(torch._six)


def test_nvml_describes_the_device():
    """As Neuralangelo binds its process to the cores that are near its GPU."""
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1)
    words = pynvml.nvmlDeviceGetCpuAffinity(handle, 16)
    cores = {i for i in range(1024) if words[i // 64] >> i % 64 & 1}
    assert cores == os.sched_getaffinity(0)
    assert pynvml.nvmlDeviceGetName(handle) == torch.cuda.get_device_name()
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    assert memory.free + memory.used == memory.total == torch.cuda.mem_get_info()[1]
    with pytest.raises(pynvml.NVMLError_NotSupported, match="nvmlDeviceGetTemperature needs"):
        pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
    with pytest.raises(pynvml.NVMLError, match="no device 9"):
        pynvml.nvmlDeviceGetHandleByIndex(9)
    pynvml.nvmlShutdown()


def test_a_transposed_index_leaves_a_result_that_can_be_viewed():
    """As Neuralangelo picks the rays of several pictures."""
    rays = torch.arange(30.0, device="cuda").view(2, 5, 3).requires_grad_()
    pictures, pixels = torch.arange(2).repeat(2, 1).t().cuda(), torch.tensor([[4, 0], [1, 1]])
    picked = rays[pictures, pixels.cuda()]
    assert picked.view(-1, 3)[:, 0].tolist() == [12, 0, 18, 18]
    assert torch.autograd.grad(picked.sum(), rays)[0][1, 1].tolist() == [2, 2, 2]
    assert rays[:, pictures, -1].shape == (2, 2, 2) and len(rays[rays > 27]) == 2


def test_the_runtime_takes_hints_and_nothing_else():
    runtime = ctypes.CDLL("libcudart.so.0")  # a version that no machine has
    runtime.cudaDeviceSetLimit.restype = ctypes.c_int
    assert runtime.cudaDeviceSetLimit(ctypes.c_int(5), ctypes.c_int(128)) == 0
    assert ctypes.cdll.LoadLibrary("libcudart.so.0").cudaProfilerStart() == 0
    with pytest.raises(RuntimeError, match="cudaMalloc needs CUDA itself"):
        runtime.cudaMalloc(None, 8)
    with pytest.raises(OSError, match="libcudart"):
        ctypes.CDLL("libcudart.so.0")
    assert ctypes.CDLL(ctypes.util.find_library("c")).abs(-3) == 3


def test_the_distortion_loss_is_supplied():
    """instant-nsr-pl's unbounded scenes use it."""
    from torch_efficient_distloss import eff_distloss, flatten_eff_distloss

    w = torch.rand(3, 5, device="cuda", requires_grad=True)
    m, interval = torch.rand(3, 5).cumsum(1).cuda(), torch.rand(3, 5).cuda()
    pairs = w[:, None] * w[..., None] * (m[:, None] - m[..., None]).abs()
    expected = (pairs.sum() + (w * w * interval).sum() / 3) / 3
    ray_id = torch.arange(15).cuda() // 5
    packed = flatten_eff_distloss(w.flatten(), m.flatten(), interval.flatten(), ray_id)
    (gradient,) = torch.autograd.grad(expected, w)
    for loss in (packed, eff_distloss(w, m, interval)):
        assert loss.item() == pytest.approx(expected.item(), 1e-5)
        torch.testing.assert_close(torch.autograd.grad(loss, w)[0].cpu(), gradient.cpu())


@needs_no_nvdiffrast
def test_an_absent_package_fails_at_its_first_use():
    import envlight
    import nvdiffrast.torch as dr
    from nvdiffrast.torch import rasterize
    from simple_knn._C import distCUDA2

    class Context(dr.RasterizeGLContext, torch.nn.Module):
        other: typing.Union[dr.RasterizeCudaContext, None]  # noqa: UP007

    assert rasterize is dr.rasterize
    assert not inspect.isfunction(inspect.unwrap(rasterize))
    for name, use in {
        "nvdiffrast.torch.RasterizeCudaContext": dr.RasterizeCudaContext,
        "nvdiffrast.torch.RasterizeGLContext": Context,
        "nvdiffrast.torch.rasterize": rasterize,
        "simple_knn._C.distCUDA2": distCUDA2,
        "envlight.EnvLight": envlight.EnvLight,
    }.items():
        with pytest.raises(ImportError, match=f"{name} is in a package for CUDA.* to {TARGET}"):
            use()


PROBES = [
    "try:\n import nvdiffrast.torch\nexcept ImportError:\n fell_back = True",
    "try:\n from nvdiffrast import torch\nexcept:\n fell_back = True",
    "try:\n import uses_nvdiffrast\nexcept Exception:\n fell_back = True",
    "def f():\n import nvdiffrast\ntry:\n f()\nexcept ModuleNotFoundError:\n fell_back = True",
    "def f():\n import nvdiffrast\ntry:\n f()\nexcept Exception:\n fell_back = True",
    "with contextlib.suppress(ImportError):\n fell_back = True\n import nvdiffrast\n del fell_back",
    "fell_back = importlib.util.find_spec('nvdiffrast') is None",
    "fell_back = 'nvdiffrast' not in sys.modules",
    "try:\n importlib.import_module('nvdiffrast')\nexcept ImportError:\n fell_back = True",
]


@needs_no_nvdiffrast
@pytest.mark.parametrize("probe", PROBES, ids=range(len(PROBES)))
def test_a_probe_takes_its_own_fallback(probe, tmp_path, monkeypatch):
    import nvdiffrast.torch  # noqa: F401

    (tmp_path / "uses_nvdiffrast.py").write_text("import nvdiffrast.torch")
    monkeypatch.syspath_prepend(tmp_path)
    names = {"contextlib": contextlib, "importlib": importlib, "sys": sys}
    exec(probe, names)
    assert names.get("fell_back")


def test_other_packages_are_still_missed():
    def load():
        import no_such_package  # noqa: F401

    def outright():
        load()

    with pytest.raises(ModuleNotFoundError, match="no_such_package"):
        outright()


# ---- Graphs


def test_a_capturable_optimizer_steps():
    params = torch.ones(2, device="cuda", requires_grad=True)
    params.sum().backward()
    torch.optim.Adam([params], 0.5, capturable=True).step()
    assert params.tolist() == pytest.approx([0.5, 0.5], 1e-4)  # Its corrections are float32.


@pytest.mark.skipif(TARGET == "xpu", reason="it has graphs")
def test_with_no_graphs_nothing_is_stale():
    graph, ran = torch.cuda.CUDAGraph(keep_graph=True), []
    options = {"pool": torch.cuda.graph_pool_handle(), "capture_error_mode": "thread_local"}
    with pytest.raises(RuntimeError, match="uses CUDA graphs"), torch.cuda.graph(graph, **options):
        ran.append(True)
    assert not ran
    for call in (graph.capture_begin, graph.replay, lambda: torch.cuda.graphs.graph(graph)):
        with pytest.raises(RuntimeError, match="uses CUDA graphs"):
            call()
    square = torch.cuda.make_graphed_callables(torch.square, (torch.ones(1).cuda(),), pool=None)
    assert [square(torch.tensor([x]).cuda()).item() for x in (2.0, 3.0)] == [4, 9]


@pytest.mark.skipif(TARGET == "cpu", reason="it has no graphs")
def test_a_graph_is_torchs_for_xpu(monkeypatch):
    calls = []
    for name in ("capture_begin", "capture_end", "replay"):
        monkeypatch.setattr(torch.xpu.XPUGraph, name, lambda _, *x, n=name: calls.append((n, *x)))
    monkeypatch.setattr(torch.xpu.XPUGraph, "__new__", lambda cls, **_: object.__new__(cls))
    graph, stream = torch.cuda.CUDAGraph(keep_graph=False), torch.cuda.Stream()
    options = {"pool": (0, 1), "stream": stream, "capture_error_mode": "relaxed"}
    with torch.cuda.graph(cuda_graph=graph, **options):
        assert torch.cuda.current_stream() == stream
    graph.replay()
    graph.capture_begin(capture_error_mode="thread_local")
    begin = "capture_begin"
    assert calls == [(begin, (0, 1)), ("capture_end",), ("replay",), (begin, None)]
    with pytest.raises(RuntimeError, match="capture_error_mode must be"):
        torch.cuda.graph(graph, capture_error_mode="lax")


def test_all_of_pynvml_can_be_imported():
    exec("from pynvml import *", names := {})
    with pytest.raises(names["NVMLError"]) as caught:
        names["nvmlDeviceGetUtilizationRates"](names["nvmlDeviceGetHandleByIndex"](0))
    assert caught.value.value == names["NVML_ERROR_NOT_SUPPORTED"]
