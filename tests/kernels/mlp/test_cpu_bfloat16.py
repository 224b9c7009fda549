"""Modules in bfloat16 on a CPU's matrix units. tests/cpp has the sweeps of the kernels' shapes."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    draw_inputs,
    grid,
    mlp,
    randomize,
    reference_of,
    relative_error,
)
from tiny_dpcpp_nn import _backends

OPTIONS = {"dtype": torch.bfloat16, "device": "cpu"}


@pytest.fixture(params=["amx", "avx512_bf16", "emulated_amx", "emulated_avx512_bf16"])
def unit(request, monkeypatch):
    monkeypatch.setenv(_backends.VARIABLE, "cpu")
    monkeypatch.setenv("TINY_DPCPP_NN_CPU_ISA", request.param)
    if not request.param.startswith("emulated"):
        try:
            found = _backends.select("cpu", torch.device("cpu")).matrix_unit(torch.bfloat16)
        except RuntimeError:  # another architecture
            found = ""
        if found != request.param:
            pytest.skip(f"this processor lacks {request.param}")
    return request.param


@pytest.mark.parametrize("output_dtype", [None, torch.float32], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda **options: tnn.Network(19, 35, mlp(48, 2, bias=True), **options),
        lambda **options: tnn.Network(3, 2, mlp(160, 3, "SiLU", skip_layers=[2]), **options),
        lambda **options: tnn.NetworkWithInputEncoding(3, 4, grid(), mlp(64, 2, "Tanh"), **options),
    ],
    ids=["relu", "wide", "grid"],
)
def test_both_orders(unit, make, output_dtype):
    module = randomize(make(output_dtype=output_dtype, **OPTIONS))
    assert module.backend == f"cpu+{unit}"
    assert_matches_reference(module, draw_inputs(module, 67), order=2)


def test_derivatives(unit):
    module = randomize(tnn.Network(2, 1, mlp(64, 3, "Tanh", bias=True), **OPTIONS))
    x = draw_inputs(module, 67)

    def results(module):
        y, first, second = module.derivatives(x)
        return y, first, second, *torch.autograd.grad(second.sum(2).square().sum(), module.params)

    for got, expected in zip(results(module), results(reference_of(module)), strict=True):
        assert_close(got, expected, TOLERANCE[torch.bfloat16])
        assert relative_error(got, expected) > 1e-4  # so the products were not float32


def test_inputs_may_be_bfloat16_or_repeated(unit):
    module = randomize(tnn.Network(40, 3, mlp(), **OPTIONS))
    x = torch.rand(1, 40).bfloat16()
    assert torch.equal(module(x.expand(70, -1)), module(x.float()).expand(70, -1))


def test_a_processor_without_a_unit_rounds_float32_results(monkeypatch):
    monkeypatch.setenv(_backends.VARIABLE, "cpu")
    monkeypatch.setenv("TINY_DPCPP_NN_CPU_ISA", "baseline")
    module, x = tnn.Network(5, 3, mlp(), **OPTIONS), torch.rand(9, 5)
    assert module.backend == "cpu"
    assert torch.equal(module(x), tnn.Network(5, 3, mlp(), device="cpu")(x).bfloat16())
