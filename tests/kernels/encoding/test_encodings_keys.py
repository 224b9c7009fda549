"""bounds, dims_to_encode, initial_range and n_active_levels."""

import copy
import pickle
import warnings

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize

PLANES = ([0, 1], [0, 2], [1, 2])


def composite(*nested, **more):
    return {"otype": "Composite", "nested": list(nested), **more}


def exact(n_inputs, config, params=None):
    module = tnn.Encoding(n_inputs, config, device="cpu", dtype=torch.float64)
    if params is None:
        return randomize(module)
    module.set_params(params)
    return module


def make(backend, n_inputs, config, network=None):
    if network:
        module = tnn.NetworkWithInputEncoding(n_inputs, 2, config, network)
    else:
        module = tnn.Encoding(n_inputs, config, dtype=torch.float32)
    assert module.backend == backend.name
    return randomize(module)


@pytest.mark.parametrize(
    "bounds",
    [[-1, 1], [[-1, 0, 2], [1, 3, 2.5]], (-1.5, [1, 2, 3]), torch.tensor([[-1.0] * 3, [3.0] * 3])],
    ids=str,
)
def test_bounds_are_mapped_onto_the_unit_cube(bounds):
    bounded = exact(3, grid(bounds=bounds))
    low, high = (torch.as_tensor(end, dtype=torch.float64) for end in bounds)
    unit = torch.rand(50, 3, dtype=torch.float64)
    expected = exact(3, grid(), bounded.params)(unit)
    torch.testing.assert_close(bounded(low + unit * (high - low)), expected)


@pytest.mark.parametrize(
    "child",
    [
        grid(),
        {"otype": "SphericalHarmonics"},
        {"otype": "Frequency", "n_frequencies": 2},
        composite({"otype": "Identity", "n_dims_to_encode": 1}, grid()),
    ],
    ids=["grid", "harmonics", "frequency", "composite"],
)
def test_a_list_picks_the_inputs_and_the_others_go_to_the_rest(child):
    listed = exact(5, composite({**child, "dims_to_encode": [3, 0, 1]}, {"otype": "Identity"}))
    x = torch.rand(20, 5, dtype=torch.float64)
    expected = torch.cat([exact(3, child, listed.params)(x[:, [3, 0, 1]]), x[:, [2, 4]]], 1)
    torch.testing.assert_close(listed(x), expected)


MAPPED = {
    "bounds": grid(bounds=[[-1, -2, -1], [2, 3, 2.5]], interpolation="Smoothstep"),
    "triplane": composite(*(grid(dims_to_encode=p, bounds=[-1, 2]) for p in PLANES)),
    "product": composite(*(grid(dims_to_encode=p) for p in PLANES), reduction="Product"),
    "shuffled": composite(
        {"otype": "SphericalHarmonics", "degree": 3, "dims_to_encode": [2, 0, 1]},
        {"otype": "Frequency", "n_frequencies": 2, "dims_to_encode": [2, 0]},
        grid(dims_to_encode=[2, 1, 0]),
    ),
}


@pytest.mark.sampled("bounds-None", "shuffled-None", "triplane-network1")
@pytest.mark.parametrize("network", [None, mlp(32, 1, "Softplus")])
@pytest.mark.parametrize("name", MAPPED)
def test_kernels_map_the_inputs(backend, name, network):
    module = make(backend, 3, MAPPED[name], network)
    assert_matches_reference(module, draw_inputs(module, 131, -0.2, 1.2), order=2)


def test_initial_range_changes_its_own_grid_alone():
    def tables(**keys):
        config = composite(grid(n_dims_to_encode=2, **keys), grid())
        return tnn.NetworkWithInputEncoding(4, 1, config, mlp(), device="cpu").tables()

    usual, changed = tables(), tables(initial_range=[0.1, 0.5])
    first = torch.cat(changed[:4])
    assert 0.1 <= first.min() < 0.11 and 0.49 < first.max() <= 0.5
    assert first.mean().item() == pytest.approx(0.3, abs=0.02)
    assert all(map(torch.equal, usual[4:], changed[4:]))
    assert torch.cat(tables(initial_range=(1, 1))[:4]).eq(1).all()


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("n_active", [0, 1, 3])
def test_inactive_levels_give_zero_and_get_no_gradient(any_backend, n_active, is_deterministic):
    module = make(any_backend, 3, grid())
    x = draw_inputs(module, 70)
    whole = module(x)
    whole.sum().backward()
    gradient, module.params.grad = module.params.grad, None
    module.n_active_levels = n_active
    torch.use_deterministic_algorithms(is_deterministic)
    try:
        y = module(x)
        y.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert module.backend == any_backend.name
    assert torch.equal(y[:, : 2 * n_active], whole[:, : 2 * n_active])
    assert not y[:, 2 * n_active :].any()
    n_params = sum(table.numel() for table in module.tables()[:n_active])
    torch.testing.assert_close(module.params.grad[:n_params], gradient[:n_params])
    assert not module.params.grad[n_params:].any()


