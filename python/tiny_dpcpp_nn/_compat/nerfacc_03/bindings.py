"""`nerfacc.cuda`, whose marcher sdfstudio calls with cells of its own."""

from torch import Tensor

from .contraction import ContractionType
from .marching import take_steps

__all__ = ["ray_marching"]


def ray_marching(
    rays_o: Tensor,
    rays_d: Tensor,
    t_min: Tensor,
    t_max: Tensor,
    roi: Tensor,
    binary: Tensor,
    type: ContractionType,
    step_size: float,
    cone_angle: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`packed_info`, `ray_indices`, `t_starts` and `t_ends` of the steps in set cells."""
    found = take_steps(rays_o, rays_d, t_min, t_max, roi, binary, type, step_size, cone_angle)
    starts, ends = found.t_starts.unsqueeze(1), found.t_ends.unsqueeze(1)
    return found.packed_info.int(), found.ray_indices, starts, ends
