"""Products and sums that keep a float16 gradient inside its range.

A *unit* is what 1 stands for in such a gradient. It is a float32 matrix, which stays on the
device, so that nothing waits for it.
"""

import functools

import torch
from torch import Tensor

LARGEST_GRADIENT = 16  # in units


def largest(matrix: Tensor, dim: int | None = None) -> Tensor:
    """The largest finite magnitude, of all or along `dim`, as a unit."""
    if not matrix.numel():
        return matrix.new_ones((1, 1), dtype=torch.float32)
    finite = matrix.nan_to_num(0, 0, 0)
    norm = torch.linalg.vector_norm(finite, torch.inf, dim, keepdim=True, dtype=torch.float32)
    return norm.clamp_min_(1e-30)  # type: ignore[no-any-return]


def in_units(matrix: Tensor, unit: Tensor | None, dtype: torch.dtype) -> Tensor:
    if unit is None:
        return matrix.to(dtype).contiguous()
    return torch.div(matrix, unit, out=matrix.new_empty(matrix.shape, dtype=dtype))


def sum_of_terms(terms: list[Tensor], unit: Tensor | None, like: Tensor) -> Tensor:
    """Undoes `in_units`. The terms may have more columns than the result."""
    if not terms:
        return like.new_zeros(like.shape)
    first, *others = [term[:, : like.shape[1]] for term in terms]
    total = torch.mul(first, 1 if unit is None else unit, out=like.new_empty(like.shape))
    for term in others:
        total.add_(term) if unit is None else total.addcmul_(term, unit)
    return total


@functools.cache
def _has_float32_results(device: torch.device) -> bool:
    """Whether torch gives a 16-bit product in float32: on CUDA, and on xpu from torch 2.13."""
    matrix = torch.empty(16, 16, dtype=torch.float16, device=device)
    try:
        torch.mm(matrix, matrix, out_dtype=torch.float32, out=matrix.float())
    except RuntimeError:
        return False
    return True


def growth_over_rows(x: Tensor, dtype: torch.dtype) -> float:
    """What keeps a sum over x's rows from overflowing, where torch must round it to float16.

    Its terms grow a sum by between the root of their number and their number.
    """
    if dtype != torch.float16 or _has_float32_results(x.device):
        return 1.0
    return 2.0 ** (x.shape[0].bit_length() * 3 // 4)


def sum_over_rows(a: Tensor, b: Tensor, growth: float, out: Tensor) -> None:
    """out = a.T @ b / growth"""
    if a.dtype == torch.float32:
        torch.mm(a.T, b, out=out)
    elif _has_float32_results(a.device):
        torch.mm(a.T, b, out_dtype=torch.float32, out=out)
    else:  # The factor meets the sums while they are still float32.
        out.copy_(a.new_empty(out.shape).addmm_(a.T, b, beta=0, alpha=1 / growth))
