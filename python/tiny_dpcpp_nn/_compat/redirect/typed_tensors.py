"""torch.cuda.FloatTensor and its kin, as constructors, as types and as the default type."""

from typing import Any

import torch
from torch import Tensor

from . import transfers
from .patching import Function, is_program_asking, look_alike, wrap, wrapping
from .target import Target

_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def _typed_tensor(name: str, on_host: Any, target: Target) -> Any:
    def make(*args: Any, device: Any = None, **kwargs: Any) -> Tensor:
        is_tensor = len(args) == 1 and isinstance(args[0], Tensor)
        values = args[0] if is_tensor else on_host(*args, **kwargs)
        return values.to("cuda" if device is None else device, on_host.dtype)

    def is_instance(value: Any) -> bool:
        return isinstance(value, Tensor) and value.dtype == on_host.dtype and target.holds(value)

    made = look_alike(name, make, condition=is_instance)
    made.dtype, made.layout, made.is_cuda, made.is_sparse = (
        on_host.dtype,
        torch.strided,
        True,
        False,
    )
    return made


def install(target: Target) -> None:
    dtypes: dict[object, torch.dtype] = {}  # by class, and by the class's name
    for name in (f"{name}Tensor" for name in _NAMES):
        made = _typed_tensor(f"torch.cuda.{name}", getattr(torch, name), target)
        setattr(torch.cuda, name, made)
        dtypes[made] = dtypes[f"torch.cuda.{name}"] = made.dtype

    def converting(convert: Function) -> Function:
        def call(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
            if isinstance(dtype, torch.dtype):
                return self.to(dtype, non_blocking)
            if dtype in dtypes:
                is_there = not target.is_host and target.holds(self)
                return self.to(self.device if is_there else "cuda", dtypes[dtype], non_blocking)
            result = convert(self, dtype, non_blocking)
            if not (target.is_host and is_program_asking()):
                return result
            if dtype is not None:
                return transfers.to_host(self, result)
            as_cuda = result.replace("torch.", "torch.cuda.")
            return as_cuda if as_cuda in dtypes and target.holds(self) else result

        return call

    wrap(Tensor, "type", converting)

    @wrapping(torch, "set_default_tensor_type")
    def _(set_default: Function, kind: Any) -> None:
        if kind in dtypes:
            torch.set_default_dtype(dtypes[kind])
        else:
            set_default(kind)
        if target.is_host:
            transfers.default_type.is_cuda = kind in dtypes
        else:
            _make_tensors_on_xpu(kind in dtypes)


def _new_on_xpu(cls: type, *args: Any, **kwargs: Any) -> Tensor:
    made: Tensor = torch._C.TensorBase.__new__(cls, *args, **kwargs)  # type: ignore[arg-type]
    is_alias = len(args) == 1 and isinstance(args[0], Tensor)
    return made.to("xpu") if cls is Tensor and not is_alias else made


def _make_tensors_on_xpu(is_on: bool) -> None:
    """Unlike a default device, a default type also moves `torch.Tensor([1, 2])`."""
    if is_on:
        torch.set_default_device("xpu")
        Tensor.__new__ = staticmethod(_new_on_xpu)  # type: ignore[assignment,method-assign]
    elif "__new__" in vars(Tensor):
        torch.set_default_device(None)
        del Tensor.__new__
