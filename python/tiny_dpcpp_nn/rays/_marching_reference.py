"""Marches rays through occupancy grids by testing every step, with no skipping."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._arguments import widened
from ._boxes import FARTHEST, crossing, is_valid
from ._capacity import TOO_MANY, fill_slots
from ._contraction import contract_from_unit

BLOCK_CELLS = 4
MAX_STEPS = 2**24  # of a ray, which float32 counts exactly
_N_PROBES = 256  # of an estimate
_SLIVER = 1e-4  # of a cell: what rounding leaves where two walls coincide
_STEPS_AT_ONCE = 2**20

Samples = tuple[Tensor, Tensor, Tensor, Tensor]  # each one's ray, step, start and end


def pack_grid(binaries: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    sizes = binaries.shape[1:]
    blocks = pad(binaries, [n for size in reversed(sizes) for n in (0, -size % BLOCK_CELLS)])
    for axis in (3, 2, 1):
        blocks = blocks.unflatten(axis, (-1, BLOCK_CELLS))
    bits = blocks.permute(0, 1, 3, 5, 2, 4, 6).flatten(4).unflatten(4, (8, 8))
    blocks = (bits * 2 ** torch.arange(8, device=bits.device)).sum(5).byte()
    scales = boxes.new_tensor(sizes) / (boxes[:, 3:] - boxes[:, :3])
    return blocks, torch.cat([boxes[:, :3], scales], 1)


class March:
    """The arguments that the two passes share, and what follows from them for each ray."""

    def __init__(
        self,
        contraction: int,
        even_skips: bool,
        origins: Tensor,
        directions: Tensor,
        binaries: Tensor,
        blocks: Tensor,
        frames: Tensor,
        nears: Tensor | None,
        fars: Tensor | None,
        jitters: Tensor | None,
        near: float,
        far: float,
        size: float,
        cone: float,
    ) -> None:
        self.origins, self.directions = origins, directions = widened(origins), widened(directions)
        self.binaries, self.frames, self.contraction = binaries.bool(), frames, contraction
        # With even skips, steps are counted as if there were no cone.
        self.size, self.cone, self.cone_in_matter = size, cone * (not even_skips), cone * even_skips
        self.cells = frames.new_tensor(binaries.shape[1:])
        self.near = torch.full_like(origins[:, 0], near) if nears is None else nears.clamp(min=near)
        self.far = torch.full_like(origins[:, 0], far) if fars is None else fars.clamp(max=far)
        if jitters is not None and size > 0:
            self.near = self.near + jitters * size
        # [rays, levels, 3], in each level's cells
        self.starts = (origins[:, None] - frames[:, :3]) * frames[:, 3:]
        self.rates = directions[:, None] * frames[:, 3:]
        entries, exits = crossing(self.starts, self.rates, 0, self.cells)
        self.entry = entries.where(entries < exits, FARTHEST).amin(1).maximum(self.near)
        self.exit = exits.where(entries < exits, -FARTHEST).amax(1).minimum(self.far)
        if contraction:
            self.entry, self.exit = self.near.clamp(min=-FARTHEST), self.far.clamp(max=FARTHEST)
        self.is_walked = is_valid(origins, directions) & (self.entry < self.exit)
        if size > 0:
            self._count_from(self.near)
            first = self._start(slice(None), self._index(self.entry).floor())
            self._count_from(first.where((first <= self.entry) & (first > -FARTHEST), self.entry))
            self.n_steps = (self._index(self.exit).floor() + 1).where(self.is_walked, 0)

    def _count_from(self, base: Tensor) -> None:
        """Steps have one length up to the bend, and then grow in proportion to t."""
        self.base = base
        if self.cone > 0:
            self.n_even = ((self.size / self.cone - base) / self.size).ceil().clamp(min=0)
            self.bend, self.growth = base + self.n_even * self.size, math.log1p(self.cone)

    def _index(self, t: Tensor) -> Tensor:
        even = (t - self.base) / self.size
        if not self.cone > 0:
            return even
        return even.where(t <= self.bend, self.n_even + (t / self.bend).log() / self.growth)

    def _start(self, rays: Tensor | slice, steps: Tensor) -> Tensor:
        even = self.base[rays] + steps * self.size
        if not self.cone > 0:
            return even
        n_grown = steps - self.n_even[rays]
        return even.where(n_grown <= 0, self.bend[rays] * (n_grown * self.growth).exp())

    def _cell(self, rays: Tensor, t: Tensor) -> Tensor:
        """The flat index in the first level that holds each point, or -1."""
        points = self.origins[rays] + t[..., None] * self.directions[rays]
        found = torch.full_like(t, -1, dtype=torch.long)
        _, n_x, n_y, n_z = self.binaries.shape
        for level in reversed(range(len(self.frames))):
            u = (points - self.frames[level, :3]) * self.frames[level, 3:]
            if self.contraction:
                u = contract_from_unit(u / self.cells, self.contraction).clamp(0, 1) * self.cells
            x, y, z = u.minimum(self.cells - 1).long().unbind(-1)
            index = ((level * n_x + x) * n_y + y) * n_z + z
            found = index.where(((u >= 0) & (u <= self.cells)).all(-1), found)
        return found

    def _is_set(self, cells: Tensor) -> Tensor:
        return self.binaries.flatten()[cells] & (cells >= 0)

    def kept_steps(self, rays: Tensor, steps: Tensor) -> Samples:
        starts, ends = self._start(rays, steps), self._start(rays, steps + 1)
        middles = (starts + ends) / 2
        is_kept = (middles < self.far[rays]) & self._is_set(self._cell(rays, middles))
        kept = is_kept.nonzero()[:, 0]
        return rays[kept], steps[kept], starts[kept], ends[kept]

    def _crossed_cells(self, rays: Tensor) -> Samples:
        """Cuts each ray at every wall of every level, and joins the pieces that share a cell."""
        walls = torch.arange(max(self.binaries.shape[1:]) + 1, device=rays.device)
        t = ((walls - self.starts[rays, ..., None]) / self.rates[rays, ..., None]).flatten(1)
        entry, exit = self.entry[rays, None], self.exit[rays, None]
        t = torch.cat([entry, t.nan_to_num().clamp(entry, exit).sort().values, exit], 1)
        rows, places = (t[:, 1:] > t[:, :-1]).nonzero(as_tuple=True)
        rays, starts, ends = rays[rows], t[rows, places], t[rows, places + 1]
        cells = self._cell(rays, (starts + ends) / 2)
        is_new = (rays != rays.roll(1)) | (cells != cells.roll(1))
        is_new[:1] = True
        rays, cells, starts, ends = (
            rays[is_new],
            cells[is_new],
            starts[is_new],
            ends[is_new.roll(-1)],
        )
        speeds = self.rates[rays, cells // self.binaries[0].numel()].abs().amax(1)
        is_kept = self._is_set(cells) & ((ends - starts) * speeds > _SLIVER)
        return rays[is_kept], torch.zeros_like(rays[is_kept]), starts[is_kept], ends[is_kept]

    def _skip_evenly(self, rays: Tensor) -> Samples:
        """Takes one step of every ray at a time. Midpoints count from where a skip began."""

        def width(t: Tensor) -> Tensor:
            return (t * self.cone_in_matter).clamp(min=self.size)

        found: list[list[Tensor]] = []
        starts = self.near[rays]
        bases, n_skipped = starts + width(starts) / 2, torch.zeros_like(starts)
        while not found or len(rays):
            middles = bases + n_skipped * self.size
            is_kept = (middles < self.far[rays]) & self._is_set(self._cell(rays, middles))
            starts = starts.where(n_skipped == 0, middles - width(middles) / 2)
            ends = 2 * middles - starts
            found.append([x[is_kept] for x in (rays, 0 * rays, starts, ends)])
            to_entry = ((self.entry[rays] - bases) / self.size).floor()
            n_skipped = (n_skipped + 1).maximum(to_entry).where(~is_kept, 0)
            starts, bases = ends, bases.where(~is_kept, ends + width(ends) / 2)
            goes_on = (middles < self.exit[rays]) & (middles + self.size > middles)
            rays, starts, bases, n_skipped = (x[goes_on] for x in (rays, starts, bases, n_skipped))
        rays, steps, starts, ends = (torch.cat(column) for column in zip(*found, strict=True))
        rays, order = rays.sort(stable=True)
        return rays, steps, starts[order], ends[order]

    def _parts(self, rays: Tensor) -> Iterator[Samples]:
        if self.cone_in_matter:
            yield self._skip_evenly(rays)
            return
        if not self.size > 0:
            n_walls = 3 * len(self.binaries) * max(self.binaries.shape)
            yield from map(self._crossed_cells, rays.split(max(_STEPS_AT_ONCE // n_walls, 1)))
            return
        longest = int(self.n_steps[rays].max()) if len(rays) else 0
        for some in rays.split(max(_STEPS_AT_ONCE // max(longest, 1), 1)):
            counts = self.n_steps[some].long()
            owners = torch.repeat_interleave(counts)
            steps = torch.arange(len(owners), device=rays.device)
            yield self.kept_steps(some[owners], steps - (counts.cumsum(0) - counts)[owners])

    def samples(self, limits: Tensor) -> tuple[Tensor, ...]:
        """Each ray's first samples, up to its limit, and each sample's number within its ray."""
        parts = self._parts((self.is_walked & (limits > 0)).nonzero()[:, 0])
        rays, *rest = (torch.cat(column) for column in zip(*parts, strict=True))
        numbers = torch.arange(len(rays), device=rays.device) - torch.searchsorted(rays, rays)
        is_kept = numbers < limits[rays]
        return tuple(values[is_kept] for values in (rays, *rest, numbers))


def count_samples(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    *shared, mask, limit, exact_steps, most_steps = arguments
    march = March(*shared)
    if mask is not None:
        march.is_walked &= mask.bool()
    n_steps = march.n_steps if march.size > 0 else torch.zeros_like(march.near)
    is_refused = march.is_walked & ~(n_steps <= most_steps)
    is_long = march.is_walked & ~is_refused & (n_steps > exact_steps)
    most = limit if limit > 0 else MAX_STEPS
    rays, steps, _, ends, numbers = march.samples(~(is_refused | is_long) * most)
    counts = rays.bincount(minlength=len(n_steps))
    for some in is_long.nonzero().split(_STEPS_AT_ONCE // _N_PROBES) if is_long.any() else ():
        probes = n_steps[some].long() * torch.arange(_N_PROBES, device=rays.device) // _N_PROBES
        found = march.kept_steps(some.expand_as(probes).flatten(), probes.flatten())[0]
        counts += (n_steps.long() * found.bincount(minlength=len(counts)) // _N_PROBES).clamp(
            0, most
        )

    firsts = torch.zeros_like(counts, dtype=torch.int32)
    firsts[rays[numbers == 0]] = steps[numbers == 0].int()
    stops = march.exit.where(march.is_walked, march.near)
    stops[rays[numbers == limit - 1]] = ends[numbers == limit - 1]
    return firsts, stops, torch.cat([counts.masked_fill(is_refused, TOO_MANY), is_long.any()[None]])


def place_samples(*arguments: Any) -> tuple[Tensor, ...]:
    *shared, _, totals, n_slots = arguments
    counts = pad(totals[:-1], (1, 0)).diff() * (totals[:-1] <= n_slots)
    rays, _, starts, ends, _ = March(*shared).samples(counts)
    return fill_slots(rays, starts, ends, totals[:-1], n_slots)
