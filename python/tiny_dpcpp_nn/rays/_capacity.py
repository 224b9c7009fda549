"""Arrays of a fixed capacity, and the warning that samples did not fit in one.

A GPU notes an overflow in a record, and copies that to the host without being waited for. Both
steps can be part of a captured graph. The host looks at its copy in later calls, and at exit.
"""

import atexit
import operator
import warnings

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._backends.operation import Operation
from .._graphs import on_host
from ._arguments import uncompiled

TOO_MANY = 2**38  # the count of a ray that has too many steps to be marched
_BOUNDS = "_tiny_dpcpp_nn_bounds"


def checked_capacity(name: str, capacity: int) -> int:
    if not 0 <= (capacity := operator.index(capacity)) < 2**31:
        raise ValueError(f"{name} must be from 0 to below 2^31, but is {capacity}")
    return capacity


@uncompiled
def mark_spares(samples: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The calls that take alphas see no lengths, so the samples' `ray_indices` carry the bounds."""
    vars(samples[0])[_BOUNDS] = samples[1:]
    return samples


def without_spares(alphas: Tensor, ray_indices: Tensor | None) -> Tensor:
    """The alphas, with 0 for the spare samples if `ray_indices` came from `mark_spares`."""
    bounds = getattr(ray_indices, _BOUNDS, None)
    return alphas if bounds is None else alphas.where(bounds[1] > bounds[0], 0)


def fill_slots(
    rays: Tensor, starts: Tensor, ends: Tensor, totals: Tensor, n_slots: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The reference of kernels/rays/slots.h, which spreads the spare slots among the samples."""
    slots, bounds = torch.arange(n_slots, device=rays.device), pad(totals, (1, 0))
    n_fitting = int(bounds.where(bounds <= n_slots, 0).max())
    if n_fitting:
        numbers = torch.arange(n_fitting, device=rays.device)
        firsts = numbers if n_fitting == n_slots else numbers * ((n_slots << 32) // n_fitting) >> 32
        sources = torch.searchsorted(firsts, slots, right=True) - 1
        rays, starts, ends = rays[sources], starts[sources], ends[sources]
        is_real, middles = firsts[sources] == slots, (starts + ends) / 2
        starts, ends = starts.where(is_real, middles), ends.where(is_real, middles)
    else:
        rays = slots // max(-(-n_slots // max(len(totals), 1)), 1)
        starts, ends = starts.new_zeros(n_slots), ends.new_zeros(n_slots)
    bounds = torch.searchsorted(rays, torch.arange(len(totals) + 1, device=rays.device))
    return rays, starts, ends, torch.stack([bounds[:-1], bounds.diff()], 1)


def _reference(totals: Tensor, capacity: int, record: Tensor) -> None:
    if len(totals) and (needed := int(totals[-1])) > capacity:
        record.copy_(record.new_tensor([int(record[0]) + 1, needed, capacity]))


def _example(generator: Generator) -> tuple:
    return torch.randint(9, (40,), generator=generator).cumsum(0), 50, torch.tensor([2, 0, 0])


_note_overflow = Operation("NoteOverflow", _reference, _example)


class _Record:
    """How many calls on one device have overflowed, and the last one's need and capacity."""

    def __init__(self, device: torch.device) -> None:
        self._is_queued = device.type in ("cuda", "xpu")
        with torch.inference_mode(False):
            self._on_device = torch.zeros(3, dtype=torch.int64, device=device)
            self._on_host = torch.zeros(
                3, dtype=torch.int64, device="cpu", pin_memory=self._is_queued
            )
        self._n_reported = 0

    def note(self, totals: Tensor, capacity: int) -> None:
        _note_overflow(totals, capacity, self._on_device)
        self._on_host.copy_(self._on_device, non_blocking=self._is_queued)

    def report(self, waits: bool) -> None:
        n_calls, needed, capacity = (self._on_device if waits else self._on_host).tolist()
        if n_calls <= self._n_reported:
            return
        self._n_reported = n_calls
        # Rounded up to two digits: Python shows a text only once, so a loop is not flooded.
        unit = 10 ** max(len(str(needed)) - 2, 0)
        cause = (
            f"about {needed + -needed % unit:,} samples did not fit in a capacity of {capacity:,}"
        )
        remedy = "Raise that capacity, or take fewer rays"
        if needed >= TOO_MANY:
            cause, remedy = "a ray had too many steps for a fixed capacity", "Take longer steps"
        message = f"{cause}, so the last rays of that batch got no samples. {remedy}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


_records: dict[torch.device, _Record] = {}


@uncompiled
def report_overflows(waits: bool = False) -> None:
    """Warns of those that have reached the host or, if it `waits`, of all."""
    for record in tuple(_records.values()):
        record.report(waits)


@uncompiled
def watch_capacity(totals: Tensor, capacity: int) -> None:
    """Sees to a warning if the last of `totals` is over `capacity`. This never waits."""
    if totals.device not in _records:
        _records[totals.device] = _Record(totals.device)
    _records[totals.device].note(totals, capacity)
    on_host(report_overflows)


atexit.register(report_overflows, waits=True)
