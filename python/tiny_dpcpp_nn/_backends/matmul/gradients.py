"""Products and sums that keep a float16 gradient inside its range."""

import torch
from torch import Tensor


def in_units(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient in float16, and its unit. That stays on the device, so nothing waits for it."""
    if gradient.numel():
        largest = torch.linalg.vector_norm(gradient.nan_to_num(0, 0, 0), torch.inf)
        unit = largest.clamp_min_(1e-30).div_(16)
    else:
        unit = gradient.new_ones(())
    scaled = gradient.new_empty(gradient.shape, dtype=torch.float16)
    return torch.div(gradient, unit, out=scaled), unit


def scaled_product(a: Tensor, b: Tensor, factor: float) -> Tensor:
    """The factor meets the sums while they are still float32."""
    if factor == 1:
        return torch.mm(a, b)
    return a.new_empty((a.shape[0], b.shape[1])).addmm_(a, b, beta=0, alpha=factor)


def growth_over_rows(x: Tensor) -> float:
    """What keeps a float16 sum over its rows from overflowing. On CUDA such sums are float32.

    Its terms grow a sum by between the root of their number and their number.
    """
    return 1.0 if x.is_cuda else 2.0 ** (x.shape[0].bit_length() * 3 // 4)


def sum_over_rows(a: Tensor, b: Tensor, growth: float, out: Tensor) -> None:
    """out = a.T @ b / growth"""
    if a.is_cuda:
        torch.mm(a.T, b, out_dtype=torch.float32, out=out)
    else:
        out.copy_(scaled_product(a.T, b, 1 / growth))
