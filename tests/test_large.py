"""Batches whose element counts pass 32 bits."""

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


def free_bytes(device):
    if device.type == "cpu":
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return torch.get_device_module(device).mem_get_info()[0]


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_a_huge_batch_equals_its_repeated_part(backend, name):
    make, n_rows, n_gib = CASES[name]
    if backend.is_emulated or free_bytes(backend.device) < n_gib * GIB:
        pytest.skip(f"needs {n_gib} GiB on a device that is not emulated")
    module, n_repeats = randomize(make()), n_rows // PERIOD
    assert module.backend == backend.name
    x = draw_inputs(module, PERIOD)
    dy = (torch.randn(PERIOD, module.n_output_dims) / 16).to(module.device, module.dtype)
    part = derivatives(module, x, dy)
    whole = derivatives(module, x.repeat(n_repeats, 1), dy.repeat(n_repeats, 1))
    for key in ("y", "dx"):
        for repeat in (0, n_repeats // 2, -1):
            assert_close(whole[key].split(PERIOD)[repeat], part[key], TOLERANCE[module.dtype], key)
    # Float32 sums of millions of terms are no more exact than float16.
    assert_close(whole["dparams"] / n_repeats, part["dparams"], TOLERANCE[torch.float16])
