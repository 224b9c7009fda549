"""A kernel is made wrong by putting another's SPIR-V in its place, in a copy of the kernels."""

import itertools
import re
import shutil
import uuid
import warnings

import pytest
import torch
from processes import on_sycl

import tiny_dpcpp_nn as tdnn
from support import (
    assert_matches_reference,
    assert_same_gradients,
    derivatives,
    draw_inputs,
    grid,
    mlp,
    randomize,
)
from tiny_dpcpp_nn import _backends
from tiny_dpcpp_nn._backends import first_use, launchers, probe, torch_probe
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._cli import main
from tiny_dpcpp_nn.optim._step import adam_step

pytestmark = on_sycl


@pytest.fixture(autouse=True)
def kernels(backend, tmp_path, monkeypatch):
    """Checks are on, in a new back end with a copy of the kernels and no verdicts."""
    shutil.copytree(launchers.FOLDER, tmp_path / "sycl")
    monkeypatch.setattr(launchers, "FOLDER", tmp_path / "sycl")
    build = uuid.uuid4()
    monkeypatch.setattr(first_use, "_build_digest", lambda: build)
    monkeypatch.setenv("TINY_DPCPP_NN_CHECK", "1")
    monkeypatch.setenv("TINY_DPCPP_NN_SYCL_VARIANT", "xmx8")
    monkeypatch.setenv("TINY_DPCPP_NN_TEST_SETTING", str(tmp_path))
    return tmp_path / "sycl"


@pytest.fixture
def probes(monkeypatch):
    """The orders of the passes that were checked."""
    orders, find_fault = [], probe.Probe.find_fault
    monkeypatch.setattr(
        probe.Probe, "find_fault", lambda *args: orders.append(args[1].order) or find_fault(*args)
    )
    return orders


def spoil(kernels, direction, family="mlp", width="16_"):
    """Replaces the emulated twins too, which are what the CPU device runs."""
    paths = list(kernels.glob(f"{family}__Intel{direction}_Xmx8_Half__{width}*"))
    assert paths
    for path in paths:
        shutil.copy(path.with_name(path.name.replace("Half", "Bfloat")), path)


def network():
    return randomize(tdnn.Network(7, 3, mlp(16), dtype=torch.float16))


def as_in_a_new_process(monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_TEST_PROCESS", "2")


@pytest.mark.filterwarnings("error")
def test_each_pass_is_checked_once_and_the_verdict_is_kept(probes, monkeypatch):
    for _ in range(2):
        module = network()
        assert_matches_reference(module, draw_inputs(module, 33))
        assert (probes, module.backend) == ([0, 1], "sycl")
        as_in_a_new_process(monkeypatch)


@pytest.mark.parametrize("direction", ["Forward", "Backward"])
def test_a_wrong_kernel_gives_way_to_the_reference(kernels, probes, monkeypatch, direction):
    spoil(kernels, direction)
    for _ in range(2):
        module = network()
        with pytest.warns(RuntimeWarning, match=f"{direction.lower()} kernel failed") as caught:
            assert_matches_reference(module, draw_inputs(module, 33), order=2)
        assert (len(caught), module.backend) == (1, "reference")
        assert probes == ([0] if direction == "Forward" else [0, 1])
        as_in_a_new_process(monkeypatch)


@pytest.mark.full
def test_a_wrong_kernel_for_derivatives_gives_way_to_the_reference(kernels):
    spoil(kernels, "Backward", family="derivatives", width="")
    module = randomize(tdnn.Network(2, 1, mlp(16, 1, "Tanh")))
    x = draw_inputs(module, 33)

    def gradients(module, x):
        _, first = module.derivatives(x, order=1)
        return torch.autograd.grad(first.square().sum(), module.params)

    with pytest.warns(RuntimeWarning, match="derivatives failed its check.*result 3"):
        assert_same_gradients(gradients, module, x)


def test_doctor_forgets_a_failed_check(backend, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path))
    opened = _backends.select("sycl", backend.device)
    for fault in ("it is wrong", None):
        with pytest.warns(RuntimeWarning, match=f"it is wrong.* {re.escape(str(tmp_path))}"):
            assert not first_use.passes_check(opened, "a kernel", "key", lambda x=fault: x)
    (tmp_path / "kernels" / "notes.txt").touch()
    assert main(["doctor", "--backend", "sycl", "--check", "adam"]) == 0
    assert "forgotten" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "kernels").iterdir()] == ["notes.txt"]
    assert first_use.passes_check(opened, "a kernel", "key", lambda: None)
    assert not first_use.forget_failures()


@pytest.mark.parametrize("is_grid", [False, True])
def test_a_device_that_flushes_subnormals_fails(monkeypatch, is_grid):
    forward = NativeExecutor.forward

    def flushing(*arguments):
        y, features = forward(*arguments)
        return y.where(y.abs() >= torch.finfo(torch.float16).smallest_normal, 0), features

    monkeypatch.setattr(NativeExecutor, "forward", flushing)
    module = tdnn.Encoding(3, grid(), dtype=torch.float16) if is_grid else network()
    with pytest.warns(RuntimeWarning, match="with values near 3e-05, y has relative error"):
        module(draw_inputs(module, 1))
    assert module.backend == "reference"


@pytest.mark.filterwarnings("error")
def test_another_layout_is_another_kernel(probes):
    module = network()
    x = torch.rand(9, 9, device=module.device)
    for view in (x[:, :7].contiguous(), x[:, 1:8], x[:1, :7].expand(9, 7), x[:5, 1:8]):
        module(view)
    assert probes == [0, 0, 0]


