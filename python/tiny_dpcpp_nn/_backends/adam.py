"""The native step of the optimizer."""

import torch
from torch import Tensor

from .choice import requested, select
from .first_use import trusts_adam
from .tensors import has_own_memory, readable, vector_view


def adam_step(
    params: Tensor,
    gradients: Tensor,
    first_moments: Tensor,
    second_moments: Tensor,
    steps: Tensor,
    *,
    n_dense: int,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    l2_reg: float,
) -> bool:
    """Updates in place, as `tdnn::AdamStep` says. False if the device has no native back end."""
    backend = select(requested(), params.device)
    if backend is None or (backend.is_checked and not trusts_adam(backend)):
        return False
    tensors = (params, gradients, first_moments, second_moments, steps)
    for tensor, dtype in zip(tensors, [torch.float32] * 4 + [torch.int32], strict=True):
        is_plain = has_own_memory(tensor) and readable("state", tensor, backend.device) is tensor
        if tensor.dtype != dtype or not is_plain:
            raise ValueError(
                f"the Adam step needs a contiguous {dtype} tensor on {backend.device}, but got "
                f"{tensor.dtype} on {tensor.device} with strides {tensor.stride()}"
            )
    settings = (n_dense, learning_rate, beta1, beta2, epsilon, l2_reg)
    backend.native.adam_step(
        *map(vector_view, tensors), *settings, backend.stream(), torch.get_num_threads()
    )
    torch.autograd.graph.increment_version(params)
    return True
