"""The one place where a tensor becomes an address.

torch passes more than arrays: gradients that are sparse, or zeros with no memory behind them, views
that negate on reading, wrappers of other tensors, and views of a storage that has since shrunk.
Each is copied into plain memory or refused here, before any kernel sees it.
"""

import torch
from torch import Tensor

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # tdnn::DType
# tdnn::Arguments::Element. The code after the last stands for any of DTYPE_CODES.
_ELEMENTS = (*DTYPE_CODES, torch.int32, torch.int64, torch.uint8, torch.bool)
_ELEMENT_CODES = {dtype: code for code, dtype in enumerate(_ELEMENTS)}
_ANY_FLOAT = len(_ELEMENTS)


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


def matrix_view(tensor: Tensor) -> tuple[int, int, int, int, int]:
    """A readable matrix, as the binding takes it. The binding checks the sizes and the dtype."""
    n_rows, n_columns = tensor.shape
    return tensor.data_ptr(), n_rows, n_columns, tensor.stride(0), DTYPE_CODES.get(tensor.dtype, -1)


def vector_view(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


def array_view(
    name: str, tensor: object, device: torch.device, element: int, is_updated: bool
) -> tuple[Tensor, int, int, int | None, torch.Size]:
    """An operation's argument: a tensor to keep alive, its address, element, row stride and shape.

    A contiguous one has None for its stride. An input is converted to `element` from any other type
    of its kind.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
    own = _ELEMENT_CODES.get(tensor.dtype, _ANY_FLOAT + 1)
    is_wanted = own == element or (element == _ANY_FLOAT and own < len(DTYPE_CODES))
    if is_wanted and tensor.device == device and _is_array(tensor):
        if is_updated:
            torch.autograd.graph.increment_version(tensor)
        return tensor, tensor.data_ptr(), own, None, tensor.shape
    if element == _ANY_FLOAT and tensor.dtype in DTYPE_CODES and tensor.dim() in (1, 2):
        is_spaced = tensor.dim() == 1 and tensor.layout == torch.strided and tensor.stride(0) != 1
        plain = readable(name, tensor.unsqueeze(1) if is_spaced else tensor, device)
        return plain, plain.data_ptr(), DTYPE_CODES[plain.dtype], plain.stride(0), tensor.shape
    element %= _ANY_FLOAT
    dtype = _ELEMENTS[element]
    plain = readable(name, tensor, device)
    if plain.dtype != dtype:
        if plain.is_floating_point() != dtype.is_floating_point or plain.is_complex():
            raise TypeError(f"{name} must hold {dtype}, but holds {plain.dtype}")
        plain = plain.to(dtype)
    plain = plain.contiguous()
    if is_updated:
        if plain is not tensor:
            raise ValueError(
                f"{name} is changed in place, so it must be a contiguous array of {dtype}"
            )
        torch.autograd.graph.increment_version(tensor)
    return plain, plain.data_ptr(), element, None, plain.shape


def new_array(
    shape: list[int], device: torch.device, element: int, is_zeroed: bool
) -> tuple[Tensor, int]:
    """An operation's result, and its address."""
    make = torch.zeros if is_zeroed else torch.empty
    tensor = make(size=shape, dtype=_ELEMENTS[element], device=device)  # by name, it parses faster
    return tensor, tensor.data_ptr()


def has_float64(device: torch.device) -> bool:
    """Arc A and Iris Xe lack it."""
    return device.type != "xpu" or torch.xpu.get_device_properties(device).has_fp64
