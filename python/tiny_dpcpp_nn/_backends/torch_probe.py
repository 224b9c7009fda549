"""Runs the torch operations that this package's results rest on, and compares with the CPU's."""

from collections.abc import Callable

import torch
from torch import Tensor

from .comparison import find_difference, usual_defaults

_N_VALUES = 70_001  # many work-groups and a ragged end
_N_INDICES = 997
_TOLERANCE = 1e-3

# Each is a function of values in [0, 1) and of as many indices.
Calls = dict[str, Callable[[Tensor, Tensor], Tensor]]


def _matrix(x: Tensor) -> Tensor:
    return x[: 264 * 264].view(264, 264) - 0.5


NEEDED: Calls = {
    "to": lambda x, i: x.half().float() + x.bfloat16().float() + i.int(),
    "cat": lambda x, i: torch.cat([_matrix(x).T, _matrix(x)[:, 1:]], 1),
    "where": lambda x, i: torch.where(x < 0.5, x.exp(), x.sqrt()),
    "sum": lambda x, i: torch.cat([x.sum()[None], _matrix(x).sum(0), _matrix(x).sum(1)]),
    "amax": lambda x, i: torch.cat([x.amax()[None], _matrix(x).amax(0), _matrix(x).amax(1)]),
    "any": lambda x, i: (_matrix(x) > 0.497).any(0) + 2 * (_matrix(x) > 0.497).any(1),
    "cumsum": lambda x, i: (i.cumsum(0) + (x < 0.3).cumsum(0)) % 1024,
    "index": lambda x, i: x[i] + x.index_select(0, i) + x.gather(0, i),
    "index_add": lambda x, i: x.new_zeros(_N_INDICES).index_add(0, i, x),
    "index_put": lambda x, i: x.new_zeros(_N_INDICES).index_put((i,), x, accumulate=True),
    "scatter_reduce": lambda x, i: x.new_zeros(_N_INDICES).scatter_reduce(0, i, x, "amax"),
    "sort": lambda x, i: i.sort(stable=True).indices,
    "searchsorted": lambda x, i: torch.searchsorted(i[:_N_INDICES].cumsum(0), i * 400),
    "repeat_interleave": lambda x, i: x.repeat_interleave(i % 3),
    "mm": lambda x, i: _matrix(x) @ _matrix(x),
}
# Some of Arc B's drivers drop rows here. No kernel's result rests on it, but most programs' do.
USED_BY_PROGRAMS: Calls = {"nonzero": lambda x, i: (x < 0.3).nonzero()}


def find_torch_fault(device: torch.device, calls: Calls) -> str | None:
    """Which of these is wrong and by how much, or None. This waits for the device."""

    def results(*arguments: Tensor) -> dict[str, Tensor]:
        return {f"torch's {name}": call(*arguments) for name, call in calls.items()}

    with usual_defaults(), torch.autocast(device.type, enabled=False):
        generator = torch.Generator().manual_seed(0)
        x = torch.rand(_N_VALUES, generator=generator)
        indices = torch.randint(_N_INDICES, x.shape, generator=generator)
        got, expected = results(x.to(device), indices.to(device)), results(x, indices)
        # A program may have allowed products in fewer bits.
        return find_difference(got, expected, lambda name: 0.02 if "mm" in name else _TOLERANCE)
