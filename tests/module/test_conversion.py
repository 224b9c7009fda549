"""Views of the parameters, and conversion to and from plain torch modules."""

import pytest
import torch
from torch import nn

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, draw_inputs, grid, make, mlp, randomize
from tiny_dpcpp_nn._model.config.network import ACTIVATIONS


@pytest.mark.sampled
def test_views_cover_params_and_are_writable(backend):
    module = tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(32, 2, bias=True))
    assert [tuple(weight.shape) for weight in module.weights()] == [(32, 16), (32, 32), (16, 32)]
    views = module.weights() + module.biases() + module.tables()
    assert torch.equal(torch.cat([view.flatten() for view in views]), module.params)
    assert not any(bias.any() for bias in module.biases())
    module.weights()[-1].zero_()
    module.biases()[-1][:2] = torch.tensor([3.0, 4.0])
    assert module(draw_inputs(module, 1)).tolist() == [[3, 4]]


@pytest.mark.parametrize("kind", MODULES)
def test_to_torch_is_equal_and_independent(backend, kind):
    module = make(kind, backend)
    plain, x = module.to_torch(), draw_inputs(module, 12).view(3, 4, 3)
    y = module(x)
    module.params.data.zero_()
    assert_close(plain(x), y, TOLERANCE[module.dtype])
    plain(x).sum().backward()
    assert all(parameter.grad.any() for parameter in plain.parameters())


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("bias", [False, True])
def test_round_trip(name, bias):
    module = randomize(tnn.Network(5, 3, mlp(24, 2, name, name, bias=bias), device="cpu"))
    back, x = tnn.Network.from_torch(module.to_torch()), draw_inputs(module, 9)
    assert back.params.shape == module.params.shape
    assert_close(back(x), module(x), TOLERANCE[torch.float32])


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Linear(16, 3)],
        lambda: [nn.Linear(16, 20, bias=False), nn.Tanh(), nn.Linear(20, 3, bias=False)],
        lambda: [nn.Sequential(nn.Linear(16, 32), nn.ReLU(True)), nn.Linear(32, 3), nn.Sigmoid()],
    ],
)
@pytest.mark.sampled
def test_from_torch(backend, layers):
    sequential = nn.Sequential(*layers(), nn.Identity()).to(backend.device)
    module = tnn.Network.from_torch(sequential)
    x = draw_inputs(module, 9)
    assert module.backend == backend.name
    assert_close(module(x), sequential(x), TOLERANCE[module.dtype])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "at least one Linear"),
        ([nn.ReLU(), nn.Linear(3, 3)], "must directly follow a Linear"),
        ([nn.Linear(3, 3), nn.GELU("tanh")], "but holds GELU"),
        ([nn.Linear(3, 3), nn.ELU(2)], "but holds ELU"),
        ([nn.Linear(3, 3), nn.Softplus(10, 5)], r"but holds Softplus\(beta=10, threshold=5"),
        ([nn.Linear(3, 3), nn.Softplus(), nn.Linear(3, 3), nn.Softplus(2)], "one softplus_beta"),
        ([nn.Linear(3, 8), nn.Linear(8, 4), nn.Linear(4, 1)], r"one width, but have \[4, 8\]"),
        ([nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 1)], "one activation"),
    ],
)
def test_from_torch_refuses_what_it_cannot_equal(layers, message):
    with pytest.raises(ValueError, match=message):
        tnn.Network.from_torch(nn.Sequential(*layers))


def test_from_torch_refuses_what_it_would_not_run():
    class Siren(nn.Linear):
        def forward(self, x):
            return (30 * super().forward(x)).sin()

    hooked = nn.Linear(3, 2)
    hooked.register_forward_hook(lambda _, x, y: 2 * y)
    for layer in (Siren(3, 2), hooked):
        with pytest.raises(ValueError, match="a hook or a forward method of its own"):
            tnn.Network.from_torch(nn.Sequential(layer))
