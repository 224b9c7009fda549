"""Which back end runs, and what users are told when it is not the one they expect."""

import ast
import sys
from pathlib import Path

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, draw_inputs, make
from tiny_dpcpp_nn import _backends


@pytest.fixture
def choose(monkeypatch):
    _backends.choice._warn_once.cache_clear()
    return lambda name: monkeypatch.setenv(_backends.VARIABLE, name)


def test_auto_is_native_on_the_cpu(choose):
    choose("Auto")
    assert MODULES["both"](device="cpu").backend == "cpu"


def test_a_misspelt_back_end(choose):
    choose("sycle")
    with pytest.raises(ValueError, match=r"TINY_DPCPP_NN_BACKEND must be one of.*mean 'sycl'"):
        MODULES["network"]()


def test_a_forced_back_end_that_cannot_run_raises(choose):
    choose("cuda")
    with pytest.raises(RuntimeError, match=r"=cuda cannot run on device cpu.*Unset"):
        MODULES["network"](device="cpu")
    module = MODULES["network"](device="meta").to_empty(device="cpu")
    with pytest.raises(RuntimeError, match="cannot run on device cpu"):
        module(torch.zeros(1, 3))


@pytest.mark.parametrize(
    ("device", "reason"), [("mps", "no fused kernels for mps"), ("cuda:9", "ROCm")]
)
def test_a_gpu_that_falls_back_warns_once(choose, monkeypatch, device, reason):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pytest.warns(RuntimeWarning, match=f"slow reference on device {device}.*{reason}") as seen:
        assert [_backends.select("auto", torch.device(device)) for _ in range(2)] == [None, None]
    assert len(seen) == 1


def test_without_the_extension_the_reference_runs(choose, monkeypatch):
    choose("auto")
    monkeypatch.setenv("TINY_DPCPP_NN_UNUSED", "so that the back end is opened anew")
    monkeypatch.setitem(sys.modules, "tiny_dpcpp_nn._native", None)
    with pytest.warns(RuntimeWarning, match="extension does not load"):
        module = tnn.Network(3, 2, {}, device="cpu")
    assert module.backend == "reference"
    assert module(torch.rand(4, 3)).shape == (4, 2)


def test_a_module_follows_its_device(backend, choose):
    if backend.device.type == "cpu":
        pytest.skip("needs a GPU")
    choose("auto")
    assert torch.equal(MODULES["both"]().params.cpu(), MODULES["both"](device="cpu").params)
    module = make("both", backend)
    x = draw_inputs(module, 9).cpu().requires_grad_()
    with pytest.warns(UserWarning, match="x is on device cpu") as seen:
        y = module(x) + module(x)
    y.sum().backward()
    assert (len(seen), y.device, x.grad.device.type) == (1, backend.device, "cpu")
    assert (module.cpu().backend, module.dtype) == ("cpu", torch.float32)
    assert_close(y, 2 * module(x), TOLERANCE[torch.float16])
    assert (module.to(backend.device).backend, module.dtype) == (backend.name, torch.float16)


def test_the_stub_has_every_name_of_the_extension():
    """If not, run `make stubs`."""

    def declared(scope):
        for node in scope.body:
            if isinstance(node, ast.ClassDef):
                yield from (f"{node.name}.{name}" for name in declared(node))
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name[0] != "_":
                yield node.name
            if (
                isinstance(node, ast.AnnAssign)
                and isinstance(scope, ast.ClassDef)
                and node.value is None
            ):
                yield node.target.id

    def bound(scope):
        for name, value in vars(scope).items():
            if name[0] != "_":
                yield name
                if isinstance(value, type):
                    yield from (f"{name}.{each}" for each in bound(value))

    stub = ast.parse(Path(tnn.__file__).with_name("_native.pyi").read_text())
    assert set(declared(stub)) == set(bound(tnn._native))
