"""Drops the marched samples that cannot be seen."""

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from ._arguments import floating, uncompiled
from ._capacity import fill_slots, watch_capacity
from ._compositing import composite_reference
from ._marching import Marched
from ._packing import Packing, Where, example_intervals, example_packed_info, example_values


def _count_visible(
    starts: Tensor,
    ends: Tensor,
    packed_info: Tensor,
    values: Tensor,
    is_density: bool,
    min_light: float,
    min_alpha: float,
    cap: Tensor | None,
) -> tuple[Tensor, Tensor]:
    where, is_real = Where(len(packed_info), packed_info), ends > starts
    inputs = (values.where(is_real, 0), starts, ends, None, None)
    *_, trans, alphas = composite_reference(*inputs, is_density, False, *where)
    threshold = min_alpha if cap is None else cap.clamp(max=min_alpha)
    is_visible = is_real & (trans >= min_light) & ((alphas >= threshold) | (threshold <= 0))
    return is_visible, Packing(starts, where).total(is_visible[:, None].float())[:, 0].long()


def _copy_visible(
    starts: Tensor, ends: Tensor, packed_info: Tensor, is_visible: Tensor, totals: Tensor, n: int
) -> tuple[Tensor, ...]:
    rays = Packing(starts, Where(len(packed_info), packed_info)).rays
    return fill_slots(rays[is_visible], starts[is_visible], ends[is_visible], totals, n)


def _to_count(generator: Generator) -> tuple:
    samples = (*example_intervals(generator), example_packed_info())
    return *samples, 12 * example_values(generator), True, 0.1, 0.5, torch.tensor(0.02)


def _to_copy(generator: Generator) -> tuple:
    arguments = _to_count(generator)
    is_visible, counts = _count_visible(*arguments)
    return *arguments[:3], is_visible, counts.cumsum(0), int(counts.sum()) - 1


_count_visible_op = Operation("CountVisible", _count_visible, _to_count)
_copy_visible_op = Operation("CopyVisible", _copy_visible, _to_copy)


@uncompiled
def prune(
    marched: Marched,
    values: Tensor,
    is_density: bool,
    early_stop_eps: float,
    alpha_thre: float,
    alpha_cap: Tensor | None = None,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The `ray_indices`, `t_starts` and `t_ends` of the visible samples.

    `values` are their densities or alphas, and `alpha_cap` lowers `alpha_thre`. Without a
    `capacity`, this waits for the device once.
    """
    samples = (marched.t_starts, marched.t_ends, marched.packed_info)
    values = values.float() if values.dtype == torch.float64 else floating(values)
    rule = (is_density, early_stop_eps, alpha_thre, alpha_cap)
    is_visible, counts = _count_visible_op(*samples, values, *rule)
    totals = counts.cumsum(0)
    if capacity is None or not len(totals):
        capacity = int(totals[-1]) if len(totals) else 0
    elif capacity < len(values):
        watch_capacity(totals, capacity)
    return _copy_visible_op(*samples, is_visible, totals, capacity)[:3]  # type: ignore[no-any-return]
