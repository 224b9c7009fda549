"""Every plan that a device may choose gives the reference's results."""

import pytest
import torch
from dry_run import open_arc

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    derivatives,
    draw_inputs,
    grid,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends import executor, tuning
from tiny_dpcpp_nn._backends.ahead import Step

on_gpu_code = pytest.mark.parametrize("backend", ["cuda", "sycl"], indirect=True)
HALF = {"dtype": torch.float16}
HARMONICS = {"otype": "SphericalHarmonics", "degree": 2, "n_dims_to_encode": 3}
# With gather_percent at 0, each level is a pass.
PLANS = {
    "rows": {"gather_percent": 0, "columns": False},
    "columns": {"gather_percent": 0, "columns": True},
    "cast": {"gather_percent": 0, "columns": True, "casts_table": True, "local_gather": False},
    "apart": {"gather_percent": 0, "scatter_percent": 0, "fuses": False, "local_scatter": False},
    "wide": {"wide_backward": True, "groups_percent": 300, "backward_percent": 50},
}


def choose(backend, monkeypatch, **choices):
    chosen = tuning.with_choices(_backends.select(backend.name, backend.device), choices)
    object.__setattr__(chosen, "settings", choices)  # so that no other test's executor is shared
    monkeypatch.setattr(_backends, "select", lambda *_: chosen)


@on_gpu_code
@pytest.mark.parametrize("kind", ["bare", "network", "composite"])
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.sampled("columns-bare", "cast-network", "columns-composite")
def test_each_plan_is_right(backend, monkeypatch, plan, kind):
    choose(backend, monkeypatch, **PLANS[plan], constant_sizes=plan == "cast")
    config = grid(n_levels=11, log2_hashmap_size=8, per_level_scale=1.2)
    network = mlp(64 if plan == "wide" else 16, 1, "Tanh")  # With fewer levels, a ReLU might flip.
    if kind == "bare":
        module = tnn.Encoding(3, config, **HALF)
    elif kind == "network":
        module = tnn.NetworkWithInputEncoding(3, 3, config, network, **HALF)
    else:
        nested = {"otype": "Composite", "nested": [HARMONICS, config]}
        module = tnn.NetworkWithInputEncoding(6, 3, nested, network, **HALF)
    assert module.backend == backend.name
    x = draw_inputs(randomize(module), 301)
    assert_matches_reference(module, x)
    with torch.no_grad():
        inferred = module(x)
    torch.testing.assert_close(inferred, module(x))
    module.n_active_levels = 5
    assert_matches_reference(module, x)


@pytest.mark.parametrize("backend", ["cuda", "sycl_xmx16"], indirect=True)
@pytest.mark.parametrize(
    ("sizes", "keys"),
    [
        ((32, 64, 2, 3), {"output_activation": "Sigmoid"}),
        ((70, 32, 3, 40), {"activation": "SiLU", "bias": True}),
        ((5, 16, 6, 17), {}),
    ],
    ids=["64", "32", "16"],
)
@pytest.mark.every_layout
@pytest.mark.sampled("64")
def test_backward_in_local_memory_is_right(backend, monkeypatch, sizes, keys):
    monkeypatch.setenv("TINY_DPCPP_NN_POLICY", "intel")
    choose(backend, monkeypatch, local_backward=True, constant_sizes=True)
    n_inputs, width, depth, n_outputs = sizes
    module = randomize(tnn.Network(n_inputs, n_outputs, mlp(width, depth, **keys), **HALF))
    (launches,) = [list(each.likely_launches()) for each in module._plan.executors]
    assert any(launch.type.endswith(",1,true>") for launch in launches)
    assert_matches_reference(module, draw_inputs(module, 1301 if backend.is_emulated else 70001))


def large_grid(n_dims, n_features, n_levels, **keys):
    keys = {"log2_hashmap_size": 19, "base_resolution": 48 if n_dims > 2 else 256} | keys
    return grid(n_dims_to_encode=n_dims, n_features_per_level=n_features, n_levels=n_levels, **keys)


