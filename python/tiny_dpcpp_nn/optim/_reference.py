"""The step of the optimizer."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 256  # the parameters that share a count, as kernels/training/adam.h explains
_MOST = BLOCK * 3 // 4


def step_counts(steps: Tensor, shared_steps: Tensor) -> Tensor:
    """Each parameter's whole count."""
    shared = shared_steps[:, None].expand(-1, BLOCK).flatten()[: len(steps)]
    return shared.where(shared > 0, steps - shared)


def _count_step(steps: Tensor, shared: Tensor, touched: Tensor) -> None:
    own, touched = (pad(x, (0, -len(x) % BLOCK)).view(-1, BLOCK) for x in (steps, touched))
    is_whole, was_level = touched.all(1), shared > 0
    is_partial = touched.any(1) & ~is_whole
    is_level = was_level | (own == own[:, :1]).all(1)
    after_whole = (shared.abs() + own[:, 0] * ~was_level + 1).where(is_level, shared - 1)
    added = (touched.sum(1) >= _MOST).int()
    shared.copy_(after_whole.where(is_whole, (-shared.abs() - added).where(is_partial, shared)))
    own = (own * ~was_level[:, None] + touched - added[:, None]).where(is_partial[:, None], own)
    steps.copy_(own.flatten()[: len(steps)])


def reference_adam_step(
    params: Tensor,
    gradients: Tensor,
    first_moments: Tensor,
    second_moments: Tensor,
    steps: Tensor,
    shared_steps: Tensor,
    n_dense: int,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    l2_reg: float,
) -> None:
    """The kernels' step in torch operations, for float64 and for devices without a kernel."""
    gradients = gradients.clone()
    gradients[:n_dense].add_(params[:n_dense], alpha=l2_reg)
    touched = gradients != 0
    touched[:n_dense] = True
    _count_step(steps, shared_steps, touched)
    first_moments.copy_(first_moments.lerp(gradients, 1 - beta1).where(touched, first_moments))
    second_moments.copy_(
        second_moments.lerp(gradients**2, 1 - beta2).where(touched, second_moments)
    )
    count = step_counts(steps, shared_steps).to(params.dtype)
    rate = learning_rate * _one_minus_power(beta2, count).sqrt() / _one_minus_power(beta1, count)
    params -= (rate * first_moments / (second_moments.sqrt() + epsilon)).where(touched, 0)


def _one_minus_power(beta: float, count: Tensor) -> Tensor:
    return -(count * math.log(beta)).expm1() if beta else torch.ones_like(count)
