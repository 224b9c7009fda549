"""Compares a device's results with the reference's, for every check on first use."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def own_autograd() -> Iterator[None]:
    """Lets the reference take gradients, even inside an operator or in inference mode."""
    with torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def usual_defaults() -> Iterator[None]:
    """New tensors are float32 and on the CPU, whatever the program has asked of torch."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with own_autograd(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


def relative_error(got: Tensor, expected: Tensor, negligible: float = 0) -> float:
    """In the L2 norm. Equal infinities agree, and values below `negligible` count as that large."""
    got, expected = got.cpu().double(), expected.double()
    distance = (got - expected).where(got != expected, 0).norm()
    size = expected.nan_to_num(math.nan, 0, 0).norm() + negligible * math.sqrt(got.numel())
    return float(distance / size.clamp_min(1e-30))


def find_difference(
    got: dict[str, Tensor],
    expected: dict[str, Tensor],
    limit_of: Callable[[str], float],
    negligible: float = 0,
) -> str | None:
    """Which result is wrong and by how much, or None. A limit that is not finite lets all pass."""
    if got.keys() != expected.keys():
        return f"it gives {list(got)}, not {list(expected)}"
    for name, tensor in expected.items():
        if got[name].shape != tensor.shape:
            return f"{name} has shape {list(got[name].shape)}, not {list(tensor.shape)}"
        error, limit = relative_error(got[name], tensor, negligible), limit_of(name)
        if math.isfinite(limit) and not error <= limit:
            return f"{name} has relative error {error:.2g}, above {limit:.2g}"
    return None
