"""A loss on both y and dy/dx, whose two autograd nodes share one kernel call."""

import contextlib
import gc
import uuid
import weakref

import pytest
import torch
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

import tiny_dpcpp_nn as tnn
from support import (
    MODULES,
    assert_same_gradients,
    draw_inputs,
    grid,
    make,
    mlp,
    randomize,
)
from tiny_dpcpp_nn._backends import first_use
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.probe import Probe
from tiny_dpcpp_nn._model.layout import layers


@pytest.fixture
def shared_calls(monkeypatch):
    """For each native backward call, whether it had terms of both orders."""
    calls, original = [], NativeExecutor.backward

    def record(*arguments):
        calls.append(len(arguments) > 7 and arguments[7] is not None)
        return original(*arguments)

    monkeypatch.setattr(NativeExecutor, "backward", record)
    return calls


def terms(module, x):
    """x as a leaf, a loss on y, and a loss on dy/dx."""
    x = x.detach().requires_grad_()
    y = module(x).double()
    (normal,) = grad(y[:, 0].sum(), x, create_graph=True)
    return x, y.sin().sum() / 16, (normal / 8).sin().sum() / 8


def usual(module, x):
    x, fit, smooth = terms(module, x)
    return grad(fit + smooth, (x, module.params))


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.sampled("both")
def test_one_call_serves_both_nodes(backend, kind, shared_calls):
    module = make(kind, backend)
    assert_same_gradients(usual, module, draw_inputs(module, 67))
    assert shared_calls == [False, True]


@pytest.mark.parametrize("width", [16, 32, 64, 128])
@pytest.mark.parametrize("output_activation", ["None", "Sigmoid"])
@pytest.mark.sampled
def test_relu_networks_with_biases(backend, width, output_activation, shared_calls):
    config = mlp(width, 2, "ReLU", output_activation, bias=True)
    module = randomize(tnn.NetworkWithInputEncoding(3, 19, grid(), config))
    assert module.backend == backend.name
    assert_same_gradients(usual, module, draw_inputs(module, 131))
    assert shared_calls == [False, True]


@pytest.mark.parametrize("weights", [(1e-9, 0), (0, 1e-9), (1e-9, 1e-9), (1e6, 1), (1, 1e6)])
@pytest.mark.sampled("weights0", "weights3")
def test_terms_of_any_size(backend, weights, shared_calls):
    def weighted(module, x):
        x, fit, smooth = terms(module, x)
        return grad(weights[0] * fit + weights[1] * smooth, (x, module.params))

    module = make("both", backend, output_dtype=torch.float32)
    assert_same_gradients(weighted, module, draw_inputs(module, 67))
    assert shared_calls == [False, True]


@pytest.mark.parametrize("weight", [1e-7, 1e4])
@pytest.mark.sampled("1e-07")
def test_weights_that_only_the_smaller_term_reaches(backend, weight):
    def output_weights(module, x):
        x = x.detach().requires_grad_()
        y = module(x).double()
        (normal,) = grad(y[:, 0].sum(), x, create_graph=True)
        (found,) = grad(y[:, 1].sum() + weight * normal.sum(), module.params)
        spec = module._spec
        return layers(spec.network, found[: spec.n_network_params])[-1][0][:2]

    module = make("both", backend, output_dtype=torch.float32)
    assert_same_gradients(output_weights, module, draw_inputs(module, 67))


@pytest.mark.parametrize("name", ["Frequency", "OneBlob", "SphericalHarmonics"])
@pytest.mark.sampled
def test_encodings_with_no_second_order_kernel(backend, name):
    config = {"otype": name, "n_frequencies": 2} if name == "Frequency" else {"otype": name}
    with_network = tnn.NetworkWithInputEncoding(3, 2, config, mlp(32, 2, "SiLU"))
    for module in (randomize(with_network), tnn.Encoding(3, config)):
        assert module.backend == backend.name
        assert_same_gradients(usual, module, draw_inputs(module, 33))


