"""Compiles the encodings' CUDA kernels with no GPU, and checks which ones each model gets."""

import pytest
import torch
from dry_run import open_dry_run

import tiny_dpcpp_nn as tdnn
from support import grid, mlp
from tiny_dpcpp_nn import _backends, _native

NGP = grid(n_levels=16, log2_hashmap_size=19, base_resolution=16, per_level_scale=1.4472692)
IMAGE = grid(n_levels=16, log2_hashmap_size=15, base_resolution=16, per_level_scale=1.5)


@pytest.fixture
def kernels_of(monkeypatch, request):
    """Runs a module on a CUDA back end that launches nothing, and names the kernels it loaded."""
    reports = []
    try:
        native = open_dry_run(90, reports.append)
    except _native.Unavailable as error:
        pytest.skip(str(error))
    backend = _backends.Backend("cuda", torch.device("cpu"), request.node.name, native, lambda: 0)
    monkeypatch.setattr(_backends, "select", lambda *_: backend)

    def run(module, n_rows, wants_dx=False):
        y = module(torch.empty(n_rows, module.n_input_dims, requires_grad=wants_dx))
        if y.requires_grad:
            y.backward(y.detach())
        assert [report.type for report in reports if report.spill_bytes or report.stack_bytes] == []
        return " ".join(report.type for report in reports)

    return run


@pytest.mark.parametrize(
    ("n_inputs", "config", "n_rows", "expected"),
    [
        (3, NGP, 2**20, ["GridForward<", "PairingSink", "GridLocalScatter"]),
        (2, IMAGE, 2**18, ["GridLocalForward<", "WordsToRows", "GridLocalScatter"]),
        (3, grid(n_features_per_level=8), 100, ["GridForward<", "FloatSink<4>"]),
    ],
    ids=["large-table", "small-table", "few-rows"],
)
def test_bare_grid(kernels_of, n_inputs, config, n_rows, expected):
    kernels = kernels_of(tdnn.Encoding(n_inputs, config, device="cpu"), n_rows)
    assert [name for name in expected if name not in kernels] == []


@pytest.mark.parametrize(
    ("n_inputs", "config", "n_rows", "expected"),
    [
        (3, NGP, 2**10, ",3,2,0,32,65504,1>>"),
        (3, NGP, 2**20, "CastTable"),
        (2, IMAGE, 2**18, "GridLocalForward"),
        (3, NGP | {"log2_hashmap_size": 21}, 2**20, "GridForward<"),
        (3, NGP, 2**18, ",3,2,0,32,65504,6>>"),
    ],
    ids=["few-rows", "many-rows", "small-table", "table-over-the-cache", "sweeps"],
)
def test_grid_with_network(kernels_of, n_inputs, config, n_rows, expected):
    """The numbers that end a TableSource are its TableLayout."""
    module = tdnn.NetworkWithInputEncoding(n_inputs, 16, config, mlp(64, 1), device="cpu")
    with torch.no_grad():
        assert expected in kernels_of(module, n_rows)


def test_the_input_gradient_comes_from_slopes(kernels_of):
    kernels = kernels_of(tdnn.Encoding(3, NGP, device="cpu"), 2**20, wants_dx=True)
    assert "GridFromSlopes<" in kernels and "GridInputGradient<" not in kernels


def test_formulas_have_no_kernels_of_their_own_before_a_network(kernels_of):
    nested = [{"otype": "SphericalHarmonics", "n_dims_to_encode": 3}, {"otype": "Identity"}]
    config = {"otype": "Composite", "nested": nested}
    module = tdnn.NetworkWithInputEncoding(19, 3, config, mlp(32, 1), device="cpu")
    kernels = kernels_of(module, 1000, wants_dx=True).split()
    assert [name.split("<")[0] for name in kernels] == [
        "mlp::Forward",
        "mlp::Backward",
        "mlp::Maxima",  # finds the gradient's scale
        "mlp::Reduce",
    ]


@pytest.mark.parametrize(
    ("n_inputs", "otype", "network", "expected"),
    [(14, "NRC", mlp(64, 2), "StagedSource<"), (3, "Frequency", mlp(128, 8), "Pack<WarpGroups")],
    ids=["staged", "paged"],
)
def test_inference_through_formulas(kernels_of, n_inputs, otype, network, expected):
    module = tdnn.NetworkWithInputEncoding(n_inputs, 3, {"otype": otype}, network, device="cpu")
    with torch.no_grad():
        assert expected in kernels_of(module, 1000)


@pytest.mark.parametrize("n_rows", [2**10, 2**20])
def test_a_change_of_active_levels_loads_no_kernel(kernels_of, n_rows):
    module = tdnn.NetworkWithInputEncoding(3, 1, NGP, mlp(16, 1), device="cpu")
    module.n_active_levels = 0
    first = kernels_of(module, n_rows, wants_dx=True)
    for module.n_active_levels in (1, 9, 16):
        assert kernels_of(module, n_rows, wants_dx=True) == first
