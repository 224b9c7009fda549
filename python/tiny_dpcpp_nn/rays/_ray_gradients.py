"""Carries the gradient of samples' positions to their rays, and so on to the cameras."""

from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._backends.operation import Operation
from .._backends.route import Route, route
from .._reference.derivatives import vjp
from ._arguments import widened
from ._cube_steps import Samples, in_cube
from ._packing import Packing, Where, example_packed_info, example_values


def _positions(rays: Tensor, space: int, distances: Tensor, packed_info: Tensor) -> Tensor:
    owners = Packing(distances, Where(len(rays), packed_info)).rays
    origins, directions = pad(widened(rays), (0, 0, 0, 1))[owners].split(3, 1)
    return in_cube(origins + distances[:, None] * directions, space)


def _reference(*arguments: Any) -> Tensor | None:
    rays, _, _, *rest, d_positions = arguments
    return vjp(lambda x: [_positions(x, *rest)], [widened(rays)], [widened(d_positions)], [True])[0]


def _example(generator: Generator) -> tuple:
    packed_info = example_packed_info()
    rays = torch.randn(len(packed_info), 6, generator=generator) / 2
    distances, d_positions = 3 * example_values(generator), example_values(generator, 3) - 0.5
    return rays, None, 1, generator.initial_seed() % 2 == 0, distances, packed_info, d_positions


_ray_gradients = Operation("RayGradients", _reference, _example)


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rays: Tensor, samples: Samples, space: int) -> Tensor:
        ctx.save_for_backward(rays, samples.distances, samples.packed_info)
        ctx.space = space
        return samples.positions

    @staticmethod
    def backward(ctx: Any, d_positions: Tensor) -> tuple[Tensor | None, ...]:
        rays, *placed = ctx.saved_tensors
        is_last = not torch.is_grad_enabled() and route(d_positions) is Route.KERNEL
        function: Any = _ray_gradients if is_last else _reference
        return function(rays, None, 1, ctx.space, *placed, d_positions), None, None


def attached(samples: Samples, rays: Tensor, space: int) -> Samples:
    """The same samples, whose positions move with the rays at fixed distances along them."""
    if route(rays) is Route.KERNEL:
        return samples._replace(positions=_Attach.apply(rays, samples, space))
    assert samples.packed_info is not None
    moving = _positions(rays, space, samples.distances, samples.packed_info)
    return samples._replace(positions=samples.positions + (moving - moving.detach()))
