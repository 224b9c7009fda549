"""Wrong tensors raise errors that name the fault, and leave the module usable."""

import math

import numpy as np
import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, derivatives, draw_inputs, make, mlp, randomize
from tiny_dpcpp_nn._autograd import operators as _ops


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(4, 2), ValueError, r"\[..., 3\] \(n_input_dims\), but has \[4, 2\]"),
        (torch.zeros(()), ValueError, r"but has \[\]"),
        (torch.zeros(4, 3, dtype=torch.int64), TypeError, "floating-point.*torch.int64"),
        (torch.zeros(4, 3, dtype=torch.complex64), TypeError, "floating-point.*complex64"),
        (torch.zeros(4, 3).to_sparse(), TypeError, "dense.*sparse_coo"),
        (np.zeros((4, 3)), TypeError, "torch.Tensor, but is a ndarray"),
    ],
)
def test_wrong_inputs(any_backend, x, error, message):
    with pytest.raises(error, match=message):
        make("both", any_backend)(x)


def test_resized_params(backend):
    module = make("both", backend)
    x, whole = draw_inputs(module, 9), module.params.data
    y = module(x)
    module.params.data = whole[:100].clone()
    with pytest.raises(ValueError, match=f"params has 100 values.*{len(whole)}"):
        module(x)
    with pytest.raises(ValueError, match=f"params must have {len(whole)} elements, but has 100"):
        y.sum().backward()
    module.params.data = whole
    assert torch.equal(module(x), y)


@pytest.mark.parametrize("n_bytes", [0, 64])
def test_params_whose_storage_has_shrunk(backend, n_bytes):
    module = make("both", backend)
    x = draw_inputs(module, 9)
    module.params.untyped_storage().resize_(n_bytes)
    with pytest.raises(ValueError, match="storage"):
        module(x)


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("step", [1, 2])
def test_params_replaced_by_a_view(backend, kind, step):
    module = make(kind, backend)
    x = draw_inputs(module, 9)
    y = module(x)
    view = torch.zeros(1 + step * len(module.params), device=backend.device)[1::step]
    module.params = torch.nn.Parameter(view.copy_(module.params.detach()))
    assert torch.equal(module(x), y)


def test_the_binding_checks_every_size(backend):
    module = make("both", backend)
    x, params, key = draw_inputs(module, 9), module.params.detach(), module._plan.stage.key
    y, features = _ops.forward(x, params, key, True)
    good = {"x": x, "params": params, "dy": y, "v": x, "features": features}
    for name, tensor in good.items():
        arguments = {**good, name: tensor[..., :-1]}
        with pytest.raises(ValueError, match=f"{name} must have"):
            _ops.backward(*arguments.values(), key, True, True, True)
    with pytest.raises(ValueError, match=r"dy must have shape \[9, 2\], but has \[8, 2\]"):
        _ops.backward(x, params, y[:8], None, None, key, True, True, False)
    with pytest.raises(ValueError, match="x has a dtype"):
        _ops.forward(x.bfloat16(), params, key, False)


@pytest.mark.parametrize("kind", [*MODULES, "relu"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -1e30])
def test_a_wild_row_disturbs_no_other(any_backend, kind, value):
    module = randomize(tnn.Network(3, 2, mlp())) if kind == "relu" else make(kind, any_backend)
    x, dy = draw_inputs(module, 70), torch.randn(70, module.n_output_dims) / 16
    expected = derivatives(module, x, dy)
    x[33, 1] = value
    got = derivatives(module, x, dy)
    others = torch.arange(70) != 33
    assert torch.equal(got["y"][others], expected["y"][others])
    torch.testing.assert_close(got["dx"][others], expected["dx"][others], rtol=1e-3, atol=1e-5)
    assert got["y"][33].isnan().all() or not math.isnan(value)


def test_running_out_of_memory(backend):
    module = make("both", backend)
    x = draw_inputs(module, 9)
    y = module(x)
    with pytest.raises(RuntimeError, match=r"out of memory|can't allocate memory"):
        module(x[:1].expand(2**50, 3))
    assert torch.equal(module(x), y)
