"""From a field's values at samples to their gradients, in one kernel."""

from torch import Tensor

from .._model.config.reader import as_choice
from .._operations import courses as operations
from .._reference.losses import LOSSES
from ._cameras import PixelBatch
from ._courses import Samples

_KINDS = {name: kind for kind, name in enumerate(LOSSES)}


def ray_loss(
    samples: Samples,
    densities: Tensor,
    colours: Tensor,
    batch: PixelBatch,
    loss: str = "L2",
    distortion_weight: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each ray's share of the loss, and the loss's gradients to `densities` and `colours`.

    The loss is the mean of `loss` between the composited and the batch's colours, plus the weighted
    mean of mip-NeRF 360's distortion loss. Pass the gradients to `torch.autograd.backward`.
    """
    kind = _KINDS[loss] if loss in _KINDS else as_choice("loss", loss, _KINDS)
    places = samples.lengths, samples.fractions, samples.packed_info
    pixels = batch.backgrounds, batch.colours
    return operations.ray_loss(densities, colours, *places, *pixels, kind, distortion_weight)