def plain(n_dims):
    return {"otype": "Identity", "n_dims_to_encode": n_dims}


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("nested", "n_outputs", "width", "dtype"),
    [
        ([large_grid(3, 2, 16)], 16, 64, torch.float16),
        ([plain(2), large_grid(3, 2, 11, interpolation="Smoothstep")], 33, 32, torch.bfloat16),
        ([plain(3), large_grid(2, 1, 14, log2_hashmap_size=20), plain(1)], 3, 16, torch.float16),
        ([HARMONICS, large_grid(3, 4, 7)], 1, 64, torch.float16),
        ([large_grid(4, 8, 5, base_resolution=12)], 5, 32, torch.float16),
    ],
    ids=["ngp", "offset", "one-feature", "harmonics", "eight-features"],
)
def test_a_network_sweeps_a_large_table(backend, nested, n_outputs, width, dtype):
    """A long batch repeats some rows. Their results must be right, and the same in each repeat."""
    n_inputs = sum(part["n_dims_to_encode"] for part in nested)
    encoding = {"otype": "Composite", "nested": nested}
    module = randomize(
        tnn.NetworkWithInputEncoding(
            n_inputs, n_outputs, encoding, mlp(width, 1, "Tanh"), dtype=dtype
        )
    )
    (ran,) = module._plan.executors
    x, tolerance = draw_inputs(module, 1021), TOLERANCE[dtype]
    dy = (torch.randn(len(x), n_outputs) / 16).to(module.device, dtype)
    if _native.is_tuned_for(ran.backend.native):
        kernels = [launch.type for launch in ran.likely_launches(Step(61 * len(x)))]
        assert any("TableSource<" in name and not name.endswith(",1>>") for name in kernels)

    for n_repeats, module.n_active_levels in [(61, None), (331, 3)]:
        expected = derivatives(reference_of(module), x.cpu(), dy.cpu())
        got = derivatives(module, x.repeat(n_repeats, 1), dy.repeat(n_repeats, 1))
        assert_close(got.pop("dparams") / n_repeats, expected["dparams"], tolerance, "dparams")
        with torch.no_grad():
            inferred = module(x.repeat(n_repeats, 1))
        for name, whole in [*got.items(), ("y", inferred)]:
            first = whole[: len(x)]
            assert_close(first, expected[name], tolerance, name)
            assert torch.equal(whole, first.repeat(n_repeats, 1)), name


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("width", "depth", "activation", "bias"), [(128, 6, "ReLU", False), (112, 12, "Tanh", True)]
)
def test_a_deep_network_runs_in_segments(backend, width, depth, activation, bias):
    config = mlp(width, depth, activation, bias=bias)
    module = randomize(tnn.NetworkWithInputEncoding(3, 5, {"otype": "Frequency"}, config))
    assert_matches_reference(module, draw_inputs(module, 1001))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "depth", "keys"),
    [
        (150, 145, 7, {"bias": True}),
        (9, 3, 21, {}),
        (500, 3, 8, {}),
        (9, 3, 6, {"skip_layers": [2]}),
    ],
    ids=["pages", "many-pages", "too-many-inputs", "skip"],
)
def test_streamed_weights_come_round_again(backend, n_inputs, n_outputs, depth, keys):
    """Each work-group takes several sets of rows, and each row must be as it is in the first."""
    module = randomize(tnn.Network(n_inputs, n_outputs, mlp(128, depth, "Tanh", **keys)))
    x = draw_inputs(module, 301)
    with torch.no_grad():
        y = module(x)
        assert_close(y, reference_of(module)(x.cpu()), TOLERANCE[module.dtype])
        assert torch.equal(module(x.repeat(400, 1)), y.repeat(400, 1))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.sampled("1")
def test_a_call_whose_workspace_is_too_large_takes_its_rows_in_ranges(backend, monkeypatch, order):
    module = randomize(tnn.NetworkWithInputEncoding(3, 3, grid(), mlp(16, 1)))
    ranges, n_ranges = executor._WorkspaceTooLargeError.ranges, []

    def counted(error, n_rows):
        n_ranges.append(len(ranges(error, n_rows)))
        return ranges(error, n_rows)

    monkeypatch.setattr(executor._WorkspaceTooLargeError, "ranges", counted)
    monkeypatch.setattr(executor, "MAX_WORKSPACE_BYTES", 1)
    assert_matches_reference(module, draw_inputs(module, 601), order=order)
    assert set(n_ranges) == {3}


def test_on_an_arc_no_allocation_of_ours_reaches_4_gib():
    """At 2^27 rows, as a mesh of 512^3 points has. No memory is touched."""
    config = grid(n_levels=16, log2_hashmap_size=19, base_resolution=16, per_level_scale=1.45)
    spec = tnn.NetworkWithInputEncoding(3, 1, config, mlp(64, 2, "Softplus"), device="meta")._spec
    backend = _backends.Backend("sycl", torch.device("cpu"), None, open_arc("xmx8", id), lambda: 0)
    sizes, real = [], executor.NativeExecutor(spec, torch.float16, torch.float16, backend)
    real.new_workspace = lambda n_bytes: sizes.append(n_bytes) or torch.empty(64)
    x, params = torch.empty(1, 3).expand(2**27, 3).requires_grad_(), torch.empty(spec.n_params)
    y, saved = real.forward(x, params, True)
    assert saved.features is None and not saved.private
    for v in (None, x):
        real.backward(x, params, y, v, saved, (False, True, False))
    assert 2**30 < max(sizes) < 2**32
