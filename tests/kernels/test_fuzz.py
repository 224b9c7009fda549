"""Drawn configs, shapes, strides and alignments, with sentinels round every buffer.

Sentinels would hide stray and uninitialised reads from compute-sanitizer, so they are left out when
torch's allocator is off, as in `make test-cuda-sanitize`.
"""

import math
import os
from contextlib import contextmanager
from unittest import mock

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    derivatives,
    draw_inputs,
    expected_backend,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._backends.executor import NativeExecutor

SENTINEL = 0xFF  # as a float of any width, a NaN
MARGIN = 0 if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") else 256
ACTIVATIONS = [
    "ReLU",
    "None",
    "LeakyReLU",
    "SiLU",
    "Sine",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Squareplus",
    "GELU",
    "ELU",
]


class Guard:
    """Hands out buffers inside sentinels, and checks that only the buffers were written."""

    def __init__(self, device, offset, row_gap):
        self.device, self.offset, self.row_gap = device, offset, row_gap
        self.buffers = []

    def new(self, shape, dtype, offset=None):
        strides = (shape[1] + self.row_gap, 1) if len(shape) == 2 else (1,)
        first = MARGIN + (self.offset if offset is None else offset)
        n_bytes = (first + shape[0] * strides[0] + MARGIN) * dtype.itemsize
        whole = torch.empty(n_bytes, dtype=torch.uint8, device=self.device)
        if MARGIN:
            self.buffers.append((whole.fill_(SENTINEL).view(dtype), (shape, strides, first)))
        # Not a view in autograd's eyes, so that it can stand for a fresh tensor.
        fresh = torch.empty(0, dtype=dtype, device=self.device)
        return fresh.set_(whole.untyped_storage(), first, shape, strides)

    def like(self, tensor):
        return None if tensor is None else self.new(tensor.shape, tensor.dtype)

    def holding(self, tensor):
        return self.like(tensor).copy_(tensor.detach())

    def assert_intact(self):
        for whole, layout in self.buffers:
            whole = whole.cpu().clone()
            is_outside = torch.ones(len(whole), dtype=torch.bool)
            is_outside.as_strided(*layout).fill_(False)
            assert whole[is_outside].view(torch.uint8).eq(SENTINEL).all(), f"overrun of {layout}"

    @contextmanager
    def around_results(self):
        def guarded(method):
            return lambda *args: tuple(map(self.like, method(*args)))

        with mock.patch.multiple(
            NativeExecutor,
            new_outputs=guarded(NativeExecutor.new_outputs),
            new_gradients=guarded(NativeExecutor.new_gradients),
            new_workspace=lambda _, n_bytes: self.new((n_bytes,), torch.uint8, offset=0),
        ):
            yield
        self.assert_intact()


def configs(otypes, **keys):
    return st.fixed_dictionaries({"otype": st.sampled_from(otypes.split()), **keys})


def leaves(n_dims, is_sampled):
    options = [
        configs("Identity", scale=st.sampled_from([1, -0.5]), offset=st.sampled_from([0, 0.25])),
        configs("Frequency TriangleWave", n_frequencies=st.integers(1, 5)),
        configs("OneBlob", n_bins=st.integers(1, 9)),
    ]
    if n_dims == 3:
        options.append(configs("SphericalHarmonics", degree=st.integers(1, 8)))
    grids = configs(
        "HashGrid TiledGrid DenseGrid",
        n_levels=st.integers(1, 5),
        n_features_per_level=st.sampled_from([2] if is_sampled else [1, 2, 4, 8]),
        log2_hashmap_size=st.integers(0, 10),
        base_resolution=st.integers(1, 5),
        per_level_scale=st.sampled_from([1, 1.26, 1.5]),
        interpolation=st.sampled_from(["Linear", "Smoothstep", "Nearest"]),
        bounds=st.sampled_from([[0, 1], [0, 1], [-1, 1], [-0.3, [1.1, 2, 3, 4][:n_dims]]]),
    )
    return st.booleans().flatmap(lambda is_grid: grids if is_grid else st.one_of(options))


