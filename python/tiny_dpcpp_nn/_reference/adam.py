"""The step of the optimizer."""

import math

import torch
from torch import Tensor


def reference_adam_step(
    params: Tensor,
    gradients: Tensor,
    first_moments: Tensor,
    second_moments: Tensor,
    steps: Tensor,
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
    steps += touched
    first_moments.copy_(first_moments.lerp(gradients, 1 - beta1).where(touched, first_moments))
    second_moments.copy_(
        second_moments.lerp(gradients**2, 1 - beta2).where(touched, second_moments)
    )
    count = steps.to(params.dtype)
    rate = learning_rate * _one_minus_power(beta2, count).sqrt() / _one_minus_power(beta1, count)
    params -= (rate * first_moments / (second_moments.sqrt() + epsilon)).where(touched, 0)


def _one_minus_power(beta: float, count: Tensor) -> Tensor:
    return -(count * math.log(beta)).expm1() if beta else torch.ones_like(count)
