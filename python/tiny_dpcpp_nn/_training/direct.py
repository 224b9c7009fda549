"""A step's loss and gradient with no autograd: forward, one loss kernel, and backward."""

import torch
from torch import Tensor

from .._backends.tensors import check_storage
from .._operations.loss import loss_and_gradient
from .._reference.losses import LOSSES, Loss
from .._torch_internals import has_hooks, is_eager, is_forward_mode
from ..modules import Encoding, Network, NetworkWithInputEncoding

_KINDS = {loss: kind for kind, loss in enumerate(LOSSES.values())}
_MODULES = (Encoding, Network, NetworkWithInputEncoding)


def direct_backward(model: torch.nn.Module, loss: Loss, x: Tensor, target: Tensor) -> Tensor | None:
    """Sets the parameters' gradient and returns the loss, or None if this call needs autograd.

    It does unless the model is one native executor, and nothing else could see or join the call.
    """
    if not (isinstance(model, _MODULES) and type(model) in _MODULES and isinstance(x, Tensor)):
        return None
    params = model.params
    if torch.compiler.is_compiling() or is_forward_mode() or has_hooks(model, params):
        return None
    plan = model._current_plan(params)
    if not (
        x.dtype in plan.direct_dtypes
        and is_eager(x, params, target)
        and x.device == plan.device
        and params.requires_grad
        and not x.requires_grad
        and x.shape[-1:] == (model._n_inputs,)
        and target.shape == (*x.shape[:-1], model._n_outputs)
        and target.numel()
    ):
        return None

    if x.dim() != 2 or target.dtype != torch.float32 or target.device != plan.device:
        check_storage("x", x)  # since torch reads these before a kernel does
        check_storage("target", target)
        x, target = x.reshape(-1, model._n_inputs), target.reshape(-1, model._n_outputs)
        target = target.to(plan.device, torch.float32)
    (executor,) = plan.executors
    params.grad = None
    y, features = executor.forward(x, params, True)
    if y.dtype != plan.output_dtype:
        y = y.to(plan.output_dtype)
    shares, dy = loss_and_gradient(y.float(), target, _KINDS[loss])
    params.grad = executor.backward(x, params, dy, None, features, (False, True, False))[1]
    return shares.sum()