@st.composite
def models(draw, is_sampled, is_gpu_code):
    """The class, its arguments and its active levels. `is_sampled` keeps to quick compiles."""
    kind = draw(st.sampled_from([tnn.NetworkWithInputEncoding, tnn.Network, tnn.Encoding]))
    dtypes = [None] if is_sampled else [None, torch.bfloat16]
    if kind is tnn.Encoding:
        dtypes.append(torch.float32)
    arguments = {"dtype": draw(st.sampled_from(dtypes))}
    arguments["output_dtype"] = draw(st.sampled_from([None, torch.float32]))
    if is_gpu_code and arguments == {"dtype": None, "output_dtype": None}:
        arguments["dtype"] = torch.float16  # and so is the output
    if kind is tnn.Network:
        arguments["n_input_dims"] = draw(st.integers(1, 170))
    else:
        dims = draw(
            st.lists(st.just(3) if is_sampled else st.integers(1, 4), min_size=1, max_size=3)
        )
        nested = [{**draw(leaves(n, is_sampled)), "n_dims_to_encode": n} for n in dims]
        arguments["n_input_dims"] = sum(dims)
        for child, n in zip(nested, dims, strict=True):
            if draw(st.integers(0, 3)) == 3:
                child["dims_to_encode"] = draw(st.permutations(range(sum(dims))))[:n]
        arguments["encoding_config"] = {"otype": "Composite", "nested": nested}
    if kind is not tnn.Encoding:
        widths = st.integers(17, 32)
        if not is_sampled:
            widths = st.sampled_from([16, 32, 64, 128, 256]) | st.integers(8, 256)
        arguments["n_output_dims"] = draw(st.integers(1, 32 if is_sampled else 128))
        depth = draw(st.integers(1 if is_sampled else 0, 4))
        skips = st.sets(st.integers(1, depth - 1)) if depth > 1 else st.nothing()
        width, activation = draw(widths), draw(st.sampled_from(ACTIVATIONS))
        if arguments["dtype"] == torch.bfloat16 and "ReLU" in activation and width * depth > 256:
            # No row keeps so many neurons further from their kinks than bfloat16 rounds. tests/cpp
            # holds such networks against a reference that rounds as they do.
            activation = "SiLU"
        arguments["network_config"] = mlp(
            width,
            depth,
            activation,
            draw(st.sampled_from(["None", "Sigmoid", "Softplus"])),
            bias=draw(st.booleans()),
            skip_layers=sorted(draw(st.just(()) | skips)),
            softplus_beta=draw(st.sampled_from([10, 1, 4.5])),
            sine_omega=draw(st.sampled_from([1, 30])),
        )
    return kind, arguments, draw(st.sampled_from([5, 5, 0, 1, 2, 3]))


def check(backend, kind, arguments, n_active_levels, n_rows, order, offset, row_gap):
    torch.manual_seed(0)
    module = randomize(kind(**arguments))
    if n_active_levels < module.n_active_levels:
        module.n_active_levels = n_active_levels
    assert module.backend == expected_backend(backend, module)
    reference, guard = reference_of(module), Guard(backend.device, offset, row_gap)
    module.params = torch.nn.Parameter(guard.holding(module.params))

    # Errors are judged against the size of results on many rows, since one row's may cancel out.
    n_typical = max(n_rows, 32)
    x = draw_inputs(module, n_typical).cpu()
    dy = (
        (torch.randn(n_typical, module.n_output_dims) / 16).to(module.dtype).to(module.output_dtype)
    )
    v = (torch.randn(x.shape) / 64).to(module.dtype).float()
    inputs = (x, dy, v)[: order + 1]
    typical = derivatives(reference, *inputs)
    inputs = [tensor[:n_rows] for tensor in inputs]
    expected = derivatives(reference, *inputs)

    with guard.around_results():
        inputs = [guard.holding(tensor) for tensor in inputs]
        got = derivatives(module, *inputs)
        with torch.no_grad():
            got["y under no_grad"] = module(inputs[0])
    for name, value in got.items():
        key = name.split()[0]
        error = (value.detach().cpu().double() - expected[key]).norm()
        size = max(expected[key].norm(), typical[key].norm() * math.sqrt(n_rows / n_typical))
        if size < 1e-12:  # terms that cancel exactly, as in a table of one entry
            size = dy.double().norm() * math.sqrt(n_rows / n_typical)
        bound = TOLERANCE[module.dtype] * (2 if key.startswith("dd") else 1)
        assert error <= bound * size, f"{name} has relative error {error / size:.3g} > {bound}"


def test_drawn_models(backend, full):
    n_examples = {"cpu": 200, "cuda": 24, "sycl": 6}[backend.name] * (10 if full else 1)

    @settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        # Shrinking a failure would compile hundreds of GPU kernels.
        phases=[Phase.generate] if backend.is_gpu_code else list(Phase),
    )
    @given(
        model=models(backend.is_emulated and not full, backend.is_gpu_code),
        n_rows=st.sampled_from([131, 0, 1, 2, 16, 64, 257, 1031]) | st.integers(0, 300),
        order=st.integers(1, 2),
        offset=st.sampled_from([0, 1, 2, 3, 4]),
        row_gap=st.sampled_from([0, 0, 1, 2, 8]),
    )
    def run(model, n_rows, order, offset, row_gap):
        check(backend, *model, n_rows, order, offset, row_gap)

    run()
