"""Compares a module with the reference in float64."""

import copy
import math
import os
import subprocess
import sys
from pathlib import Path

import torch

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn import _backends
from tiny_dpcpp_nn._model.layout import layers
from tiny_dpcpp_nn._model.spec import Activation
from tiny_dpcpp_nn._reference.activations import activate
from tiny_dpcpp_nn._reference.network import network as reference_network
from tiny_dpcpp_nn._reference.stages import encoding_stage

# Bounds on the relative error, in the L2 norm, of outputs and of first derivatives. Second
# derivatives get twice as much.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}

_KINKED = (Activation.RELU, Activation.LEAKY_RELU, Activation.ELU)  # ELU in its second derivative


def mlp(width=32, depth=2, activation="ReLU", output_activation="None", **more):
    return {
        "otype": "FullyFusedMLP",
        "n_neurons": width,
        "n_hidden_layers": depth,
        "activation": activation,
        "output_activation": output_activation,
        **more,
    }


def grid(**changes):
    """A small grid with both dense and hashed levels."""
    return {
        "otype": "HashGrid",
        "n_levels": 4,
        "n_features_per_level": 2,
        "log2_hashmap_size": 8,
        "base_resolution": 4,
        "per_level_scale": 1.7,
        **changes,
    }


MODULES = {
    "network": lambda **options: tnn.Network(3, 2, mlp(32, 2, "SiLU"), **options),
    "grid": lambda **options: tnn.Encoding(3, grid(interpolation="Smoothstep"), **options),
    "both": lambda **options: tnn.NetworkWithInputEncoding(
        3, 2, grid(), mlp(32, 2, "Softplus"), **options
    ),
}


def make(kind, backend, **options):
    """One of MODULES, which are small and smooth, with random parameters and on `backend`."""
    module = randomize(MODULES[kind](**options))
    assert module.backend == fused_backend(backend, module)
    return module


def cuda_architecture():
    return int(
        os.environ.get("TINY_DPCPP_NN_ARCH") or "{}{}".format(*torch.cuda.get_device_capability())
    )


def fused_backend(backend, module):
    """The name of `backend` where it runs all of a module. A CPU's has its bfloat16 unit too."""
    if backend.name != "cpu" or not module._spec.network or module.dtype != torch.bfloat16:
        return backend.name
    unit = _backends.select("cpu", backend.device).matrix_unit(module.dtype)
    return f"cpu+{unit}" if unit else "cpu"


def expected_backend(backend, module):
    network = module._spec.network
    is_fused = not network or backend.name == "reference" or network.is_fusable(backend.name)
    if network and backend.name == "cuda":
        is_fused &= cuda_architecture() >= (75 if module.dtype == torch.float16 else 80)
    return fused_backend(backend, module) if is_fused else f"{backend.name}+matmul"


def run_python(*arguments, path=(), **environment):
    """Runs a fresh interpreter that finds this package, these helpers and `path`."""
    folders = [*path, Path(tnn.__file__).parents[1], Path(__file__).parent]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **environment}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def relative_error(got, expected):
    assert got.shape == expected.shape
    got, expected = got.detach().cpu().double(), expected.detach().cpu().double()
    return float((got - expected).norm() / expected.norm().clamp_min(1e-30))


def assert_close(got, expected, tolerance, name="the result"):
    error = relative_error(got, expected)
    assert error <= tolerance, f"{name} has relative error {error:.3g} > {tolerance}"


def randomize(module):
    """Gives tables, biases and matrices values that keep every layer's outputs near 1."""
    spec = module._spec
    params = torch.rand(spec.n_params) * 2 - 1
    if spec.network:
        gain = {Activation.EXPONENTIAL: 0.4, Activation.SINE: 3, Activation.NONE: 3}
        for weight, bias in layers(spec.network, params[: spec.n_network_params]):
            weight *= math.sqrt(gain.get(spec.network.activation, 5) / weight.shape[1])
            weight /= spec.network.sine_omega if spec.network.activation == Activation.SINE else 1
            if bias is not None:
                bias *= 0.3 / spec.network.sine_omega
    with torch.no_grad():
        module.params.copy_(params.to(module.dtype))
    return module


