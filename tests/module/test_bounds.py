"""A module says so if many of its first inputs lie well outside a grid's bounds."""

import warnings

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import grid, mlp
from tiny_dpcpp_nn._module.bounds import N_WATCHED_CALLS


def n_warnings(call, batches):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in batches:
            call(x)
    return sum("outside their grid's bounds" in str(each.message) for each in caught)


def uniform(low, high, n_rows=500):
    return torch.rand(n_rows, 3) * (high - low) + low


@pytest.mark.parametrize(
    ("keys", "batches", "expected"),
    [
        ({}, [(-1, 1)] * 5, 1),
        ({}, [(0, 1), (0, 255)], 1),
        ({}, [(0, 1, 0)] * 5 + [(-0.5, 0.5)], 1),
        ({}, [(0, 1, 1)] * 5 + [(-0.5, 0.5)], 1),
        ({"bounds": [-1, 1]}, [(-3, 3)], 1),
        ({"bounds": [-1, 1]}, [(-1, 1)] * 5, 0),
        ({}, [(-0.04, 1.04)] * 5, 0),
        ({}, [(-1, 1, 3)], 0),
        ({}, [(0, 1)] * N_WATCHED_CALLS + [(-1, 1)], 0),
    ],
)
def test_it_is_said_once(keys, batches, expected):
    module = tnn.Encoding(3, grid(**keys))
    assert n_warnings(module, [uniform(*each).to(module.device) for each in batches]) == expected


CALLS = {
    "leading dimensions": lambda m, x: m(x.view(5, -1, 3)),
    "derivatives": lambda m, x: m.derivatives(x, 1),
    "trainer": lambda m, x: tnn.Trainer(m, {}).training_step(x, x[:, :1]),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_way_to_call_says_it(name):
    module = tnn.NetworkWithInputEncoding(3, 1, grid(), mlp())
    assert n_warnings(lambda x: CALLS[name](module, x), [uniform(-1, 1).to(module.device)]) == 1


def test_only_a_grids_own_inputs_count():
    parts = [grid(dims_to_encode=[2, 0]), {"otype": "Identity"}]
    for column, expected in enumerate([1, 0, 1]):
        module, x = tnn.Encoding(3, {"otype": "Composite", "nested": parts}), uniform(0, 1)
        x[:, column] -= 1
        assert n_warnings(module, [x.to(module.device)]) == expected
