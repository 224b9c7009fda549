"""Holds every back end against results recorded from tiny-cuda-nn. See recorded/README.md."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import tiny_dpcpp_nn as tdnn
from support import assert_close, expected_backend

FOLDER = Path(__file__).with_name("recorded")
CASES = json.loads((FOLDER / "cases.json").read_text())
ROWS, FOLD, PERIOD = 37, 509, 65521
MAX_FUSED_WIDTH = 128

# tiny-cuda-nn sums in float16. That also flips a few ReLUs, which moves whole rows of a gradient.
TOLERANCE = {
    "sizes": 0,
    "init_rms": 0.15,
    "y": 0.006,
    "dx": 0.02,
    "dparams": 0.02,
    "ddx": 0.01,
    "ddparams": 0.01,
}
RELU_TOLERANCE = TOLERANCE | {"dx": 0.15, "dparams": 0.12}


@pytest.fixture(scope="module")
def archive():
    with np.load(FOLDER / "cases.npz") as arrays:
        yield arrays


def construct(case):
    keys = ("n_input_dims", "n_output_dims", "encoding_config", "network_config")
    arguments = {key: case[key] for key in keys if key in case}
    if "dtype" in case:
        arguments["dtype"] = getattr(torch, case["dtype"])
    return getattr(tdnn, case["class"])(**arguments)


def width_of(case):
    return case.get("network_config", {}).get("n_neurons", 128)


def tolerances(case):
    network = case.get("network_config")
    if network is None:
        return TOLERANCE
    activations = network.get("activation", "ReLU") + network.get("output_activation", "")
    return RELU_TOLERANCE if "relu" in activations.lower() else TOLERANCE


def fold(gradient):
    flat = gradient.detach().cpu()
    whole = len(flat) // FOLD * FOLD
    sums = flat[:whole].view(-1, FOLD).sum(0)
    sums[: len(flat) - whole] += flat[whole:]
    return sums


def evaluate(module, case):
    random = np.random.RandomState(zlib.crc32(case["name"].encode()))

    def draw(bound, *shape):
        values = random.uniform(-bound, bound, shape).astype(np.float16)
        return torch.from_numpy(values).to(module.device, torch.float32)

    params, n_params = module.params, module.params.numel()
    results = {
        "sizes": torch.tensor([n_params, module.n_output_dims]),
        "init_rms": params.detach()[: 2**22].square().mean().sqrt(),
    }
    if case.get("sizes_only"):
        return results

    period = draw((4.5 / width_of(case)) ** 0.5 * case.get("gain", 1), PERIOD)
    params.data.copy_(period.repeat(n_params // PERIOD + 1)[:n_params])
    x = random.uniform(*case.get("range", (0, 1)), (ROWS, case["n_input_dims"]))
    x = torch.from_numpy(x).to(module.device, torch.float32).requires_grad_()
    y = module(x)
    loss = (y.float() * draw(1, *y.shape) / 16).sum()
    second_order = bool(case.get("second_order"))
    dx, dparams = torch.autograd.grad(
        loss, (x, params), create_graph=second_order, materialize_grads=True
    )
    results.update(y=y, dx=dx, dparams=fold(dparams))
    if second_order:
        ddx, ddparams = torch.autograd.grad((dx * draw(1, *x.shape) / 1024).sum(), (x, params))
        results.update(ddx=ddx, ddparams=fold(ddparams))
    return results


def is_slow(case, backend):
    """Huge tables, and most of the networks where each kernel takes seconds to compile."""
    if backend.device.type != "cpu":
        return False
    if backend.is_emulated and "network_config" in case:
        return not case["name"].startswith(("padding", "image", "composite"))
    return case.get("sizes_only", False) and backend.name != "reference"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_case(any_backend, archive, full, case):
    if is_slow(case, any_backend) and not full:
        pytest.skip("runs only with --full")
    module = construct(case).to(any_backend.device)
    assert (
        module.backend == expected_backend(any_backend, module) or width_of(case) > MAX_FUSED_WIDTH
    )
    results = evaluate(module, case)

    prefix = case["name"] + "/"
    names = {key.removeprefix(prefix) for key in archive.files if key.startswith(prefix)}
    assert "sizes" in names
    for name in names - set(case.get("ignore", ())):
        recorded = torch.from_numpy(archive[prefix + name])
        assert_close(results[name], recorded, tolerances(case)[name], name)
