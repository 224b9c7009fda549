"""Encodings inside a network's kernels, with their parts at every place in a tile."""

import os

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    draw_inputs,
    fused_backend,
    grid,
    mlp,
    randomize,
    reference_of,
)


def child(otype, *inputs, **more):
    return {"otype": otype, "dims_to_encode": list(inputs), **more}


def composite(*nested):
    return {"otype": "Composite", "nested": list(nested)}


def harmonics(degree, *inputs):
    return child("SphericalHarmonics", *inputs, degree=degree)


FORMULAS = {
    "nrc": (14, {"otype": "NRC"}),
    "frequency": (3, {"otype": "Frequency", "n_frequencies": 10}),
    "direction": (19, composite(harmonics(4, 0, 1, 2), {"otype": "Identity"})),
    "padded-harmonics": (3, {"otype": "SphericalHarmonics", "degree": 6}),
    "odd-columns": (
        7,
        composite(
            child("Identity", 0, scale=-1.5, offset=0.25),
            child("Frequency", 1, 2, n_frequencies=3),
            child("OneBlob", 3, 4, n_bins=5),
            child("TriangleWave", 5, 6, n_frequencies=19),
        ),
    ),
    "shared-inputs": (
        6,
        composite(
            child("Identity", 0, 1),
            harmonics(5, 4, 0, 1),
            child("OneBlob", 1, 2, n_bins=2),
            child("OneBlob", 0, n_bins=1),
            child("Frequency", 0, 1, n_frequencies=1),
        ),
    ),
    "many-tiles": (5, {"otype": "OneBlob", "n_bins": 58}),
}
WITH_GRIDS = {
    "grid-last": (
        3,
        composite(
            child("Identity", 0, 1, 2),
            grid(n_levels=15, per_level_scale=1.2, dims_to_encode=[0, 1, 2]),
        ),
    ),
    "grid-first": (6, composite(grid(n_levels=9, dims_to_encode=[0, 1, 2]), harmonics(4, 3, 4, 5))),
    "two-grids": (
        5,
        composite(grid(dims_to_encode=[0, 1]), child("OneBlob", 4), grid(dims_to_encode=[2, 3])),
    ),
}
ENCODINGS = FORMULAS | WITH_GRIDS


def make(backend, name, network, **options):
    n_inputs, config = ENCODINGS[name]
    module = randomize(tnn.NetworkWithInputEncoding(n_inputs, 3, config, network, **options))
    assert module.backend == fused_backend(backend, module)
    return module


@pytest.mark.sampled("odd-columns", "shared-inputs", "grid-first")
@pytest.mark.parametrize("name", ENCODINGS)
def test_to_second_order(backend, name):
    module = make(backend, name, mlp(32, 1, "Softplus"))
    assert_matches_reference(module, draw_inputs(module, 333, -0.1, 1.1), order=2)


@pytest.mark.sampled()
@pytest.mark.parametrize(
    ("name", "network", "dtype"),
    [
        ("nrc", mlp(64, 5, "Tanh"), torch.float16),
        ("direction", mlp(64, 2, "SiLU", bias=True), torch.bfloat16),
        ("frequency", mlp(128, 2, "Softplus"), torch.float16),
        ("grid-last", mlp(16, 0), torch.float16),
    ],
    ids=["nrc", "direction", "frequency", "grid-last"],
)
def test_many_rows(backend, name, network, dtype):
    module = make(backend, name, network, dtype=dtype if backend.is_gpu_code else None)
    n_rows = 3001 if backend.device.type == "cpu" else 150_001
    assert_matches_reference(module, draw_inputs(module, n_rows))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", ["padded-harmonics", "odd-columns", "shared-inputs"])
def test_where_a_lane_computes_a_whole_row(backend, name):
    module = make(backend, name, mlp(64, 1, "Softplus"))
    for n_rows in (5, 1043):
        assert_matches_reference(module, draw_inputs(module, n_rows, -0.1, 1.1))


@pytest.mark.sampled("x-odd-columns", "params-odd-columns")
@pytest.mark.parametrize("name", ["odd-columns", "grid-first"])
@pytest.mark.parametrize("wanted", ["x", "params"])
def test_one_gradient_alone(backend, name, wanted):
    module = make(backend, name, mlp(32, 1, "Softplus"))
    x = draw_inputs(module, 100)

    def gradient(module, x):
        module.requires_grad_(wanted == "params")
        x = x.detach().requires_grad_(wanted == "x")
        return torch.autograd.grad(module(x).sum(), x if wanted == "x" else module.params)[0]

    assert_close(
        gradient(module, x), gradient(reference_of(module), x.cpu()), TOLERANCE[module.dtype]
    )


@pytest.mark.sampled("odd-columns")
@pytest.mark.parametrize("name", FORMULAS)
def test_no_features_are_kept(backend, name):
    if backend.name != "cuda" or os.environ.get("TINY_DPCPP_NN_POLICY") == "intel":
        pytest.skip("only NVIDIA's policy computes formulas in backward")
    module = make(backend, name, mlp(32, 1, "Softplus"))
    x, saved = draw_inputs(module, 50), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.shape) or t, lambda t: t
    ):
        module(x)
    assert saved == [x.shape, module.params.shape]


@pytest.mark.sampled("odd-columns")
@pytest.mark.parametrize("name", ["odd-columns", "direction", "grid-first"])
def test_a_nan_input_stays_in_its_row(backend, name):
    module = make(backend, name, mlp(32, 1, "Softplus"))
    x = draw_inputs(module, 40)
    clean = module(x)
    for column in (0, 3, -1):
        dirty = x.clone()
        dirty[17, column] = torch.nan
        y = module(dirty)
        assert y[17].isnan().all()
        assert torch.equal(y[:17], clean[:17]) and torch.equal(y[18:], clean[18:])