def reference_of(module):
    """A float64 copy on the CPU, with the same parameters."""
    reference = copy.deepcopy(module).to("cpu", torch.float64)
    reference._output_dtype = reference._plan = reference.params.grad = None
    assert (reference.backend, reference.output_dtype) == ("reference", torch.float64)
    return reference


def _distance_from_kinks(module, x):
    spec, params = module._spec, module.params.detach().cpu().double()
    if spec.encoding:
        x = encoding_stage(spec.encoding, torch.float64)(x, params[spec.n_network_params :])
    distances = [torch.full((len(x),), math.inf)]

    def measure(nonlinearity, sums):
        if nonlinearity.kind in _KINKED:
            distances.append(sums.abs().amin(1) / sums.square().mean().sqrt())
        return activate(nonlinearity, sums)

    reference_network(spec.network, x, params[: spec.n_network_params], measure)
    return torch.stack(distances).amin(0)


def draw_inputs(module, n_rows, low=0.0, high=1.0):
    """Float32 rows on the module's device, far from where rounding could flip a ReLU."""
    network = module._spec.network
    is_kinked = network and {network.activation, network.output_activation} & set(_KINKED)
    n_drawn = n_rows + min(30 * n_rows, 8192) if is_kinked else n_rows
    x = torch.rand(n_drawn, module.n_input_dims) * (high - low) + low
    if not module._spec.encoding:
        x = x.to(module.dtype).float()
    if n_drawn > n_rows:
        x = x[_distance_from_kinks(module, x).topk(n_rows).indices]
    return x.to(module.device)


def derivatives(module, x, dy, v=None):
    """y, the gradients of <dy, y> and, given v, those of <v, dx>, by name."""
    x = x.detach().requires_grad_()
    y = module(x)
    dy = dy.detach().to(y.device, y.dtype).requires_grad_(v is not None)
    dx, dparams = torch.autograd.grad(y, (x, module.params), dy, create_graph=v is not None)
    results = {"y": y, "dx": dx, "dparams": dparams}
    if v is not None:
        inputs = (x, module.params, dy)
        total = (dx * v.to(dx.device)).sum()
        if total.requires_grad:
            second = torch.autograd.grad(total, inputs, materialize_grads=True)
        else:
            second = [torch.zeros_like(tensor) for tensor in inputs]
        results.update(zip(("ddx", "ddparams", "ddy"), second, strict=True))
    return results


def assert_same_gradients(function, module, x, n_tolerances=2):
    """Checks each tensor that function(module, x) returns against the reference's."""
    expected = function(reference_of(module), x.cpu())
    for got, wanted in zip(function(module, x), expected, strict=True):
        assert_close(got, wanted, n_tolerances * TOLERANCE[module.dtype])


def assert_matches_reference(module, x, order=1, tolerance=None):
    """Checks outputs, with and without a graph, and derivatives up to `order` (0, 1 or 2)."""
    tolerance = tolerance or TOLERANCE[module.dtype]
    reference = reference_of(module)
    with torch.no_grad():
        y = module(x)
        assert (y.dtype, y.device) == (module.output_dtype, module.device)
        assert_close(y, reference(x.cpu()), tolerance, "y under no_grad")
    if order == 0:
        return
    dy = (torch.randn(y.shape) / 16).to(module.dtype)
    v = (torch.randn(x.shape) / 16).to(module.dtype).to(x.dtype) if order == 2 else None
    expected = derivatives(reference, x.cpu(), dy, v)
    for name, got in derivatives(module, x, dy, v).items():
        assert_close(got, expected[name], tolerance * (2 if name.startswith("dd") else 1), name)
