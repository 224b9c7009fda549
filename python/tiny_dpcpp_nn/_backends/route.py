"""Decides how a call reaches its kernel. Models, operations and the trainer all ask here."""

from enum import Enum, auto

import torch
from torch import Tensor

from .._torch_internals import is_eager, is_forward_mode, is_transforming, refuses_functions


class Route(Enum):
    # Straight to the kernel, past torch's dispatcher, since small batches are bound by the host.
    KERNEL = auto()
    # Through a torch.library operator, which compilers, tracers and tensor subclasses can see.
    OPERATOR = auto()
    # The same under torch.func, which takes an operator's gradient only from an autograd Function.
    TRANSFORM = auto()
    # In torch operations: in forward mode, or under a transform that takes neither of the above.
    REFERENCE = auto()


def route(*tensors: Tensor | None) -> Route:
    if is_forward_mode():
        return Route.REFERENCE
    if not torch.compiler.is_compiling() and is_eager(*tensors):
        return Route.KERNEL
    if not is_transforming():
        return Route.OPERATOR
    return Route.REFERENCE if refuses_functions() else Route.TRANSFORM
