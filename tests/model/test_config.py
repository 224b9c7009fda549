"""Loose configs, the errors for wrong ones, and the limits."""

import copy
import types

import numpy as np
import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import grid, mlp


def network(config, **options):
    return tnn.Network(3, 2, config, device="meta", **options)


def encoding(config, n_inputs=3, **options):
    return tnn.Encoding(n_inputs, config, device="meta", **options)


def composite(*nested, **more):
    return {"otype": "Composite", "nested": list(nested), **more}


@pytest.mark.filterwarnings("error")
def test_loose_spellings_mean_the_same():
    loose = {
        "otype": "cutlassmlp",
        "n_neurons": np.int64(32),
        "n_hidden_layers": 2.0,
        "activation": "Leaky ReLU",
        "output_activation": "linear",
        "bias": np.True_,
        "feedback_alignment": False,
    }
    strict = network(mlp(32, 2, "LeakyReLU", bias=True))
    assert network(types.MappingProxyType(loose))._spec == strict._spec
    client = grid(otype="grid", type="HASH", start_level=4, max_resolution=9, n_frequencies=3)
    client["per_level_scale"] = np.float32(1.7)
    assert encoding(client, np.int32(3))._spec == encoding(grid())._spec


def test_the_callers_config_is_neither_changed_nor_kept():
    config = composite(grid(n_dims_to_encode=2), {"otype": "Identity"})
    original = copy.deepcopy(config)
    module = encoding(config)
    assert config == original
    config["nested"].clear()
    assert copy.deepcopy(module).encoding_config == original


@pytest.mark.parametrize(
    ("first", "second"), [(grid(), mlp()), ({}, {"n_neurons": 16}), ({"n_bins": 2}, {})]
)
def test_configs_come_in_either_order(first, second):
    module = tnn.NetworkWithInputEncoding(3, 2, second, first, device="meta")
    assert (module.encoding_config, module.network_config) == (first, second)


@pytest.mark.parametrize(
    ("make", "config", "guess"),
    [
        (network, {"n_nuerons": 16}, "n_neurons"),
        (network, {"N_Hidden_Layers": 1}, "n_hidden_layers"),
        (network, {"skips": [2]}, "skip_layers"),
        (network, {"skip_connections": [2]}, "skip_layers"),
        (network, {"beta": 100}, "softplus_beta"),
        (network, {"omega": 30}, "sine_omega"),
        (network, {"w0": 30}, "sine_omega"),
        (encoding, grid(log2_hashmap_sise=9), "log2_hashmap_size"),
        (encoding, composite({"otype": "Identity", "n_dim_to_encode": 3}), "n_dims_to_encode"),
    ],
)
def test_a_near_miss_of_a_key_warns(make, config, guess):
    with pytest.warns(UserWarning, match=f"is ignored. Did you mean '{guess}'"):
        make(config)


def nested_deeply(depth):
    return composite(nested_deeply(depth - 1)) if depth else {"otype": "Identity"}


def containing_itself():
    config = composite()
    config["nested"].append(config)
    return config


