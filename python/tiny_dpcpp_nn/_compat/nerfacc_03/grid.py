"""An occupancy grid over a box or, contracted, over all of space."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import rays
from ...rays._cell_updates import coordinates, is_occupied, update_cells
from .contraction import ContractionType, contract, contract_inv


@torch.no_grad()
def query_grid(
    samples: Tensor, grid_roi: Tensor, grid_values: Tensor, grid_type: ContractionType
) -> Tensor:
    """The value of the cell that holds each point. Outside an uncontracted box it is zero."""
    unit = contract(samples, grid_roi, grid_type)
    cells = [
        (along.nan_to_num() * size).clamp(0, size - 1).long()
        for along, size in zip(unit.unbind(-1), grid_values.shape, strict=True)
    ]
    values = grid_values[tuple(cells)]
    if ContractionType(grid_type) is ContractionType.AABB:
        return values.masked_fill(~((unit >= 0) & (unit <= 1)).all(-1), 0)
    return values


class Grid(torch.nn.Module):
    """What `ray_marching` needs of a grid. A subclass sets these three attributes."""

    _roi_aabb: Tensor
    _binary: Tensor
    _contraction_type: ContractionType

    @property
    def device(self) -> torch.device:
        return self._binary.device

    @property
    def roi_aabb(self) -> Tensor:
        return self._roi_aabb

    @property
    def binary(self) -> Tensor:
        return self._binary

    @property
    def contraction_type(self) -> ContractionType:
        return self._contraction_type


class OccupancyGrid(Grid):
    """`occs` holds a running maximum of each cell's opacity, and `binary` whether a cell is set."""

    NUM_DIM = 3
    resolution: Tensor
    occs: Tensor

    def __init__(
        self,
        roi_aabb: Sequence[float] | Tensor,
        resolution: int | Sequence[int] | Tensor = 128,
        contraction_type: ContractionType = ContractionType.AABB,
    ) -> None:
        super().__init__()
        level = rays.OccGridEstimator(roi_aabb, resolution)  # which checks the two
        self._contraction_type = ContractionType(contraction_type)
        self.num_cells = level.cells_per_lvl
        box = torch.as_tensor(roi_aabb, dtype=torch.float32).detach().flatten().clone()
        self.register_buffer("_roi_aabb", box)
        self.register_buffer("_binary", level.binaries[0])
        self.register_buffer("resolution", level.resolution)
        self.register_buffer("occs", level.occs)

    @property
    def grid_indices(self) -> Tensor:
        """The cells' numbers."""
        return torch.arange(self.num_cells, device=self.device)

    @property
    def grid_coords(self) -> Tensor:
        """Their x, y and z."""
        return coordinates(self.grid_indices, self._binary.shape)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """nerfacc 0.3.1 also stored what follows from the resolution."""
        for name in ("grid_coords", "grid_indices"):
            state_dict.pop(prefix + name, None)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def query_occ(self, samples: Tensor) -> Tensor:
        """Whether each of `[n, 3]` points lies in a set cell."""
        return query_grid(samples, self._roi_aabb, self._binary, self._contraction_type)

    def every_n_step(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 0.01,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
        n: int = 16,
    ) -> None:
        """At every n-th step, asks `occ_eval_fn` for the opacity of one step at random points."""
        if not self.training:
            raise RuntimeError("every_n_step is for training mode. Call the grid's train() first")
        if step % n == 0:
            self._update(step, occ_eval_fn, occ_thre, ema_decay, warmup_steps)

    @torch.no_grad()
    def _update(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 0.01,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
    ) -> None:
        """nerfacc's clients call this by name, to update at any step."""
        box, kind = self._roi_aabb, self._contraction_type

        def is_in_ball(points: Tensor) -> Tensor:
            return (points - 0.5).norm(dim=1) < 0.5

        update_cells(
            self.occs,
            self._binary,
            lambda points: occ_eval_fn(contract_inv(points, box, kind)),
            step < warmup_steps,
            ema_decay,
            is_in_ball if kind is ContractionType.UN_BOUNDED_SPHERE else None,
        )
        self._binary = is_occupied(self.occs, occ_thre).view(self._binary.shape)
