"""Fixtures for running one test body on every back end present."""

import os
from dataclasses import dataclass

import pytest
import torch

from tiny_dpcpp_nn import _backends
from tiny_dpcpp_nn._backends.operation import Operation

# The SYCL CPU device runs Arc A's layout, xmx8, unless another follows the name.
OTHER_LAYOUTS = ("sycl_xmx16", "sycl_plain")
NATIVE_BACKENDS = ("cpu", "cuda", "sycl", *OTHER_LAYOUTS)

# Each test makes models of its own, whose plans and kernels must be just those that it asks for.
os.environ.setdefault("TINY_DPCPP_NN_TUNE", "0")
os.environ.setdefault("TINY_DPCPP_NN_AHEAD", "0")

pytest_plugins = ["scene_fixtures"]
pytest.register_assert_rewrite("support")


@dataclass(frozen=True)
class BackendUnderTest:
    name: str
    device: torch.device

    @property
    def is_gpu_code(self):
        """Whether the GPU kernels run, which they also do on the SYCL CPU device."""
        return self.name in ("cuda", "sycl")

    @property
    def is_emulated(self):
        """Whether they run on the SYCL CPU device, where each takes seconds to compile."""
        return self.name == "sycl" and self.device.type == "cpu"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the slow sweeps in full")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs only with --full")
    config.addinivalue_line(
        "markers",
        "sampled(*ids): on the SYCL CPU device, which compiles each config for seconds, only the "
        "cases with these ids run without --full",
    )
    config.addinivalue_line("markers", "every_layout: runs on xmx16 and plain without --full too")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        has_other_layout = any(name in item.name for name in OTHER_LAYOUTS)
        return has_other_layout and not item.get_closest_marker("every_layout")

    if not config.getoption("--full"):
        items[:] = [item for item in items if not is_left_out(item)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("runs only with --full")


def _device_for(name):
    if name == "cuda":
        return torch.device("cuda", 0)
    if name == "sycl" and torch.xpu.is_available():
        return torch.device("xpu", 0)
    return torch.device("cpu")


def _force(request, monkeypatch):
    name, _, layout = request.param.partition("_")
    device = _device_for(name)
    if layout:
        if device.type != "cpu":
            pytest.skip("a GPU runs its own layout")
        monkeypatch.setenv("TINY_DPCPP_NN_SYCL_VARIANT", layout)
    try:
        if name == "cuda" and not torch.cuda.is_available():
            raise RuntimeError("torch finds no CUDA device")
        opened = _backends.select(name, device)
    except RuntimeError as error:
        if name in os.environ.get("TINY_DPCPP_NN_REQUIRE", "").split(","):
            pytest.fail(f"TINY_DPCPP_NN_REQUIRE names {name}, but: {error}", pytrace=False)
        pytest.skip(str(error))
    assert not layout or layout in opened.native.description()
    monkeypatch.setenv(_backends.VARIABLE, name)
    backend = BackendUnderTest(name, device)
    sample = request.node.get_closest_marker("sampled")
    if sample and backend.is_emulated and not request.config.getoption("--full"):
        case = request.node.callspec.id.replace(request.param, "").strip("-")
        if case not in sample.args:
            pytest.skip("on the SYCL CPU device, runs only with --full")
    return backend


@pytest.fixture(params=NATIVE_BACKENDS)
def backend(request, monkeypatch):
    """Forces each native back end in turn. Modules made with no `device` land on `.device`."""
    return _force(request, monkeypatch)


@pytest.fixture(params=("reference", *NATIVE_BACKENDS))
def any_backend(request, monkeypatch):
    """As `backend`, and the reference too."""
    return _force(request, monkeypatch)


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that runs, and of its back end."""
    found, launch = [], Operation.launch

    def noted(self, backend, arguments):
        found.append((self.name, backend.name))
        return launch(self, backend, arguments)

    monkeypatch.setattr(Operation, "launch", noted)
    return found


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