@pytest.mark.sampled("141-network1", "20001-None")
@pytest.mark.parametrize("network", [None, mlp(32, 1, "Softplus")])
@pytest.mark.parametrize("n_rows", [141, 20_001])
def test_active_levels_to_second_order(backend, n_rows, network):
    module = make(
        backend, 3, grid(n_levels=18 if n_rows < 200 else 5, per_level_scale=1.2), network
    )
    module.n_active_levels = 3
    assert_matches_reference(module, draw_inputs(module, n_rows), order=2)


def test_backward_uses_the_levels_of_its_own_forward(any_backend):
    module = make(any_backend, 3, grid())
    y = module(draw_inputs(module, 30))
    module.n_active_levels = 1
    y.sum().backward()
    assert module.params.grad[-module.tables()[-1].numel() :].any()


def test_copies_keep_the_keys_and_the_active_levels():
    config = composite(*(grid(dims_to_encode=p, bounds=[-1, 2]) for p in PLANES), reduction="Sum")
    module = randomize(tnn.NetworkWithInputEncoding(3, 2, config, mlp(), device="cpu"))
    x = torch.rand(20, 3)
    whole = module(x)
    assert module.n_active_levels == 4
    module.n_active_levels = 2
    assert not torch.allclose(module(x), whole)
    for original in (module, module.to_torch()):
        for same in (original, copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
            torch.testing.assert_close(same(x), module(x))
    module.n_active_levels = None
    assert list(module.state_dict()) == ["params"]
    assert torch.equal(module(x), whole)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"bounds": 1}, r"\['bounds'\] must be \[low, high\]"),
        ({"bounds": [0, 1, 2]}, r"\['bounds'\] must be \[low, high\]"),
        ({"bounds": [[0, 0], 1]}, r"\['bounds'\]\[0\] must be .* 3 inputs"),
        ({"bounds": [0, [1, 1, "2"]]}, r"\['bounds'\]\[1\]\[2\] must be"),
        ({"bounds": [0, float("inf")]}, r"\['bounds'\]\[1\] must be"),
        ({"bounds": [1, 1 + 1e-9]}, r"\['bounds'\] must have each high above its low"),
        ({"bounds": [-3e38, 3e38]}, r"\['bounds'\] must have each high above its low"),
        ({"initial_range": 0.1}, r"\['initial_range'\] must be \[low, high\]"),
        ({"initial_range": [1, 0]}, "low at most high"),
        ({"initial_range": [0, float("nan")]}, r"\['initial_range'\]\[1\] must be"),
        ({"dims_to_encode": 2}, r"\['dims_to_encode'\] must be a list"),
        ({"dims_to_encode": [0, 3]}, r"\['dims_to_encode'\]\[1\] must be .* 0 to 2"),
        ({"dims_to_encode": [1, 1]}, "each input once"),
        ({"dims_to_encode": [0, 1], "n_dims_to_encode": 3}, "n_dims_to_encode is 3"),
        ({"dims_to_encode": [0], "dims_to_encode_begin": 0}, "only one of"),
    ],
    ids=str,
)
def test_a_bad_key_is_named(keys, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tnn.Encoding(3, composite(grid(**keys)))


@pytest.mark.parametrize("value", [-1, 5, 1.5, "2", True])
def test_a_bad_number_of_active_levels_changes_nothing(value):
    module = tnn.Encoding(3, grid())
    with pytest.raises((TypeError, ValueError), match=r"n_active_levels must be .* 0 to 4"):
        module.n_active_levels = value
    assert module.n_active_levels == 4


def test_active_levels_need_a_grid():
    with pytest.raises(ValueError, match="needs a grid"):
        tnn.Network(3, 1, mlp()).n_active_levels = 1


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"n_levels": 8, "base_resolution": 4}, "is a OneBlob, which ignores n_levels, base_res"),
        (composite({"log2_hashmap_size": 15}), r"\['nested'\]\[0\] has no 'otype'"),
        (composite(grid(), bounds=[-1, 1]), r"\['bounds'\] is ignored. Only a grid"),
        (grid(dims_to_encode=[0, 1]), "Only a Composite's child"),
    ],
)
def test_a_misplaced_key_gets_one_warning(config, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        module = tnn.Encoding(3, config)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        copy.deepcopy(module)
