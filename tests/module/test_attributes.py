"""Attributes that programs written for the peers read and assign."""

import copy
import pickle

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, draw_inputs, make, mlp

ASSIGNED = {
    "dtype": torch.float64,
    "device": "cuda",
    "width": 7,
    "n_hidden_layers": 9,
    "output_dtype": None,
    "backend": "mine",
    "n_input_dims": 1,
    "n_output_dims": 35,
    "native_tcnn_module": None,
}


@pytest.mark.parametrize("kind", MODULES)
def test_an_assigned_attribute_is_kept_and_changes_nothing(any_backend, kind):
    module = make(kind, any_backend)
    x = draw_inputs(module, 6).view(2, 3, 3)
    expected = module(x)
    for name, value in ASSIGNED.items():
        setattr(module, name, value)
    for each in (module, pickle.loads(pickle.dumps(module)), copy.deepcopy(module).to(x.device)):
        assert {name: getattr(each, name) for name in ASSIGNED} == ASSIGNED
        assert torch.equal(each(x), expected)
        assert f"backend={any_backend.name!r}" in repr(each)


def test_a_subclass_assigns_before_and_after_its_base_is_made():
    class Field(tnn.Network):
        def __init__(self):
            self.width = 16
            super().__init__(3, 1, mlp(self.width, 1))
            self.device, self.dtype = self.params.device, torch.float32

    field = Field()
    assert (field.width, field.dtype) == (16, torch.float32)
    assert field(torch.rand(5, 3, device=field.device)).shape == (5, 1)


def test_hyperparams_has_the_defaults(any_backend):
    config = {"otype": "DenseGrid", "n_features": 6, "base_resolution": 4, "mine": [1]}
    module = tnn.Encoding(2, config)
    native = module.native_tcnn_module
    found = native.hyperparams()
    assert config.items() <= found.items()
    assert (found["n_levels"], found["n_features_per_level"], found["type"]) == (3, 2, "Dense")
    assert found["per_level_scale"] == pytest.approx(8)
    assert (native.n_params(), native.n_input_dims()) == (len(module.params), 2)
    assert (native.n_output_dims(), native.output_precision().value) == (6, module.output_dtype)
    assert torch.equal(native.initial_params(module.seed), module.params)


@pytest.mark.parametrize("activation", ["ReLU", "Sine"])
def test_hyperparams_make_the_same_module(activation):
    nested = [{"otype": "Grid", "n_dims_to_encode": 2, "n_levels": 2}, {"otype": "Frequency"}]
    encoding = {"otype": "Composite", "nested": nested}
    module = tnn.NetworkWithInputEncoding(3, 1, encoding, {"activation": activation})
    found = module.native_tcnn_module.hyperparams()
    assert found["encoding"]["nested"][0]["per_level_scale"] == 2
    assert (found["network"]["n_neurons"], found["network"]["n_hidden_layers"]) == (128, 5)
    twin = tnn.NetworkWithInputEncoding(3, 1, found["encoding"], found["network"])
    assert twin._spec == module._spec
    assert torch.equal(twin.params, module.params)


def test_hyperparams_of_a_bare_network():
    found = tnn.Network(3, 1, {"n_neurons": 16}).native_tcnn_module.hyperparams()
    assert found["activation"] == found["network"]["activation"] == "ReLU"
    assert found["encoding"]["otype"] == "Identity"
