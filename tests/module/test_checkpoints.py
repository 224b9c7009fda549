"""Loading what tiny-cuda-nn, Intel's package and earlier releases stored."""

import pickle
import pickletools
from pathlib import Path

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, draw_inputs, grid, mlp, randomize

STORED = sorted((Path(__file__).parents[1] / "stored").glob("[0-9]*"))
WIDTH = 32


def intel_matrices(n_hidden_layers=2):
    return (torch.rand(n_hidden_layers + 1, WIDTH, WIDTH) - 0.5) * 0.6


def interleave(matrices):
    i, j = torch.meshgrid(torch.arange(WIDTH), torch.arange(WIDTH), indexing="ij")
    packed = torch.empty(len(matrices), WIDTH * WIDTH)
    packed[:, (i - i % 2) * WIDTH + 2 * j + i % 2] = matrices
    return packed.view(-1, 1)


def assert_computes(module, x, features, matrices, padding):
    values = torch.nn.functional.pad(features.cpu(), (0, WIDTH - features.shape[1]), value=padding)
    for matrix in matrices[:-1]:
        values = (values @ matrix).tanh()
    expected = (values @ matrices[-1])[:, : module.n_output_dims]
    assert_close(module(x), expected, TOLERANCE[module.dtype])


@pytest.mark.parametrize(
    ("n_inputs", "depth", "bias", "use_bias"),
    [
        (5, 2, False, True),
        (5, 0, False, True),
        (5, 2, False, False),
        (16, 1, True, True),
        (32, 2, False, True),
    ],
)
@pytest.mark.sampled
def test_intel_network(backend, n_inputs, depth, bias, use_bias):
    module = tnn.Network(n_inputs, 3, mlp(WIDTH, depth, "Tanh", bias=bias), use_bias=use_bias)
    matrices, x = intel_matrices(depth), draw_inputs(module, 9)
    torch.nn.Sequential(module).load_state_dict({"0.params": interleave(matrices)})
    assert_computes(module, x, x, matrices, float(use_bias))
    loaded = module.get_params()
    randomize(module).set_params(matrices.view(-1, 1))
    assert torch.equal(module.params, loaded)


@pytest.mark.parametrize(
    ("config", "padding"), [(grid(), 0), ({"otype": "SphericalHarmonics", "degree": 3}, 1)]
)
@pytest.mark.sampled
def test_intel_network_with_encoding(backend, config, padding):
    encoding = randomize(tnn.Encoding(3, config, dtype=torch.float32))
    module = tnn.NetworkWithInputEncoding(3, 2, mlp(WIDTH, 2, "Tanh"), config)
    matrices, x = intel_matrices(), draw_inputs(module, 9)
    table = encoding.get_params()[:, None] if padding == 0 else torch.zeros(1)
    state = {"encoding.params": table, "network.params": interleave(matrices)}
    state |= {f"network_with_encoding.{i}.params": value for i, value in enumerate(state.values())}
    module.load_state_dict(state)
    assert len(state) == 4
    assert_computes(module, x, encoding(x), matrices, padding)
    module.set_params(-matrices.flatten())
    assert_computes(module, x, encoding(x), -matrices, padding)


@pytest.mark.parametrize("state", [{}, {"params": torch.ones(1)}, {"params": torch.ones(1, 1)}])
def test_intel_encoding_without_parameters(state):
    module = tnn.Encoding(3, {"otype": "Identity"})
    assert module.load_state_dict(state) == ([], [])


def test_intel_bias_with_no_place_is_refused():
    module = tnn.Network(16, 3, mlp(WIDTH))
    before = module.get_params()
    with pytest.raises(RuntimeError, match=r'Intel.*Add "bias": true'):
        module.load_state_dict({"params": interleave(intel_matrices())})
    assert torch.equal(module.params, before)


def test_intel_grid_whose_stride_wraps_is_refused():
    module = tnn.Encoding(3, {"otype": "HashGrid"}, device="meta")
    with pytest.raises(RuntimeError, match=r"levels \[12, 13, 14, 15\]"):
        module.load_state_dict({"params": module.params[:, None]})
    module = tnn.Encoding(3, grid())
    module.load_state_dict({"params": torch.ones_like(module.params)[:, None]})
    assert module.params.eq(1).all()


@pytest.mark.parametrize("shape", [(1234,), (1234, 1)])
def test_a_size_mismatch_names_counts_and_keys(shape):
    module = MODULES["network"]()
    with pytest.raises(RuntimeError, match=r"1234.*2048.*n_neurons, n_hidden_layers"):
        module.load_state_dict({"params": torch.zeros(shape)})
    with pytest.raises(ValueError, match=r"1234.*n_neurons.*log2_hashmap_size"):
        MODULES["both"]().set_params(torch.zeros(shape))


def test_a_flat_half_vector_loads_as_it_is():
    module = MODULES["both"]()
    values = torch.randn_like(module.params).half()
    module.load_state_dict({"params": values})
    assert torch.equal(module.params, values.float())


def test_set_params_takes_what_get_params_gives():
    source, module = MODULES["both"](seed=1), MODULES["both"](seed=2)
    module.set_params(source.get_params())
    module.set_params()
    assert torch.equal(module.params, source.params)
    square = tnn.Network(16, 16, mlp(16))
    with pytest.warns(UserWarning, match=r"pass shape \[N, 1\]"):
        square.set_params(square.get_params())


def test_a_pickle_names_only_the_public_class():
    operations = pickletools.genops(pickle.dumps(MODULES["both"](), protocol=2))
    names = {argument for op, argument, _ in operations if op.name == "GLOBAL"}
    ours = {name for name in names if name.startswith("tiny_dpcpp_nn")}
    assert ours == {"tiny_dpcpp_nn.modules NetworkWithInputEncoding"}


