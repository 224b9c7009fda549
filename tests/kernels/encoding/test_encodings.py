"""The encodings with no parameters, and composites, against the float64 reference."""

import pytest
import torch

import tiny_dpcpp_nn as tdnn
from support import assert_matches_reference, assert_same_gradients, draw_inputs, grid, randomize

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

FORMULAS = {
    "identity": (5, {"otype": "Identity", "scale": -1.5, "offset": 0.25}),
    "frequency": (3, {"otype": "Frequency", "n_frequencies": 5}),
    "frequency-20-octaves": (2, {"otype": "Frequency", "n_frequencies": 20}),
    "triangle-wave": (3, {"otype": "TriangleWave", "n_frequencies": 13}),
    "one-blob": (3, {"otype": "OneBlob", "n_bins": 16}),
    "one-blob-2-bins": (1, {"otype": "OneBlob", "n_bins": 2}),
    "nrc": (10, {"otype": "NRC"}),
}


def child(otype, n_dims, begin=None, **more):
    config = {"otype": otype, "n_dims_to_encode": n_dims, **more}
    return config if begin is None else {**config, "dims_to_encode_begin": begin}


def grid_child(n_dims, begin=None, **changes):
    config = grid(**changes)
    return child(config.pop("otype"), n_dims, begin, **config)


COMPOSITES = {
    "odd-columns": [child("Identity", 1), child("Frequency", 2, n_frequencies=3), grid_child(3)],
    "shared-inputs": [grid_child(3, 0), child("Identity", 4, 1), grid_child(2, 2)],
    "unread-inputs": [child("Identity", 1, 4), grid_child(2, 1)],
    "empty-child": [child("Empty", 3), child("SphericalHarmonics", 3, degree=3)],
    # 27 entries of one feature leave the second table aligned to a single float.
    "unaligned-table": [
        grid_child(3, type="Tiled", base_resolution=3, n_levels=1, n_features_per_level=1),
        grid_child(3),
    ],
}


def encoding(backend, n_inputs, config, dtype=torch.float32, **options):
    module = randomize(tdnn.Encoding(n_inputs, config, dtype=dtype, **options))
    assert module.backend == backend.name
    return module


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_formula(backend, name, dtype):
    module = encoding(backend, *FORMULAS[name], dtype)
    assert_matches_reference(module, draw_inputs(module, 131))


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_outside_the_unit_interval(backend, name):
    module = encoding(backend, *FORMULAS[name])
    assert_matches_reference(module, draw_inputs(module, 300, low=-3, high=4), order=2)


@pytest.mark.parametrize("degree", range(1, 9))
def test_spherical_harmonics(backend, degree):
    config = {"otype": "SphericalHarmonics", "degree": degree}
    module = encoding(backend, 3, config, DTYPES[degree % 3])
    directions = torch.nn.functional.normalize(torch.randn(257, 3, device=backend.device))
    assert_matches_reference(module, (directions + 1) / 2)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(backend, name, dtype):
    module = encoding(backend, 6, {"otype": "Composite", "nested": COMPOSITES[name]}, dtype)
    assert_matches_reference(module, draw_inputs(module, 77), order=2)


@pytest.mark.parametrize("config", [{"otype": "SphericalHarmonics", "degree": 3}, grid()], ids=str)
def test_padded_output(backend, config):
    module = encoding(backend, 3, config, n_output_dims=19)
    assert_matches_reference(module, draw_inputs(module, 40), order=2)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_nan_input_shows_in_its_own_row_alone(backend, name):
    module = encoding(backend, *FORMULAS[name])
    x = draw_inputs(module, 9)
    clean = module(x)
    x[4] = torch.nan
    y = module(x)
    assert y[4].isnan().all()
    assert torch.equal(y[:4], clean[:4]) and torch.equal(y[5:], clean[5:])


@pytest.mark.parametrize("n_rows", [0, 1])
def test_tiny_batches(backend, n_rows):
    config = {"otype": "Composite", "nested": COMPOSITES["odd-columns"]}
    module = encoding(backend, 6, config)
    assert_matches_reference(module, draw_inputs(module, n_rows))


SECOND_ORDER = {**FORMULAS, "one-blob-1-bin": (2, {"otype": "OneBlob", "n_bins": 1})}
SECOND_ORDER |= {
    f"harmonics-{n}": (3, {"otype": "SphericalHarmonics", "degree": n}) for n in (1, 4, 8)
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_a_loss_on_features_and_their_gradient_is_native(backend, monkeypatch, name):
    module = encoding(backend, *SECOND_ORDER[name])
    x, weights = draw_inputs(module, 67, -2, 3), torch.randn(67, module.n_output_dims)

    def gradient(module, x):
        x = x.detach().requires_grad_()
        total = (module(x) * weights.to(x.device)).sum()
        (dx,) = torch.autograd.grad(total, x, create_graph=True)
        return torch.autograd.grad(dx.square().sum() / dx.detach().norm().clamp_min(1) + total, x)

    monkeypatch.setattr("tiny_dpcpp_nn._autograd.rules.composed_backward", None)
    assert_same_gradients(gradient, module, x)
