"""What a module holds is freed with it, but not while a graph can still call it."""

import gc
import sys
import tracemalloc
from itertools import pairwise

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tiny_dpcpp_nn as tnn
from support import TOLERANCE, assert_close, draw_inputs, make, mlp
from tiny_dpcpp_nn._autograd import registry


def growth(action, n_times):
    """The bytes of Python's memory, and the executors, that each further action leaves behind."""

    def held_after(first, last):
        for i in range(first, last):
            action(i)
        gc.collect()
        # Python's cache of attributes holds up to 4,096 names, and fills at a rate that varies.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], len(registry._executors)

    tracemalloc.start()
    try:
        held = [held_after(i * n_times, (i + 1) * n_times) for i in range(4)]
    finally:
        tracemalloc.stop()
    # A leak shows in every round. A table that the interpreter enlarges shows in one.
    n_bytes = min(after[0] - before[0] for before, after in pairwise(held))
    return n_bytes / n_times, held[-1][1] - held[0][1]


def test_many_models_hold_steady_memory(backend):
    def use_a_new_model(i):
        module = tnn.Encoding(3, {"otype": "Identity", "scale": 1 + i})
        assert module.backend == backend.name
        if not backend.is_gpu_code:
            module(torch.rand(2, 3)).sum().backward()

    n_bytes, n_executors = growth(use_a_new_model, 50)
    assert n_executors == 0
    assert n_bytes < 200


def test_a_new_loss_scale_at_every_step_keeps_the_executor(backend):
    module = make("network", backend)
    x, executor = draw_inputs(module, 2), id(module._plan.executors[0])

    def step(i):
        module.loss_scale = 1 + i
        module(x).sum().backward()
        assert id(module._plan.executors[0]) == executor

    assert growth(step, 50)[0] < 200


WRAPS = {
    "eager": lambda module, x: module,
    "vmap": lambda module, x: torch.vmap(module),
    "compile": lambda module, x: torch.compile(module, backend="aot_eager"),
}


@pytest.mark.parametrize("name", WRAPS)
@pytest.mark.sampled("eager")
def test_backward_after_the_module_is_gone(backend, name):
    module = tnn.Network(3, 2, mlp(32, 2, "SiLU"), use_bias=False)
    x = draw_inputs(module, 9).requires_grad_()
    (expected,) = torch.autograd.grad(module(x).sum(), x)
    y, tolerance = WRAPS[name](module, x)(x), TOLERANCE[module.dtype]
    del module
    torch.compiler.reset()
    gc.collect()
    assert_close(torch.autograd.grad(y.sum(), x)[0], expected, tolerance)


def test_a_traced_graph_outlives_the_module(backend):
    module = tnn.Network(3, 2, mlp(32, 1, "SiLU"), use_bias=False)
    x = draw_inputs(module, 9)
    graph, expected = make_fx(module)(x), module(x).detach()
    del module
    gc.collect()
    assert torch.equal(graph(x), expected)