def test_a_pickle_of_format_1_goes_on_ignoring_the_keys_that_it_ignored():
    def new_module(grid_keys, network_keys):
        encoding = {"otype": "Composite", "nested": [grid(**grid_keys)]}
        network = mlp(16, 2, "Sine", "Softplus", **network_keys)
        return tnn.NetworkWithInputEncoding(3, 2, encoding, network, device="cpu")

    grid_keys = {"bounds": [-1, 1], "dims_to_encode": [2, 0]}
    later = new_module(grid_keys, {"skip_layers": [1], "softplus_beta": 2, "sine_omega": 3})
    module, x = randomize(new_module({}, {})), torch.rand(9, 3)
    for original in (module, module.to_torch()[0]):
        loaded = type(original).__new__(type(original))
        state = {**original.__getstate__(), "_arguments": later._arguments, "_format": 1}
        loaded.__setstate__(state)
        for same in (loaded, pickle.loads(pickle.dumps(loaded))):
            assert torch.equal(same(x), original(x))


def test_a_pickle_from_a_later_release_is_refused():
    module = MODULES["network"]()
    with pytest.raises(RuntimeError, match="Upgrade"):
        module.__setstate__({**module.__getstate__(), "_format": 999})


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
@pytest.mark.sampled
def test_what_each_release_stored(backend, folder):
    modules = torch.load(folder / "modules.pt", backend.device, weights_only=False)
    states = torch.load(folder / "state_dicts.pt", backend.device)
    assert set(modules) == {*states, "to_torch"}
    for name, case in states.items():
        fresh = getattr(tnn, name)(**case["arguments"])
        fresh.load_state_dict(case["state_dict"])
        for module in (fresh, modules[name]):
            assert module.backend == backend.name
            assert_close(module(case["x"]), case["y"], TOLERANCE[module.dtype], name)
    case = states["NetworkWithInputEncoding"]
    assert_close(modules["to_torch"](case["x"]), case["y"], TOLERANCE[torch.float32])


@pytest.mark.parametrize("name", ["1.pt", "2.pt"])
def test_the_trainers_that_each_release_stored(name):
    stored = torch.load(STORED[0].with_name("trainers") / name, weights_only=False)
    assert len(stored["cases"]) >= 13
    for otype, (trainer, loss, params) in stored["cases"].items():
        assert_close(trainer.training_step(stored["x"], stored["target"]), loss, 2e-5, otype)
        assert_close(trainer.inference_model.params, params, 2e-5, otype)


def test_an_intel_checkpoint_never_loses_its_bias():
    module = tnn.NetworkWithInputEncoding(3, 2, mlp(WIDTH), {"otype": "Identity"}, use_bias=False)
    with pytest.raises(RuntimeError, match="Leave use_bias out"):
        module.load_state_dict({"network.params": interleave(intel_matrices())})


def coarse_to_fine():
    return tnn.NetworkWithInputEncoding(3, 2, grid(initial_range=[0.1, 0.5]), mlp(), device="cpu")


@pytest.mark.parametrize("convert", [lambda m: torch.nn.Sequential(m), tnn.Module.to_torch])
@pytest.mark.parametrize(("saved", "before"), [(2, None), (0, 3), (None, 1), (4, 1)])
def test_a_state_dict_keeps_the_active_levels(convert, saved, before, tmp_path):
    source, other, x = coarse_to_fine(), coarse_to_fine(), torch.rand(9, 3)
    source.n_active_levels, other.n_active_levels = saved, before
    torch.save(convert(source).state_dict(), tmp_path / "state.pt")
    state = torch.load(tmp_path / "state.pt")
    assert any("levels" in key for key in state) == (saved in (0, 2))
    for each in (state, {key: value.clone() for key, value in state.items()}):
        loaded = convert(other)
        assert loaded.load_state_dict(each) == ([], [])
        assert torch.equal(loaded(x), convert(source)(x))


def test_a_state_dict_that_cannot_tell_leaves_the_active_levels():
    module, state = coarse_to_fine(), coarse_to_fine().state_dict()
    module.n_active_levels = 2
    state._metadata[""]["version"] = 1  # as releases before this key wrote it
    module.load_state_dict(state)
    module.load_state_dict({}, strict=False)
    module.load_state_dict({"other": torch.ones(1)}, strict=False)
    assert module.n_active_levels == 2
    x = torch.rand(9, 3)
    assert torch.equal(torch.func.functional_call(module, module.state_dict(), x), module(x))


@pytest.mark.parametrize("convert", [lambda module: module, lambda module: module.to_torch()])
def test_a_functional_call_takes_the_active_levels_of_its_state_dict(convert):
    source, x = coarse_to_fine(), torch.rand(9, 3)
    source.n_active_levels = 2
    source, other = convert(source), convert(coarse_to_fine())
    state, usual = source.state_dict(), other(x)
    for _ in range(2):
        assert torch.equal(torch.func.functional_call(other, state, x), source(x))
    assert torch.equal(other(x), usual) and not torch.equal(usual, source(x))


def test_too_many_active_levels_are_refused():
    module = coarse_to_fine()
    before = module.get_params()
    with pytest.raises(RuntimeError, match=r"active_levels does not suit .* 0 to 4"):
        module.load_state_dict({"params": before + 1, "active_levels": torch.tensor(5)})
    assert torch.equal(module.params, before)


def test_set_params_refuses_to_write_where_it_would_be_lost():
    module = coarse_to_fine()
    torch.nn.utils.parametrize.register_parametrization(module, "params", torch.nn.Tanh())
    with pytest.raises(RuntimeError, match="params is computed"):
        module.set_params(module.get_params())