@pytest.mark.parametrize("backend", ["sycl"], indirect=True)
@pytest.mark.parametrize("fault", [None, "it is wrong"])
def test_the_shared_call_is_checked_on_first_use(backend, fault, monkeypatch, tmp_path):
    checked, find_fault = [], Probe.find_fault

    def check(probe, call):
        if len(call.layouts) < 4:
            return None
        checked.append(find_fault(probe, call))
        return fault

    monkeypatch.setattr(Probe, "find_fault", check)
    monkeypatch.setattr(first_use, "_build_digest", uuid.uuid4)
    monkeypatch.setenv("TINY_DPCPP_NN_CHECK", "1")
    monkeypatch.setenv("TINY_DPCPP_NN_TEST_SETTING", str(tmp_path))
    module = make("both", backend)
    with pytest.warns(RuntimeWarning, match=fault) if fault else contextlib.nullcontext():
        assert_same_gradients(usual, module, draw_inputs(module, 67))
    assert (checked, module.backend) == ([None], "reference" if fault else "sycl")


def forward_node_first(module, x):
    x = x.detach().requires_grad_()
    y = module(x)
    (normal,) = grad(y.sum(), x, create_graph=True)
    normal.grad_fn._set_sequence_nr(0)
    return grad(y.double().sin().sum() / 16 + (normal / 8).sin().sum() / 8, (x, module.params))


def one_loss_at_a_time(module, x):
    x, fit, smooth = terms(module, x)
    inputs = (x, module.params)
    return *grad(fit, inputs, retain_graph=True), *grad(smooth, inputs)


def twice(module, x):
    x, fit, smooth = terms(module, x)
    return [grad(fit + w * smooth, module.params, retain_graph=True)[0] for w in (1, 2)]


def to_x_alone(module, x):
    x, fit, smooth = terms(module, x)
    (fit + smooth).backward(inputs=[x])
    assert module.params.grad is None
    return [x.grad]


def two_normals(module, x):
    x = x.detach().requires_grad_()
    y = module(x).double()
    a, b = (grad(y[:, i].sum(), x, create_graph=True)[0] for i in range(2))
    return grad(y.sin().sum() / 16 + (a * b).sum() / 64, (x, module.params))


def normal_of_a_function_of_y(module, x):
    x = x.detach().requires_grad_()
    y = module(x).double().sin()
    (normal,) = grad(y.sum(), x, create_graph=True)
    return grad(y.sum() / 16 + normal.square().sum() / 256, (x, module.params))


class Blocked(torch.autograd.Function):
    forward = staticmethod(lambda ctx, value: value.clone())
    backward = staticmethod(lambda ctx, gradient: None)


def one_node_gets_no_gradient(module, x):
    found = []
    for blocked in range(2):
        x = x.detach().requires_grad_()
        y = module(x)
        both = [y, *grad(y.sum(), x, create_graph=True)]
        both[blocked] = Blocked.apply(both[blocked])
        found += grad(sum(t.double().sum() for t in both) / 64, (x, module.params))
    return found


def batched(module, x):
    x, fit, smooth = terms(module, x)
    weights = torch.tensor([1.0, -2.0], dtype=fit.dtype, device=x.device)
    return torch.vmap(lambda w: grad(fit + smooth, (x, module.params), w))(weights)


def checkpointed(module, x):
    x, fit, smooth = terms(lambda x: checkpoint(module, x, use_reentrant=False), x)
    return grad(fit + smooth, (x, module.params))


def under_compiled_autograd(module, x):
    x, fit, smooth = terms(module, x)
    loss = fit + smooth
    with torch._dynamo.compiled_autograd._enable(lambda graph: graph):
        loss.backward()
    return x.grad, module.params.grad


@pytest.mark.parametrize(
    "function",
    [
        forward_node_first,
        one_loss_at_a_time,
        twice,
        to_x_alone,
        two_normals,
        normal_of_a_function_of_y,
        one_node_gets_no_gradient,
        batched,
        checkpointed,
        under_compiled_autograd,
    ],
)
@pytest.mark.sampled
def test_no_term_is_lost_or_counted_twice(backend, function):
    module = make("both", backend)
    assert_same_gradients(function, module, draw_inputs(module, 33))


def test_a_pair_keeps_no_graph_alive(backend):
    module = make("both", backend)
    gc.disable()
    try:
        x, fit, smooth = terms(module, draw_inputs(module, 33))
        watched = weakref.ref(x)
        del x, fit, smooth
        assert watched() is None
    finally:
        gc.enable()
