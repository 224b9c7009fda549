"""Maps a box, or all of space, into the unit cube."""

import enum

import torch
from torch import Tensor

from ...rays import _contraction

FARTHEST = 1e10


class ContractionType(enum.Enum):
    """`AABB` maps the box to the cube. The others keep the box in the middle, and add the rest."""

    AABB = 0
    UN_BOUNDED_TANH = 1
    UN_BOUNDED_SPHERE = 2

    def to_cpp_version(self) -> "ContractionType":
        """What `nerfacc.cuda.ray_marching` takes."""
        return self


@torch.no_grad()
def contract(x: Tensor, roi: Tensor, type: ContractionType = ContractionType.AABB) -> Tensor:
    """Maps `[n, 3]` points into the unit cube. `roi` is a lowest corner and then a highest."""
    return _contraction.contract(x, roi.to(x.device).flatten(), ContractionType(type).value)


@torch.no_grad()
def contract_inv(x: Tensor, roi: Tensor, type: ContractionType = ContractionType.AABB) -> Tensor:
    """The inverse of `contract`."""
    low, high = roi.to(x.device).view(2, 3)
    if ContractionType(type) is ContractionType.UN_BOUNDED_TANH:
        x = (2 * x - 1).clamp(-1, 1).atanh().clamp(-FARTHEST, FARTHEST) + 0.5
    elif ContractionType(type) is ContractionType.UN_BOUNDED_SPHERE:
        centred = 4 * x - 2
        radius = centred.norm(dim=-1, keepdim=True).clamp(min=1)
        x = centred / (2 * (radius * (2 - radius)).clamp(min=1 / FARTHEST)) + 0.5
    return torch.addcmul(low, x, high - low)
