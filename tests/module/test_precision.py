"""No digits are lost by default: not to autocast, to float16 outputs or to narrowed inputs."""

import warnings

import pytest
import torch
from torch import func

import tiny_dpcpp_nn as tnn
from support import (
    MODULES,
    TOLERANCE,
    assert_close,
    derivatives,
    draw_inputs,
    grid,
    make,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._module.underflow import N_WATCHED_CALLS

MODELS = {
    "wide": lambda: tnn.Network(3, 2, mlp(272, 2, "SiLU", bias=True)),
    "float32": lambda: tnn.Network(3, 2, mlp(32, 2, "SiLU"), dtype=torch.float32),
    "grid": lambda: tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(32, 2, "Softplus")),
}


def third_order(module, x):
    x = x.detach().requires_grad_()
    value = module(x).float()
    for _ in range(3):
        (value,) = torch.autograd.grad(value.sin().sum() / 64, x, create_graph=True)
    return [value]


def total(module):
    return lambda x: module(x).float().sin().sum()


GRADIENTS = {
    "second order": lambda m, x: derivatives(m, x, x[:, :2] / 16, x.cos() / 16).values(),
    "third order": third_order,
    "func.grad": lambda m, x: [func.grad(total(m))(x)],
    "func.hessian": lambda m, x: [func.hessian(total(m))(x[0])],
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.sampled("second order-wide", "second order-float32", "third order-grid")
def test_gradients_inside_autocast(any_backend, model, name):
    module = randomize(MODELS[model]())
    assert module.backend.startswith(any_backend.name)
    x = draw_inputs(module, 33)
    outside = GRADIENTS[name](module, x)
    with torch.autocast(x.device.type, torch.bfloat16):
        inside = GRADIENTS[name](module, x)
    for got, expected in zip(inside, outside, strict=True):
        assert_close(got, expected, TOLERANCE[torch.float32])


@pytest.mark.parametrize("any_backend", ["reference"], indirect=True)
def test_a_compiled_backward_inside_autocast(any_backend):
    module = randomize(MODELS["wide"]())
    x = draw_inputs(module, 33)
    (expected,) = torch.autograd.grad(module(x).sum(), module.params)
    with torch.autocast("cpu", torch.bfloat16):
        y = torch.compile(module, fullgraph=True, backend="aot_eager")(x)
        (got,) = torch.autograd.grad(y.sum(), module.params)
    assert_close(got, expected, TOLERANCE[torch.float32])


def underflow_warnings(module, sizes, call=lambda module, x: module(x)):
    """One backward call for each size of gradient: a number, or one for each output."""
    x = draw_inputs(module, 64)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in sizes:
            y = call(module, x).float()
            (y * torch.randn_like(y) * torch.tensor(size, device=y.device)).sum().backward()
    return [str(each.message) for each in caught if "underflows" in str(each.message)]


@pytest.mark.parametrize(
    ("sizes", "n_warnings"),
    [
        ([1e-7] * 3, 1),
        ([1e-2, 1e-7], 1),
        ([(1e-2, 1e-7)], 1),
        ([1e-10] * 6, 1),
        ([1e-4] * 6, 0),
        ([0.0] + [1e-2] * 5, 0),
        ([(1e-2, 0.0)] * 6, 0),
        ([1e-2] * N_WATCHED_CALLS + [1e-7], 0),
    ],
)
def test_an_underflow_is_reported_once(any_backend, sizes, n_warnings):
    messages = underflow_warnings(make("network", any_backend, dtype=torch.float16), sizes)
    assert len(messages) == n_warnings
    assert all("output_dtype=torch.float32" in message for message in messages)


@pytest.mark.parametrize(("kind", "order"), [("network", 2), ("both", 1)])
@pytest.mark.parametrize(
    ("result", "size", "n_warnings"), [(0, 1e-7, 1), (0, 1e-2, 0), (1, 1e-7, 0)]
)
def test_derivatives_report_an_underflow_of_y(kind, order, result, size, n_warnings):
    def call(module, x):
        return module.derivatives(x, order)[result]

    module = MODULES[kind](device="cpu", dtype=torch.float16)
    assert len(underflow_warnings(module, [size] * 5, call)) == n_warnings


def test_a_float32_output_does_not_underflow(any_backend):
    module = make("network", any_backend, dtype=torch.float16, output_dtype=torch.float32)
    assert underflow_warnings(module, [1e-10] * 6) == []
    assert module.params.grad.any()


@pytest.mark.parametrize("kind", MODULES)
def test_the_output_is_float32_unless_a_dtype_is_given(any_backend, kind):
    module = make(kind, any_backend)
    x = draw_inputs(module, 3)
    assert module(x).dtype == module.derivatives(x, 1)[0].dtype == torch.float32
    assert MODULES[kind](store_params_as_full_precision=False).output_dtype == torch.float32
    assert MODULES[kind](dtype=torch.float16).output_dtype == torch.float16
    assert module.bfloat16().output_dtype == torch.bfloat16


@pytest.mark.parametrize("kind", MODULES)
def test_a_doubled_module_gives_float64(kind):
    doubled = MODULES[kind](store_params_as_full_precision=False, device="cpu").double()
    assert doubled.output_dtype == torch.float64


def test_default_settings_learn_from_a_mean_over_a_million_values(backend):
    """Each value's gradient starts below float16's smallest normal number, and ends below 2^-24."""
    x = torch.rand(2**14, 2, device=backend.device)
    target = (x @ torch.randn(2, 64, device=x.device)).tanh() / 32

    def final_loss(model):
        optimizer = torch.optim.Adam(model.parameters(), 3e-3, eps=1e-15)
        for _ in range(40):
            optimizer.zero_grad()
            loss = (model(x) - target).square().mean()
            loss.backward()
            optimizer.step()
        return float(loss.detach())

    model = tnn.Network(2, 64, mlp(16, 1, "Tanh"))
    model.weights()[-1].zero_()
    assert (model.backend, target.numel()) == (backend.name, 2**20)
    expected = final_loss(reference_of(model).to(x.device, torch.float32))
    assert expected < 0.2 * float(target.square().mean())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert final_loss(model) == pytest.approx(expected, rel=0.02)


ORIGIN = [512_345.3, 4_412_345.7, 120.0]
FAR_ENCODINGS = {
    "grid": lambda low: grid(bounds=[low, [value + 100 for value in low]], base_resolution=64),
    "identity": lambda low: {"otype": "Identity", "scale": 0.01, "offset": -low[0] / 100},
    "frequency": lambda low: {"otype": "Frequency", "n_frequencies": 3},
}


@pytest.mark.parametrize("name", FAR_ENCODINGS)
@pytest.mark.parametrize("n_outputs", [1, 4])
@pytest.mark.sampled("1-grid")
def test_float64_inputs_keep_their_digits_at_map_coordinates(any_backend, name, n_outputs):
    origin = {"grid": ORIGIN, "identity": ORIGIN[:1] * 3, "frequency": [4e6, 5e5, 120]}[name]
    far, near = (
        tnn.NetworkWithInputEncoding(3, n_outputs, FAR_ENCODINGS[name](low), mlp(16, 1, "Tanh"))
        for low in (origin, [0.0] * 3)
    )
    far.load_state_dict(randomize(near).state_dict())
    assert far.backend == any_backend.name
    offsets = torch.rand(64, 3, dtype=torch.float64) * 100
    x = offsets + torch.tensor(origin, dtype=torch.float64)
    if far.device.type == "cuda":
        x = x.cuda()
    tolerance, dy = max(TOLERANCE[far.dtype], 1e-4), torch.randn(64, n_outputs) / 16
    expected = derivatives(reference_of(near), offsets, dy)
    for key, got in derivatives(far, x, dy).items():
        assert_close(got, expected[key], tolerance, key)
    exact = reference_of(near).derivatives(offsets, 1)
    for got, wanted in zip(far.derivatives(x, 1), exact, strict=True):
        assert_close(got, wanted, tolerance)
    if name == "grid":
        assert_close(far.to_torch().cpu()(x.cpu()), expected["y"], 1e-4)
