"""Adam's step in plain torch."""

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
    is_whole, had_one_count = touched.all(1), shared > 0
    is_partial = touched.any(1) & ~is_whole
    has_one_count = had_one_count | (own == own[:, :1]).all(1)
    after_whole = (shared.abs() + own[:, 0] * ~had_one_count + 1).where(has_one_count, shared - 1)
    added = (touched.sum(1) >= _MOST).int()
    shared.copy_(after_whole.where(is_whole, (-shared.abs() - added).where(is_partial, shared)))
    own = (own * ~had_one_count[:, None] + touched - added[:, None]).where(is_partial[:, None], own)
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
    steps_dense: bool,
    steps_tables: bool,
    skips_zeros: bool,
    table_l2_reg: float,
    table_rate_factor: float,
    max_gradient: float,
    relative_decay: float,
    absolute_decay: float,
    max_weight: float,
    adabound_step: Tensor | None,
    current_rate: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    """The kernels' step in torch operations, for float64 and for devices without a kernel."""
    touched = ((gradients != 0) | (not skips_zeros)) & steps_tables
    touched[:n_dense].fill_(steps_dense)
    if found_inf is not None:
        touched &= found_inf == 0
    gradients = gradients.clone()
    gradients[:n_dense].add_(params[:n_dense], alpha=l2_reg)
    if table_l2_reg:
        gradients[n_dense:].add_(params[n_dense:], alpha=table_l2_reg)
    if max_gradient:
        gradients.clamp_(-max_gradient, max_gradient)
    _count_step(steps, shared_steps, touched)
    for moments, values, beta in (
        (first_moments, gradients, beta1),
        (second_moments, gradients**2, beta2),
    ):
        moments.copy_(moments.lerp(values, 1 - beta).where(touched, moments))
    count = step_counts(steps, shared_steps).to(params.dtype)
    rate = _one_minus_power(beta2, count).sqrt() / _one_minus_power(beta1, count)
    if current_rate is None:
        rate *= learning_rate
    else:
        rate *= current_rate.to(rate.dtype).masked_fill(current_rate < 0, learning_rate)
    rate[n_dense:] *= table_rate_factor
    factor = rate / (second_moments.sqrt() + epsilon)
    if adabound_step is not None:
        progress = (1 - beta2) * adabound_step.to(params.dtype)
        factor = factor.clamp(0.1 - 0.1 / (progress + 1), 0.1 + 0.1 / progress)
    stepped = params - factor * first_moments
    if relative_decay or absolute_decay:
        stepped -= rate * (relative_decay * params + absolute_decay * params.sign())
    if max_weight:
        stepped.clamp_(-max_weight, max_weight)
    params.copy_(stepped.where(touched, params))


def _one_minus_power(beta: float, count: Tensor) -> Tensor:
    return -(count * math.log(beta)).expm1() if beta else torch.ones_like(count)
