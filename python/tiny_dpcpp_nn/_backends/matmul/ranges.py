"""Products and sums that keep a float16 gradient inside its range.

A *unit* is what 1 stands for in such a gradient. It is a float32 matrix, which stays on the
device, so that nothing waits for it.
"""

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


def in_units(matrix: Tensor, unit: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.div(matrix, unit, out=matrix.new_empty(matrix.shape, dtype=dtype))


def sum_of_terms(terms: list[Tensor], unit: Tensor, like: Tensor) -> Tensor:
    """Undoes `in_units`. The terms may have more columns than the result."""
    if not terms:
        return like.new_zeros(like.shape)
    first, *others = [term[:, : like.shape[1]] for term in terms]
    total = torch.mul(first, unit, out=like.new_empty(like.shape))
    for term in others:
        total.addcmul_(term, unit)
    return total


def scaled_product(a: Tensor, b: Tensor, factor: float) -> Tensor:
    """The factor meets the sums while they are still float32."""
    if factor == 1:
        return torch.mm(a, b)
    return a.new_empty((a.shape[0], b.shape[1])).addmm_(a, b, beta=0, alpha=factor)


def growth_over_rows(gradient: Tensor) -> float:
    """What keeps a float16 sum over its rows from overflowing. On CUDA such sums are float32.

    Its terms grow a sum by between the root of their number and their number.
    """
    if gradient.is_cuda or gradient.dtype != torch.float16:
        return 1.0
    return 2.0 ** (gradient.shape[0].bit_length() * 3 // 4)


def sum_over_rows(a: Tensor, b: Tensor, growth: float, out: Tensor) -> None:
    """out = a.T @ b / growth"""
    if a.dtype == torch.float32:
        torch.mm(a.T, b, out=out)
    elif a.is_cuda:
        torch.mm(a.T, b, out_dtype=torch.float32, out=out)
    else:
        out.copy_(scaled_product(a.T, b, 1 / growth))
