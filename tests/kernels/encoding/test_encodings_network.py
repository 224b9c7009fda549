"""A grid in front of a network, at the sizes where each way of joining the two is chosen."""

import pytest
import torch

import tiny_dpcpp_nn as tdnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize

NGP = grid(n_levels=16, log2_hashmap_size=19, base_resolution=16, per_level_scale=1.4472692)
NEURALANGELO = grid(
    n_levels=16,
    n_features_per_level=8,
    log2_hashmap_size=22,
    base_resolution=32,
    per_level_scale=1.3195079,
)
SMOOTH = mlp(32, 1, "Softplus")


def make_model(backend, n_inputs, encoding, network=SMOOTH, **options):
    module = randomize(tdnn.NetworkWithInputEncoding(n_inputs, 3, encoding, network, **options))
    assert module.backend == backend.name
    return module


def skip_unless_gpu(backend):
    if backend.device.type == "cpu":
        pytest.skip("needs a GPU")


@pytest.mark.parametrize(
    ("n_inputs", "encoding"),
    [
        (3, grid(n_levels=11, interpolation="Smoothstep")),
        (2, grid(n_levels=8, per_level_scale=1.3)),
        (4, grid(n_levels=3, n_features_per_level=1)),
        (3, grid(n_levels=5, n_features_per_level=8)),
        (1, grid(n_levels=5, n_features_per_level=4, interpolation="Nearest")),
    ],
    ids=str,
)
def test_few_rows(backend, full, n_inputs, encoding):
    if backend.is_emulated and not full:
        pytest.skip("runs only with --full")
    module = make_model(backend, n_inputs, encoding)
    assert_matches_reference(module, draw_inputs(module, 141), order=2)


@pytest.mark.parametrize(
    ("n_inputs", "encoding", "n_rows", "dtype"),
    [
        (2, grid(n_levels=7), 300_001, torch.float16),
        (2, grid(n_features_per_level=4), 70_001, torch.bfloat16),
        (3, NGP, 500_003, torch.float16),
        (3, NGP | {"n_features_per_level": 1, "log2_hashmap_size": 20}, 900_001, torch.bfloat16),
    ],
    ids=["local", "local-4", "cast", "cast-1"],
)
def test_many_rows(backend, n_inputs, encoding, n_rows, dtype):
    skip_unless_gpu(backend)
    module = make_model(backend, n_inputs, encoding, dtype=dtype)
    assert_matches_reference(module, draw_inputs(module, n_rows))


def test_a_write_to_the_parameters_data_takes_effect(backend):
    skip_unless_gpu(backend)
    module = make_model(backend, 3, NGP, mlp(64, 1))
    x = torch.rand(2**20, 3, device=backend.device)
    with torch.no_grad():
        assert module(x).any()
        module.params.data[module._spec.n_network_params :] = 0
        assert not module(x).any()


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_neuralangelo_trains_with_no_second_copy_of_its_table(backend, is_deterministic):
    skip_unless_gpu(backend)
    memory = getattr(torch, backend.device.type)
    module = tdnn.Encoding(3, NEURALANGELO)
    assert module.backend == backend.name
    x = torch.rand(2**16, 3, device=backend.device)
    memory.reset_peak_memory_stats()
    before = memory.memory_allocated()
    torch.use_deterministic_algorithms(is_deterministic)
    try:
        module(x).float().sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    allowance = 1.25 if is_deterministic else 1.05
    assert memory.max_memory_allocated() - before < allowance * module.params.nbytes
    # A sample's weights add up to 1 for each feature.
    assert module.params.grad.sum().item() == pytest.approx(len(x) * 128, rel=1e-4)


@pytest.mark.full
def test_a_table_of_more_than_2_to_the_32_parameters(backend):
    skip_unless_gpu(backend)
    if getattr(torch, backend.device.type).mem_get_info()[0] < 60 * 2**30:
        pytest.skip("needs 60 GiB")
    changes = {"n_levels": 5, "base_resolution": 1024, "per_level_scale": 1.0}
    module = tdnn.Encoding(3, grid(n_features_per_level=8, log2_hashmap_size=27, **changes))
    assert module.backend == backend.name and module.params.numel() > 2**32
    levels = module.params.data.view(5, -1)
    for level in range(5):
        levels[level] = level + 1
    y = module(torch.rand(1000, 3, device=backend.device)).float()
    expected = torch.arange(1.0, 6, device=backend.device)
    torch.testing.assert_close(y, expected.repeat_interleave(8).expand_as(y))
    (y * y.detach()).sum().backward()
    torch.testing.assert_close(module.params.grad.view(5, -1).sum(1), 8000 * expected)