def test_the_fallback_works_inside_a_compiled_graph(kernels):
    spoil(kernels, "Backward")
    module = network()
    x = draw_inputs(module, 33)
    with pytest.warns(RuntimeWarning, match="backward kernel failed"):
        torch.compile(module, backend="aot_eager", fullgraph=True)(x).sum().backward()
    expected = derivatives(module, x, torch.ones(33, 3))["dparams"]
    torch.testing.assert_close(module.params.grad, expected)


def test_a_kernel_that_does_not_load_gives_way_too(kernels):
    (kernels / "GridForward_3_2_.spv").unlink()
    module = randomize(tdnn.Encoding(3, grid()))
    with pytest.warns(RuntimeWarning, match="GridForward<3,2> is missing"):
        assert_matches_reference(module, draw_inputs(module, 33))


def large_grid():
    config = grid(n_levels=4, log2_hashmap_size=20, base_resolution=128)
    return randomize(tdnn.Encoding(3, config, dtype=torch.float16))


@pytest.mark.filterwarnings("error")
def test_a_large_grid_is_checked_with_slopes_in_a_smaller_table(monkeypatch):
    seen, forward = [], NativeExecutor.forward

    def watched(executor, x, params, keep_features):
        y, kept = forward(executor, x, params, keep_features)
        if len(x) == probe.N_ROWS:
            seen.append((len(params), bool(kept.private)))
        return y, kept

    monkeypatch.setattr(NativeExecutor, "forward", watched)
    module = large_grid()
    module(draw_inputs(module, 33).requires_grad_()).sum().backward()
    assert set(seen) == {(len(module.params) // 2, True)}
    assert module.backend == "sycl"


def test_the_kernel_that_reads_slopes_is_checked(kernels):
    (kernels / "GridFromSlopes_3_2_.spv").unlink()
    module = large_grid()
    with pytest.warns(RuntimeWarning, match="GridFromSlopes<3,2> is missing"):
        assert_matches_reference(module, draw_inputs(module, 33))


def test_the_kernels_of_a_long_batch_are_checked(kernels):
    (kernels / "GridLocalScatter_3_.spv").unlink()
    module = randomize(tdnn.Encoding(3, grid()))
    assert_matches_reference(module, draw_inputs(module, 33))
    assert module.backend == "sycl"
    with pytest.warns(RuntimeWarning, match="GridLocalScatter<3> is missing"):
        assert_matches_reference(module, draw_inputs(module, 40_000))


@pytest.mark.filterwarnings("error")
def test_a_long_batch_is_checked_once_for_each_power_of_two(probes):
    module = network()
    for n_rows in (1300, 2400, 2500):
        module(torch.rand(n_rows, 7, device=module.device)).sum().backward()
    assert (probes, module.backend) == ([0, 0, 1, 1, 0, 1], "sycl")


def test_nothing_is_checked_during_a_capture(probes, monkeypatch):
    module = network()
    x = draw_inputs(module, 1)
    with monkeypatch.context() as patch:
        patch.setattr(first_use, "is_capturing", lambda device: True)
        module(x)
    assert probes == []
    with torch.inference_mode():
        module(x)
    assert probes == [0]


def test_adam_is_checked(backend, kernels, monkeypatch):
    assert adam_step.is_trusted(_backends.select("sycl", backend.device))
    (kernels / "Adam.spv").unlink()
    monkeypatch.setattr(first_use, "_build_digest", uuid.uuid4)
    as_in_a_new_process(monkeypatch)
    params = torch.nn.Parameter(torch.ones(5, device=backend.device))
    params.grad = torch.ones_like(params)
    with pytest.warns(RuntimeWarning, match="Adam kernel failed"):
        tdnn.optim.Adam([params], lr=0.25).step()
    assert params.tolist() == pytest.approx([0.75] * 5)


@pytest.mark.parametrize(
    "dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.full)]
)
@pytest.mark.parametrize("activation", ["ReLU", "Exponential", "Sine", "Sigmoid", "Softplus"])
@pytest.mark.parametrize("depth", [0, 3, 40])
@pytest.mark.full
def test_right_kernels_pass_however_ill_conditioned_the_model(dtype, activation, depth):
    module = tdnn.NetworkWithInputEncoding(3, 1, grid(), mlp(16, depth, activation), dtype=dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        derivatives(module, draw_inputs(module, 1), torch.ones(1, 1), torch.ones(1, 3))
    assert module.backend == "sycl"


@pytest.mark.parametrize("name", ["cumsum", "index_add", "nonzero"])
def test_a_wrong_operation_of_torch_names_the_driver(backend, monkeypatch, name):
    calls = torch_probe.USED_BY_PROGRAMS if name == "nonzero" else torch_probe.NEEDED
    right, n_calls = calls[name], itertools.count()

    def wrong_on_the_device(x, indices):
        result = right(x, indices)
        return result if next(n_calls) % 2 else result[::2] if name == "nonzero" else result * 2

    monkeypatch.setitem(calls, name, wrong_on_the_device)
    driver = re.escape(_backends.select("sycl", backend.device).native.description())
    module, message = network(), f"failed its check on {driver}: torch's {name} has"
    expectation = pytest.warns if name == "nonzero" else pytest.raises
    with expectation(RuntimeWarning if name == "nonzero" else RuntimeError, match=message):
        module(draw_inputs(module, 1))
