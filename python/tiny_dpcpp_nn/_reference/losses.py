"""The losses of tiny-cuda-nn's and instant-ngp's configs. Denominators carry no gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss, smooth_l1_loss

Loss = Callable[[Tensor, Tensor], Tensor]


def _relative(errors: Tensor, size: Tensor) -> Tensor:
    return (errors / (size.detach() + 0.01)).mean()


def _relative_l1(prediction: Tensor, target: Tensor) -> Tensor:
    return _relative((prediction - target).abs(), prediction.abs())


def _relative_l2(prediction: Tensor, target: Tensor) -> Tensor:
    return _relative((prediction - target).square(), prediction.square())


def _relative_l2_luminance(prediction: Tensor, target: Tensor) -> Tensor:
    if prediction.shape[-1] < 3:
        raise ValueError(
            f"RelativeL2Luminance needs red, green and blue, but n_output_dims is "
            f"{prediction.shape[-1]}"
        )
    red, green, blue = prediction.detach()[..., :3].split(1, -1)
    luminance = 0.299 * red + 0.587 * green + 0.114 * blue
    return _relative((prediction - target).square(), luminance.square())


def _mape(prediction: Tensor, target: Tensor) -> Tensor:
    return _relative((prediction - target).abs(), target.abs())


def _smape(prediction: Tensor, target: Tensor) -> Tensor:
    return _relative((prediction - target).abs(), (prediction.abs() + target.abs()) / 2)


def _where_it_counts(prediction: Tensor, target: Tensor) -> Tensor:
    """A target of 0 adds nothing, even where the prediction has underflowed to 0."""
    return torch.where(target == 0, 1, prediction)


def _cross_entropy(prediction: Tensor, target: Tensor) -> Tensor:
    return -(target * _where_it_counts(prediction, target).log()).mean()


def _variance(prediction: Tensor, target: Tensor) -> Tensor:
    return (target.square() * (1 / _where_it_counts(prediction, target) - 1)).mean()


def _huber(prediction: Tensor, target: Tensor) -> Tensor:
    """With instant-ngp's threshold and scale, which make it equal to L2 near 0."""
    return smooth_l1_loss(prediction, target, beta=0.1) / 5


def _log_l1(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).abs().log1p().mean()


# In the order of Loss::Kind in kernels/training/loss.h. Pickles name each function.
LOSSES: dict[str, Loss] = {
    "L1": l1_loss,
    "L2": mse_loss,
    "RelativeL1": _relative_l1,
    "RelativeL2": _relative_l2,
    "RelativeL2Luminance": _relative_l2_luminance,
    "MAPE": _mape,
    "SMAPE": _smape,
    "CrossEntropy": _cross_entropy,
    "Variance": _variance,
    "Huber": _huber,
    "LogL1": _log_l1,
}
