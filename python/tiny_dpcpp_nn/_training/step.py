"""The part of a trainer's step that runs on the device."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._backends.tensors import check_storage
from .._graphs import devices
from .._graphs.values import is_copied, leaves
from .._reference.losses import Loss
from .._torch_internals import is_eager
from .direct import direct_backward

# A larger batch keeps the device busy anyway, and a graph would cost memory and a copy of it.
_MAX_REPLAYED_VALUES = 2**24


def suits_a_graph(x: object, target: Tensor) -> bool:
    if torch.compiler.is_compiling() or devices.accelerator() is None:
        return False
    device = target.device
    tensors = [each for each in (*leaves(x), target) if isinstance(each, Tensor)]
    return (
        device.type == getattr(devices.accelerator(), "type", None)
        and is_eager(*tensors)
        and all(is_copied(each) and each.device == device for each in tensors)
        and sum(map(Tensor.numel, tensors)) <= _MAX_REPLAYED_VALUES
    )


def training_step(
    trainer: Any,
    model: torch.nn.Module,
    loss: Loss,
    optimizer: Optimizer,
    is_whole: bool,
    x: Any,
    target: Tensor,
) -> Tensor:
    """`trainer`, if given, has a `_backward` of its own. A step that `is_whole` also descends."""
    if trainer is None:
        value = backward(model, loss, optimizer, x, target)
    else:
        value = trainer._backward(model, x, target)
    if is_whole:
        optimizer.step()
    return value


def backward(
    model: torch.nn.Module, loss: Loss, optimizer: Optimizer, x: Any, target: Tensor
) -> Tensor:
    """Sets the gradients, and returns the loss."""
    value = direct_backward(model, loss, x, target)
    if value is None:
        return _autograd_backward(model, loss, optimizer, x, target)
    own = model.params
    for group in optimizer.param_groups:  # it may have further ones. This is cheaper than zero_grad
        for params in group["params"]:
            if params is not own:
                params.grad = None
    return value


@torch.enable_grad()
def _autograd_backward(
    model: torch.nn.Module, loss: Loss, optimizer: Optimizer, x: Tensor, target: Tensor
) -> Tensor:
    optimizer.zero_grad()
    prediction = model(x)
    if target.shape != prediction.shape or not target.numel():
        raise ValueError(
            f"target must have the output's shape {list(prediction.shape)} and not be empty, "
            f"but has {list(target.shape)}"
        )
    if not torch.compiler.is_compiling() and is_eager(target):
        check_storage("target", target)
    prediction = prediction.to(torch.promote_types(prediction.dtype, torch.float32))
    value = loss(prediction, target.detach().to(prediction))
    value.backward()
    return value.detach()