TWO = {"n_dims_to_encode": 2}
WRONG = [
    (network, "config.json", "network_config must be a mapping.*'config.json'"),
    (network, {"otype": "FullyFusedMPL"}, "Did you mean 'FullyFusedMLP'"),
    (network, {"activation": "Sigmod"}, r"\['activation'\] must be one of None, ReLU.*'Sigmoid'\?"),
    (
        network,
        {"n_neurons": 1.5},
        r"\['n_neurons'\] must be an integer from 1 to 16384, but is 1.5",
    ),
    (network, {"n_neurons": "64; }"}, "n_neurons.*but is '64; }'"),
    (network, {"n_neurons": True}, "n_neurons.*but is True"),
    (network, {"n_neurons": float("nan")}, "n_neurons.*but is nan"),
    (network, {"n_hidden_layers": -1}, "from 0 to 1024, but is -1"),
    (network, {"n_hidden_layers": 10**30}, "from 0 to 1024"),
    (network, {"n_neurons": 16384, "n_hidden_layers": 1000}, "at most 17179869184 parameters"),
    (network, {"bias": "yes"}, "true or false, but is 'yes'"),
    (network, {"skip_layers": 4}, r"skip_layers.*must be a list.*but is 4"),
    (network, {"skip_layers": [2, 5]}, r"\['skip_layers'\]\[1\].*from 1 to 4, but is 5"),
    (network, {"skip_layers": [0]}, "skip_layers.*from 1 to 4, but is 0"),
    (network, {"skip_layers": [2, 2]}, "skip_layers.*each layer once"),
    (network, {"skip_layers": [1], "n_hidden_layers": 1}, "skip_layers.*n_hidden_layers is 1"),
    (network, {"softplus_beta": 0}, "softplus_beta.*positive.*but is 0"),
    (network, {"softplus_beta": 1e20}, r"softplus_beta.*from 1e-06 to 1e\+06"),
    (network, {"sine_omega": "30"}, "sine_omega.*but is '30'"),
    (network, {"n_neurons": 0}, "n_neurons.*from 1 to 16384, but is 0"),
    (encoding, {"otype": "HashGird"}, "Did you mean 'HashGrid'"),
    (encoding, {"otype": "Identity", "scale": float("inf")}, "scale.*finite.*but is inf"),
    (encoding, {"otype": "SphericalHarmonics", "degree": 9}, "degree.*from 1 to 8, but is 9"),
    (encoding, {"otype": "NRC"}, "at least 8 input dims, but was given 3"),
    (encoding, grid(n_features_per_level=3), "1, 2, 4 or 8, but is 3"),
    (encoding, grid(n_features=10), "Give only one of n_features and n_levels"),
    (encoding, grid(n_levels=129), "n_levels.*from 1 to 128"),
    (encoding, grid(log2_hashmap_size=64), "log2_hashmap_size.*from 0 to 30"),
    (encoding, grid(per_level_scale=0), "per_level_scale.*positive"),
    (encoding, grid(per_level_scale=1e30), "finest resolution"),
    (encoding, grid(otype="DenseGrid", base_resolution=4096), "level 0 would have 68719476736"),
    (encoding, grid(hash="Rng"), "one of CoherentPrime, but is 'Rng'"),
    (encoding, composite(), "one or more encodings"),
    (encoding, composite({}, {}), "only one nested encoding may omit"),
    (encoding, composite(TWO, TWO), r"\['nested'\]\[1\].*inputs 2 to 3.*only 3"),
    (encoding, composite(TWO, {}, reduction="Sum"), r"one width, but theirs are \[32, 16\]"),
    (encoding, composite({"otype": "SphericalHarmonics", **TWO}), "3 input dims, but was given 2"),
    (encoding, composite(*[{}] * 257), "256 nested encodings"),
    (encoding, nested_deeply(17), "nested 16 deep"),
    (encoding, containing_itself(), "nested 16 deep"),
]


@pytest.mark.parametrize(("make", "config", "message"), WRONG, ids=range(len(WRONG)))
def test_a_wrong_config_is_named(make, config, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(config)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: encoding(grid(), 0), "n_input_dims must be an integer from 1 to 65536, but is 0"),
        (lambda: encoding(grid(), 8), "1 to 7 input dims, but was given 8"),
        (lambda: encoding({}, 5000), "at most 65536 features, but gives 80000"),
        (lambda: encoding(grid(), n_output_dims=7), "n_output_dims.*from 8 to"),
        (lambda: network({}, dtype=torch.int8), "dtype must be.*torch.float16.*but is torch.int8"),
        (lambda: network({}, output_dtype="float"), "output_dtype must be"),
        (lambda: network({}, seed=0.5), "seed must be an integer"),
        (lambda: tnn.NetworkWithInputEncoding(3, 1, {"otype": "Empty"}, {}), "no features"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_composites_nest_to_the_limit():
    assert encoding(nested_deeply(16))._spec == encoding({"otype": "Identity"})._spec


def test_a_child_left_with_no_inputs_is_dropped():
    config = composite(grid(n_dims_to_encode=3), {"otype": "Identity"})
    modules = [
        tnn.NetworkWithInputEncoding(3, 1, c, mlp(), device="meta") for c in (config, grid())
    ]
    assert modules[0]._spec == modules[1]._spec


def test_initial_values():
    module = tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(64, 2))
    sine = tnn.Network(3, 2, mlp(64, 1, "Sine"))
    views = [*module.weights(), torch.cat(module.tables()), *sine.weights()]
    bounds = [(6 / 80) ** 0.5, (6 / 128) ** 0.5, (6 / 80) ** 0.5, 1e-4, 30 / 16, (6 / 64) ** 0.5]
    assert [float(view.abs().max()) for view in views] == pytest.approx(bounds, rel=0.02)
