"""nerfacc 0.3's maps of space into the unit cube, in plain torch."""

import enum

import torch
from torch import Tensor


class Contraction(enum.IntEnum):
    NONE = 0
    TANH = 1
    SPHERE = 2


def contract(points: Tensor, box: Tensor, contraction: int) -> Tensor:
    """`box` is the region of interest, which fills the cube if nothing is contracted."""
    return contract_from_unit((points - box[:3]) / (box[3:] - box[:3]), contraction)


def contract_from_unit(points: Tensor, contraction: int) -> Tensor:
    """With [0, 1]^3 as the region of interest."""
    if contraction == Contraction.TANH:
        return torch.sigmoid(2 * points - 1)
    if contraction == Contraction.SPHERE:
        centred = 2 * points - 1
        return squeeze_outside(centred, centred.norm(dim=-1, keepdim=True))
    return points


def squeeze_outside(points: Tensor, norms: Tensor) -> Tensor:
    """Mip-NeRF 360's map. What lies within a norm of 1 keeps its shape, in the cube's middle."""
    norms = norms.clamp(min=1)
    return points * ((2 - 1 / norms) / (4 * norms)) + 0.5
