"""The timed calls of `tiny_dpcpp_nn.rays`, which nerfacc takes as well."""

import contextlib
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.nn.functional import normalize

from ... import _backends, rays
from ..._backends.operation import backend_for
from .libraries import OURS
from .timing import measure

Call = Callable[[], object]


def _marching(library: Any, n_rays: int, levels: int, **options: float) -> Call:
    """From 3 away, at a box 2 wide. A sixth of the cells are set, in blobs."""
    grid = library.OccGridEstimator([-1.0, -1.0, -1.0, 1.0, 1.0, 1.0], 128, levels)
    for level, box in enumerate(grid.aabbs):
        centres = box[:3] + (grid.grid_coords + 0.5) / 128 * (box[3:] - box[:3])
        grid.binaries[level] = (torch.sin(3.1 * centres + 0.4).prod(1) > 0.233).view(128, 128, 128)
    origins = 3 * normalize(torch.randn(n_rays, 3))
    directions = normalize(1.6 * torch.rand(n_rays, 3) - 0.8 - origins)
    return partial(grid.sampling, origins, directions, stratified=True, **options)


def _compositing(library: Any, n_rays: int) -> Call:
    """Forward and backward, with 32 samples a ray on average. A fifth of the rays have none."""
    counts = torch.randint(1, 80, (n_rays,)) * (torch.arange(n_rays) % 5 > 0)
    indices = torch.repeat_interleave(counts)
    starts = 0.5 + 0.02 * (torch.arange(len(indices)) - (counts.cumsum(0) - counts)[indices])
    ends = starts + 0.02 * torch.rand_like(starts)
    field = (
        torch.rand(len(starts), 3).requires_grad_(),
        (9 * torch.rand_like(starts)).requires_grad_(),
    )

    def call() -> object:
        colours = library.rendering(starts, ends, indices, n_rays, lambda *_: field)[0]
        return torch.autograd.grad(colours, field, colours)

    return call


def _resampling(library: Any, n_rays: int) -> Call:
    """96 intervals from 256."""
    edges = torch.linspace(0, 1, 257).repeat(n_rays, 1)
    return lambda: library.importance_sampling(library.RayIntervals(edges), edges, 96, True)


@dataclass(frozen=True)
class RayWorkload:
    name: str
    sizes: tuple[int, ...]
    make_call: Callable[[Any, int], Call]

    def n_rays(self, device: torch.device) -> list[int]:
        """A CPU gets an eighth of a large batch."""
        return [n // 8 if device.type == "cpu" and n > 2**13 else n for n in self.sizes]


_CONE: dict[str, Any] = {"render_step_size": 0.002, "cone_angle": 0.004, "near_plane": 0.2}
RAY_WORKLOADS = (
    RayWorkload("march", (2**12, 2**16), partial(_marching, levels=1, render_step_size=0.0034)),
    RayWorkload("march-cone", (2**12,), partial(_marching, levels=4, **_CONE)),
    RayWorkload("composite", (2**13, 2**17), _compositing),
    RayWorkload("resample", (2**12,), _resampling),
)


def ray_libraries(chosen: list[str], device: torch.device) -> list[str]:
    """The peer named torch is this package's reference. nerfacc runs only on CUDA."""
    has_nerfacc = device.type == "cuda" and importlib.util.find_spec("nerfacc")
    return [name for name in (OURS, "torch") if name in chosen] + ["nerfacc"] * bool(has_nerfacc)


@contextlib.contextmanager
def _opened(library: str) -> Iterator[Any]:
    with mock.patch.dict(
        os.environ, {_backends.VARIABLE: "reference"} if library == "torch" else {}
    ):
        yield importlib.import_module(library) if library == "nerfacc" else rays


def time_rays(
    library: str, workload: RayWorkload, n_rays: int, device: torch.device
) -> dict[str, Any]:
    with _opened(library) as module:
        torch.manual_seed(0)
        with device:
            call = workload.make_call(module, n_rays)
        cell = {"rows": n_rays, **measure(lambda _: call(), [torch.empty(0, device=device)])}
        backend = backend_for(device)
    return (
        {**cell, "backend": backend.name if backend else "reference"} if library == OURS else cell
    )
