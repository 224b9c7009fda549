"""A step's loss and gradient with no autograd: forward, one loss kernel, and backward."""

from typing import TypeGuard

import torch
from torch import Tensor

from .._backends.route import Route, route
from .._backends.tensors import check_storage
from .._module.base import ModuleBase
from .._reference.losses import LOSSES, Loss
from .._torch_internals import has_hooks
from ..modules import Encoding, Network, NetworkWithInputEncoding
from .loss_kernel import loss_and_gradient

_KINDS = {loss: kind for kind, loss in enumerate(LOSSES.values())}
_MODULES = (Encoding, Network, NetworkWithInputEncoding)


def is_direct(model: torch.nn.Module, dtype: torch.dtype) -> TypeGuard[ModuleBase]:
    """Whether it is one native executor for such inputs, and nothing else could see its calls."""
    if not (isinstance(model, _MODULES) and type(model) in _MODULES):
        return False
    params = model.params
    if route(params) is not Route.KERNEL or has_hooks(model, params):
        return False
    return params.requires_grad and dtype in model._current_plan(params).direct_dtypes


def first_output(model: ModuleBase, x: Tensor) -> Tensor:
    """`model(x)[:, 0]` in float32. Inference does not write the other outputs, if it can."""
    if torch.is_grad_enabled() or not is_direct(model, x.dtype):
        return model(x)[:, 0].float()
    return model._current_plan(model.params).first_output(x, model.params)[:, 0]


class DirectCall:
    """The float32 result `y` of a module that `is_direct`, and the way back from it."""

    def __init__(self, model: ModuleBase, x: Tensor) -> None:
        self._x, self._params = x, model.params
        plan = model._current_plan(self._params)
        (self._executor,) = plan.executors
        if model._bounds.n_left:
            model._bounds.look(x)
        self._params.grad = None
        y, self._features = self._executor.forward(x, self._params, True)
        self.y = y if plan.output_dtype == torch.float32 else y.to(plan.output_dtype).float()

    def backward(self, dy: Tensor, wants_dx: bool = False) -> Tensor | None:
        """Sets the parameters' gradient, and returns that of x."""
        dx, self._params.grad, _ = self._executor.backward(
            self._x, self._params, dy, None, self._features, (wants_dx, True, False)
        )
        return dx


def direct_backward(model: torch.nn.Module, loss: Loss, x: Tensor, target: Tensor) -> Tensor | None:
    """Sets the parameters' gradient and returns the loss, or None if this call needs autograd."""
    if not (isinstance(x, Tensor) and is_direct(model, x.dtype)):
        return None
    device = model.params.device
    if not (
        route(x, target) is Route.KERNEL
        and x.device == device
        and not x.requires_grad
        and x.shape[-1:] == (model._n_inputs,)
        and target.shape == (*x.shape[:-1], model._n_outputs)
        and target.numel()
    ):
        return None

    if x.dim() != 2 or target.dtype != torch.float32 or target.device != device:
        check_storage("x", x)  # since torch reads these before a kernel does
        check_storage("target", target)
        x, target = x.reshape(-1, model._n_inputs), target.reshape(-1, model._n_outputs)
        target = target.to(device, torch.float32)
    call = DirectCall(model, x)
    shares, dy = loss_and_gradient(call.y, target, _KINDS[loss])
    call.backward(dy)
    return shares.sum()
