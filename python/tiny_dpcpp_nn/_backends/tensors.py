"""The one place where a tensor becomes an address.

torch passes more than arrays: gradients that are sparse, or zeros with no memory behind them, views
that negate on reading, wrappers of other tensors, and views of a storage that has since shrunk.
Each is copied into plain memory or refused here, before any kernel sees it.
"""

import torch
from torch import Tensor

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # tdnn::DType


def has_own_memory(tensor: Tensor) -> bool:
    """Whether the values can be read at the tensor's address, as they stand."""
    if tensor.layout != torch.strided or tensor.is_neg():
        return False
    try:
        address = tensor.data_ptr()
    except RuntimeError:  # a wrapper
        return False
    # A slice of a tensor with no memory has an address all the same: its offset from 0.
    size = tensor.itemsize
    return address % size == 0 and (address != tensor.storage_offset() * size or not tensor.numel())


def check_storage(name: str, tensor: Tensor) -> None:
    """Refuses a view that reaches past its storage, which torch's own copies would read too."""
    if tensor.layout != torch.strided or not (span := tensor.numel()):
        return
    if not tensor.is_contiguous():
        span = 1 + sum([(n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True)])
    n_bytes = tensor.untyped_storage().nbytes()
    if n_bytes < (tensor.storage_offset() + span) * tensor.itemsize:
        raise ValueError(f"{name} has {tensor.numel()} values, but a storage of {n_bytes} bytes")


def _is_array(tensor: Tensor) -> bool:
    """The usual case, in as few calls of torch as tell it from all others."""
    try:
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        start = storage.data_ptr()
    except RuntimeError:
        return False
    is_inside = start != 0 and address + tensor.nbytes <= start + storage.nbytes()
    return is_inside and address % 8 == 0 and tensor.is_contiguous() and not tensor.is_neg()


def readable(name: str, tensor: Tensor, device: torch.device) -> Tensor:
    """The same values in memory that kernels read: contiguous, or a matrix with adjacent columns.

    An expanded matrix stays one row.
    """
    if tensor.device != device:
        raise RuntimeError(f"{name} must be on {device}, but is on {tensor.device}")
    if _is_array(tensor):
        return tensor
    check_storage(name, tensor)
    if not has_own_memory(tensor):
        tensor = tensor.to_dense().clone(memory_format=torch.contiguous_format)
        if not has_own_memory(tensor):
            kind = type(tensor).__name__
            raise TypeError(f"{name} must be a tensor that holds its values, but is a {kind}")
    if tensor.is_contiguous() or (tensor.dim() == 2 and tensor.stride(1) == 1):
        return tensor
    if tensor.dim() == 2 and tensor.stride(0) == 0:
        return tensor[:1].contiguous().expand_as(tensor)
    return tensor.contiguous()


def matrix_view(tensor: Tensor | None) -> tuple[int, int, int, int, int] | None:
    """A readable matrix, as the binding takes it. The binding checks the sizes and the dtype."""
    if tensor is None:
        return None
    n_rows, n_columns = tensor.shape
    return tensor.data_ptr(), n_rows, n_columns, tensor.stride(0), DTYPE_CODES.get(tensor.dtype, -1)


def vector_view(tensor: Tensor | None) -> tuple[int, int] | None:
    return None if tensor is None else (tensor.data_ptr(), tensor.numel())
