"""A trainer's loss, as a share for every 64 rows, and its gradient to the prediction."""

import torch
from torch import Tensor

from .._backends.operation import Operation
from .._reference.losses import LOSSES

_N_ROWS = 64


def _reference(prediction: Tensor, target: Tensor, kind: int) -> tuple[Tensor, Tensor]:
    loss = list(LOSSES.values())[kind]
    with torch.enable_grad():
        prediction = prediction.detach().requires_grad_()
        pairs = zip(prediction.split(_N_ROWS), target.detach().split(_N_ROWS), strict=True)
        shares = torch.stack([loss(p, t) * (len(p) / len(prediction)) for p, t in pairs])
        (gradient,) = torch.autograd.grad(shares.sum(), prediction)
    return shares.detach(), gradient


def _example(generator: torch.Generator) -> tuple:
    kind = list(LOSSES).index("RelativeL2Luminance")
    return *torch.rand(2, 333, 3, generator=generator), kind


loss_and_gradient = Operation("Loss", _reference, _example)
