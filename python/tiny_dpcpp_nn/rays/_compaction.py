"""Lists the places where a mask is true.

torch's `nonzero`, and so its indexing by a mask, drops rows on some drivers of Intel's GPUs.
"""

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation


def _reference(totals: Tensor, labels: Tensor | None, n_true: int) -> Tensor:
    places = torch.searchsorted(totals, torch.arange(n_true, device=totals.device), right=True)
    return places if labels is None else labels[places]


def _example(generator: Generator) -> tuple:
    totals = (torch.rand(999, generator=generator) < 0.3).cumsum(0)
    return totals, torch.randperm(999, generator=generator), int(totals[-1])


_list_true = Operation("ListTrue", _reference, _example)


def indices_of(mask: Tensor, labels: Tensor | None = None) -> Tensor:
    """Where a flat mask is true, or else the integer `labels` there. This waits for the device."""
    totals = mask.cumsum(0)
    return _list_true(totals, labels, int(totals[-1]) if len(totals) else 0)  # type: ignore[no-any-return]
