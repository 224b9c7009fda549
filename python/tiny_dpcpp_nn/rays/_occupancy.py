"""An occupancy grid that learns which cells of a scene are empty."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._reference.products import without_autocast
from ._arguments import broadcast, require_shape
from ._capacity import checked_capacity, mark_spares, report_overflows
from ._cell_updates import coordinates, is_occupied, update_cells
from ._estimator import AbstractEstimator
from ._marching import march
from ._pruning import prune

SampleFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


def _plane_by_ray(name: str, plane: Tensor | float | None, rays_o: Tensor) -> Tensor | None:
    if plane is None:
        return None
    if isinstance(plane, int | float):  # A copy from the host would wait.
        return rays_o.new_full(rays_o.shape[:1], plane, dtype=torch.float32)
    plane = torch.as_tensor(plane, dtype=torch.float32, device=rays_o.device)
    return broadcast(name, plane, rays_o.shape[:1])


class OccGridEstimator(AbstractEstimator):
    """`levels` grids of `resolution` cells. Each doubles the box before it, about its centre.

    `occs` holds a running maximum of each cell's opacity, or -1 for a cell that takes no part, and
    `binaries` whether a cell is set. Both may be assigned or written to. The module starts on the
    device of `roi_aabb`.
    """

    DIM = 3
    resolution: Tensor
    aabbs: Tensor
    occs: Tensor
    binaries: Tensor

    def __init__(
        self,
        roi_aabb: Sequence[float] | Tensor,
        resolution: int | Sequence[int] | Tensor = 128,
        levels: int = 1,
    ) -> None:
        super().__init__()
        box = torch.as_tensor(roi_aabb, dtype=torch.float32).detach().flatten()
        sizes = torch.as_tensor(resolution, device="cpu").flatten().tolist()
        sizes = sizes * 3 if len(sizes) == 1 else sizes
        if len(box) != 6 or not (
            box.is_meta or (box.isfinite().all() and (box[:3] < box[3:]).all())
        ):
            raise ValueError(
                f"roi_aabb must be a lowest corner and then a highest, but is {box.tolist()}"
            )
        if len(sizes) != 3 or not all(size >= 1 and size == int(size) for size in sizes):
            raise ValueError(f"resolution must be 1 or 3 positive integers, but is {resolution}")
        if levels < 1:
            raise ValueError(f"levels must be at least 1, but is {levels}")
        sizes = [int(size) for size in sizes]
        self.levels, self.cells_per_lvl = levels, math.prod(sizes)
        centre, half = (box[:3] + box[3:]) / 2, (box[3:] - box[:3]) / 2
        aabbs = [torch.cat([centre - half * 2**i, centre + half * 2**i]) for i in range(levels)]
        self.register_buffer("resolution", torch.tensor(sizes, dtype=torch.int32))
        self.register_buffer("aabbs", torch.stack(aabbs))
        self.register_buffer("occs", torch.zeros(levels * self.cells_per_lvl, dtype=torch.float32))
        self.register_buffer("binaries", torch.zeros(levels, *sizes, dtype=torch.bool))
        self.to(box.device)

    @property
    def grid_indices(self) -> Tensor:
        """The numbers of a level's cells."""
        return torch.arange(self.cells_per_lvl, device=self.device)

    @property
    def grid_coords(self) -> Tensor:
        """Their x, y and z."""
        return coordinates(self.grid_indices, self.binaries.shape).contiguous()

    def _points(self, level: int, positions: Tensor) -> Tensor:
        """In the world, from `positions` in which the level's box is the unit cube."""
        low, high = self.aabbs[level].chunk(2)
        return torch.addcmul(low, positions, high - low)

    @torch.no_grad()
    def sampling(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        sigma_fn: SampleFunction | None = None,
        alpha_fn: SampleFunction | None = None,
        near_plane: float = 0.0,
        far_plane: float = 1e10,
        t_min: Tensor | float | None = None,
        t_max: Tensor | float | None = None,
        render_step_size: float = 1e-3,
        early_stop_eps: float = 1e-4,
        alpha_thre: float = 0.0,
        stratified: bool = False,
        cone_angle: float = 0.0,
        *,
        capacity: int | None = None,
        density_capacity: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The `ray_indices`, `t_starts` and `t_ends` of the steps in set cells.

        Given a function of `(t_starts, t_ends, ray_indices)`, it keeps only the visible ones. This
        waits for the device once, and once more to prune.

        With a `capacity` it never waits, and gives that many samples, whose spare ones have no
        length. The function gets `density_capacity` samples, by default as many. If the samples do
        not fit, the last rays get none, and a warning says so.
        """
        function = alpha_fn if sigma_fn is None else sigma_fn
        if early_stop_eps <= 0 and alpha_thre <= 0:
            function = None
        marched_capacity = None
        if capacity is not None:
            capacity = marched_capacity = checked_capacity("capacity", capacity)
        if function is not None and density_capacity is not None:
            marched_capacity = checked_capacity("density_capacity", density_capacity)
        n_rays = len(rays_o)
        jitters = (
            torch.rand(n_rays, dtype=torch.float32, device=rays_o.device) if stratified else None
        )
        marched = march(
            rays_o,
            rays_d,
            self.binaries,
            self.aabbs,
            _plane_by_ray("t_min", t_min, rays_o),
            _plane_by_ray("t_max", t_max, rays_o),
            render_step_size,
            cone_angle,
            step_name="render_step_size",
            near=float(near_plane),
            far=float(far_plane),
            jitters=jitters,
            capacity=marched_capacity,
        )
        indices, starts, ends = marched[:3]
        samples = indices, starts, ends
        if function is not None and (len(indices) or capacity):
            values, is_density = function(starts, ends, indices), sigma_fn is not None
            name = "sigma_fn" if is_density else "alpha_fn"
            require_shape(f"what {name} gives", values, starts.shape)
            cap = self.occs.mean(dtype=torch.float32) if alpha_thre > 0 else None
            samples = prune(marched, values, is_density, early_stop_eps, alpha_thre, cap, capacity)
        return samples if capacity is None else mark_spares(samples)

    def update_every_n_steps(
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
            raise RuntimeError(
                "update_every_n_steps is for training mode. Call the estimator's train() first"
            )
        report_overflows()  # A replayed graph runs no Python that could.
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
        for level, occs in enumerate(self.occs.view(self.levels, -1)):

            def evaluate(points: Tensor, level: int = level) -> Tensor:
                return occ_eval_fn(self._points(level, points))

            update_cells(occs, self.binaries[level], evaluate, step < warmup_steps, ema_decay)
        if self.binaries.dtype != torch.bool or not self.binaries.is_contiguous():
            self.binaries = self.binaries.new_empty(self.binaries.shape, dtype=torch.bool)
        # In place, where a captured graph reads them.
        self.binaries.copy_(is_occupied(self.occs, occ_thre).view(self.binaries.shape))

    @torch.no_grad()
    def mark_invisible_cells(
        self,
        K: Tensor,
        c2w: Tensor,
        width: int,
        height: int,
        near_plane: float = 0.0,
        chunk: int = 32**3,
    ) -> None:
        """Takes out the cells that no camera sees, or that one sees nearer than `near_plane`.

        `K` is `[cameras or 1, 3, 3]` and `c2w` is `[cameras, 3 or 4, 4]`. Cameras look along +z.
        """
        if c2w.shape[1:] not in ((3, 4), (4, 4)) or K.shape not in ((1, 3, 3), (len(c2w), 3, 3)):
            raise ValueError(
                "K must have shape [cameras or 1, 3, 3] and c2w [cameras, 3 or 4, 4], but they "
                f"have {list(K.shape)} and {list(c2w.shape)}"
            )
        K, c2w = K.to(self.aabbs), c2w.to(self.aabbs)
        with without_autocast(K):
            projections, origins = K @ c2w[:, :3, :3].mT, c2w[:, :3, 3:]
        # A cell stands for a point of a lattice that reaches the box's walls.
        extent = (self.resolution - 1).clamp(min=1)
        for level, occs in enumerate(self.occs.view(self.levels, -1)):
            for cells in self.grid_indices.split(min(chunk, 2**26 // max(len(c2w), 1))):
                points = self._points(level, coordinates(cells, self.binaries.shape).to(K) / extent)
                with without_autocast(K):
                    u, v, depth = (projections @ (points.T - origins)).unbind(1)
                u, v = u / depth, v / depth
                is_framed = (depth >= 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
                is_too_near = is_framed & (depth < near_plane)
                occs[cells] = (is_framed.any(0) & ~is_too_near.any(0)).to(occs.dtype) - 1
