"""Long batches, up to those whose element counts pass 32 bits."""

import os

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import TOLERANCE, assert_close, derivatives, draw_inputs, grid, mlp, randomize

PERIOD = 4096
GIB = 2**30
CASES = {
    "12,582,912 rows": (
        lambda: tnn.NetworkWithInputEncoding(3, 16, grid(), mlp(64)),
        12_582_912,
        4,
    ),
    "2^31 network outputs": (lambda: tnn.Network(3, 128, mlp(16, 1)), 2**24 + PERIOD, 20),
    "2^31 network inputs": (lambda: tnn.Network(128, 1, mlp(16, 1)), 2**24 + PERIOD, 20),
    "2^31 features": (
        lambda: tnn.Encoding(2, grid(n_levels=16, n_features_per_level=8, per_level_scale=1.3)),
        2**24 + PERIOD,
        20,
    ),
}


def network(width, depth, order, **keys):
    config = mlp(width, depth, "ReLU" if order == 1 else "Tanh", **keys)
    return lambda: tnn.Network(35, 3, config), order


# Each work-group takes several sets of rows. The depths reach the different tilings of backward.
DEPTHS = {16: (4, 9, 24), 32: (3, 6, 12, 24), 64: (2, 4, 7, 11, 20), 128: (2, 4, 8)}
LONG_CASES = {
    **{f"{w}x{d}": network(w, d, 1) for w, depths in DEPTHS.items() for d in depths},
    **{f"{w}x{d} second order": network(w, d, 2) for w in DEPTHS for d in (2, 6)},
    **{
        f"{w}x{d} Tanh": (network(w, d, 2)[0], 1)
        for w, d in [(64, 11), (64, 20), (128, 2), (128, 5)]
    },
    # The records of the deepest take several launches.
    "256x2": network(256, 2, 1),
    "256x8 skip": network(256, 8, 1, skip_layers=[5], bias=True),
    "256x3 skip second order": network(256, 3, 2, skip_layers=[1], bias=True),
    "64x4 skips": network(64, 4, 1, skip_layers=[1, 3]),
    "odd outputs": (lambda: tnn.Network(63, 63, mlp(64, 1)), 1),
    "local grid": (lambda: tnn.Encoding(2, grid(n_levels=8, per_level_scale=1.3)), 2),
    "local grid, network": (
        lambda: tnn.NetworkWithInputEncoding(3, 3, grid(n_levels=8), mlp(64, 2, "Tanh")),
        2,
    ),
    "grid in passes": (lambda: tnn.Encoding(3, grid(n_levels=16, log2_hashmap_size=19)), 2),
}


def free_bytes(device):
    if device.type == "cpu":
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return torch.get_device_module(device).mem_get_info()[0]


def assert_equals_its_repeated_part(backend, module, period, n_repeats, order=1):
    assert randomize(module).backend == backend.name
    x = draw_inputs(module, period)
    dy = (torch.randn(period, module.n_output_dims) / 16).to(module.device, module.dtype)
    inputs = (x, dy, torch.randn_like(x) / 64)[: order + 1]
    part = derivatives(module, *inputs)
    whole = derivatives(module, *(tensor.repeat(n_repeats, 1) for tensor in inputs))
    for key in part:
        if key.endswith("params"):
            # Float32 sums of millions of terms are no more exact than float16.
            assert_close(whole[key] / n_repeats, part[key], TOLERANCE[torch.float16], key)
            continue
        for repeat in (0, n_repeats // 2, -1):
            assert_close(whole[key].split(period)[repeat], part[key], TOLERANCE[module.dtype], key)


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_a_huge_batch_equals_its_repeated_part(backend, name):
    make, n_rows, n_gib = CASES[name]
    if backend.is_emulated or free_bytes(backend.device) < n_gib * GIB:
        pytest.skip(f"needs {n_gib} GiB on a device that is not emulated")
    assert_equals_its_repeated_part(backend, make(), PERIOD, n_rows // PERIOD)


@pytest.mark.parametrize("name", LONG_CASES)
def test_a_long_batch_equals_its_repeated_part(backend, name):
    if backend.device.type == "cpu":
        pytest.skip("needs a GPU")
    make, order = LONG_CASES[name]
    assert_equals_its_repeated_part(backend, make(), 1021, 89, order)
