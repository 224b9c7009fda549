"""How an occupancy grid learns: a running maximum of the opacity at a random point of each cell."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ._compaction import indices_of

_POINTS_AT_ONCE = 2**24  # A field's features for more could need 4 GiB, which Arc refuses.


def coordinates(cells: Tensor, shape: Sequence[int]) -> Tensor:
    """The x, y and z of numbered cells."""
    n_y, n_z = shape[-2:]
    rows, slabs = cells // n_z, cells // (n_y * n_z)
    return torch.stack([slabs, rows.sub(slabs, alpha=n_y), cells.sub(rows, alpha=n_z)]).T


def _choose_cells(takes_part: Tensor, is_set: Tensor, is_warming_up: bool) -> Tensor:
    if is_warming_up:
        return indices_of(takes_part)
    n, device = max(len(takes_part) // 4, 1), takes_part.device
    uniform = torch.randint(len(takes_part), (n,), device=device)
    occupied = indices_of(is_set.flatten().bool() & takes_part)
    if len(occupied) > n:
        occupied = occupied.index_select(0, torch.randint(len(occupied), (n,), device=device))
    return torch.cat([indices_of(takes_part.index_select(0, uniform), uniform), occupied])


def update_cells(
    occs: Tensor,
    is_set: Tensor,
    evaluate: Callable[[Tensor], Tensor],
    is_warming_up: bool,
    ema_decay: float,
    keeps: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """Updates one level's flat `occs` in place. Both functions take points of the unit cube."""
    largest = min(1e20, torch.finfo(occs.dtype).max)
    found = []
    for cells in _choose_cells(occs >= 0, is_set, is_warming_up).split(_POINTS_AT_ONCE):
        points = torch.rand(len(cells), 3, device=cells.device)
        points += coordinates(cells.int(), is_set.shape)
        points /= points.new_tensor(is_set.shape)
        if keeps is not None:
            kept = indices_of(keeps(points))
            cells, points = cells[kept], points[kept]
        if not len(cells):
            continue
        values = evaluate(points)
        if values.numel() != len(cells):
            raise ValueError(
                f"occ_eval_fn must give one value for each of {len(cells)} points, but gave "
                f"shape {list(values.shape)}"
            )
        # A NaN or an infinity would stay for good, and spoil the mean.
        values = values.flatten().to(occs.dtype).nan_to_num(0, largest)
        found.append((cells, values.maximum(occs.index_select(0, cells) * ema_decay)))
    for cells, _ in found:
        occs.index_fill_(0, cells, 0)
    for cells, values in found:  # Of a cell that is drawn twice, the larger value wins.
        occs.scatter_reduce_(0, cells, values, "amax")


def is_occupied(occs: Tensor, occ_thre: float) -> Tensor:
    """Whether each cell is above the threshold, or above the mean of those that take part."""
    mean = occs.clamp(min=0).sum(dtype=torch.float32) / (occs >= 0).sum()
    return occs > mean.clamp(max=occ_thre)
