"""The launcher's path for real GPUs, through the real runtime and loader, down to a mock driver.

`make test-wheel` builds the driver, and sets the two variables.
"""

import os

import pytest
from processes import run_python

LOADER = os.environ.get("TDNN_LEVEL_ZERO_LOADER")
DRIVER = os.environ.get("TDNN_LEVEL_ZERO_MOCK")

pytestmark = pytest.mark.skipif(not (LOADER and DRIVER), reason="runs in `make test-wheel`")

TRAIN = f"""
import ctypes
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.sycl import cpu_launcher

ctypes.CDLL({LOADER!r})
launcher = str(cpu_launcher().path)
torchs = _native.SyclQueue(launcher, cpu=False)
native = _native.SyclQueue(launcher, torchs.address).backend()
print(native.description())
spec = tdnn.Network(64, 64, support.mlp(64), device="meta")._spec
backend = _backends.Backend("sycl", torch.device("cpu"), None, native, lambda: torchs.address)
kernel = NativeExecutor(spec, torch.float16, torch.float16, backend)
x, params = torch.empty(99, 64), torch.empty(spec.n_params)
y, _ = kernel.forward(x, params, False)
kernel.backward(x, params, y, None, None, (True, True, False))
del kernel, backend, native
"""


def mock_gpu(monkeypatch, lanes, has_dpas):
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", DRIVER)
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "level_zero:*")
    monkeypatch.setenv("MOCK_LANES", str(lanes))
    monkeypatch.setenv("MOCK_DPAS", str(has_dpas))


@pytest.mark.parametrize(
    ("lanes", "has_dpas", "variant"), [(8, 1, "xmx8"), (16, 1, "xmx16"), (8, 0, "plain")]
)
def test_kernels_reach_the_driver_and_then_come_from_the_cache(
    monkeypatch, tmp_path, lanes, has_dpas, variant
):
    mock_gpu(monkeypatch, lanes, has_dpas)
    for code in ("SPIR-V", "native"):
        output = run_python(TRAIN, CACHE_DIR=tmp_path, SYCL_VARIANT="").stdout
        lines = output.splitlines()
        assert any(line.startswith("Mock GPU") and line.endswith(variant) for line in lines)
        modules = [line.split() for line in lines if line.startswith("module")]
        assert len(modules) >= 2
        assert {module[1] for module in modules} == {code}
        assert ("-ze-opt-large-register-file" in output) == bool(has_dpas)
        assert lines.count("indirect access") == len(modules)
        counts = [lines.count(x) for x in ("argument 0 by value", "argument 1 local", "launch")]
        assert counts[0] == counts[1] == counts[2] >= len(modules)
        assert "wait" not in lines[: len(lines) - lines[::-1].index("launch")]


@pytest.mark.parametrize(("has_dpas", "variant"), [(1, "plain"), (0, "")])
def test_plain_is_refused_without_sub_groups_of_8(monkeypatch, has_dpas, variant):
    mock_gpu(monkeypatch, 16, has_dpas)
    with pytest.raises(AssertionError, match=r"Unavailable: Mock GPU (cannot run|has neither XMX)"):
        run_python(TRAIN, SYCL_VARIANT=variant)
