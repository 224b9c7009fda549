"""Where the CPU takes CUDA's place, a move between host and device still makes a copy.

Both sides are the same memory then, so a storage carries a note of the side that the program
believes it to be on. Moves and factories write the note. The result of any other operation has
none, and moving it copies it.
"""

import enum
import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .patching import FACTORIES, Function, is_program_asking, names_cuda, wrap, wrapping


class Side(enum.IntEnum):
    HOST = enum.auto()
    DEVICE = enum.auto()
    UNKNOWN = enum.auto()


HOST, DEVICE, UNKNOWN = Side.HOST, Side.DEVICE, Side.UNKNOWN
default_type = SimpleNamespace(is_cuda=False)  # as `set_default_tensor_type` left it

_NOTE = "_tiny_dpcpp_nn_side"
_CPU = torch.device("cpu")
# A tensor's `.device` is one of these equal objects, which `.to(x.device)` tells apart by identity.
_DEVICES = {side: torch.device("cpu") for side in Side}
_SIDES = {id(device): side for side, device in _DEVICES.items()}
# The parts of torch that move the program's tensors for it.
_MOVERS = ("torch.nn.modules.module", "torch.optim.optimizer", "torch.nn.utils.rnn")
# These factories may return their argument's memory, and these follow any argument's device.
_SHARING = ("as_tensor", "asarray", "from_dlpack")
_FOLLOWING = ("normal", "linspace", "logspace", "as_nested_tensor", "nested_tensor")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_storage_of, _to = torch._C.TensorBase.untyped_storage, torch._C.TensorBase.to


def side_of(tensor: Tensor) -> Side:
    try:
        is_plain = type(tensor) in _PLAIN_TYPES
        return getattr(_storage_of(tensor), _NOTE, UNKNOWN) if is_plain else UNKNOWN
    except RuntimeError:  # sparse, or under torch.func
        return UNKNOWN


def noted_storage(storage: Any, side: Side) -> Any:
    setattr(storage, _NOTE, side)
    return storage


def _noted(tensor: Tensor, side: Side) -> Tensor:
    if side is not UNKNOWN and type(tensor) in _PLAIN_TYPES and torch._C._has_storage(tensor):
        setattr(_storage_of(tensor), _NOTE, side)
    return tensor


def _is_gpu(device: object) -> bool:
    return type(device) is int or names_cuda(device) or isinstance(device, np.integer)


def _side_named(device: object) -> Side | None:
    """Of what is not a GPU's name. None for another device, or for no device at all."""
    if isinstance(device, Tensor):
        return side_of(device) if device.is_cpu else None
    if isinstance(device, torch.device):
        return _SIDES.get(id(device), HOST if device.type == "cpu" else None)
    return HOST if device == "cpu" else None


def _arrived(tensor: Tensor, result: Tensor, side: Side) -> Tensor:
    """The `result` of moving `tensor` to `side`, copied if torch saw no need to and CUDA would."""
    if result is tensor:
        source = side_of(tensor)
        if source is side is HOST or (source is DEVICE and side is not HOST):
            return tensor
        # An optimizer would refuse the copy of a parameter that may be there already.
        is_trained = tensor.requires_grad and tensor.is_leaf and torch.is_grad_enabled()
        if is_trained and side is not HOST and UNKNOWN in (source, side):
            return tensor
        result = _to(tensor, copy=True)
    return _noted(result, side)


def _default_side() -> Side:
    # A default device is a torch function mode.
    is_changed = default_type.is_cuda or torch._C._len_torch_function_stack()
    return UNKNOWN if is_changed else HOST


def _noting(factory: Function, is_like: bool, is_following: bool) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        kwargs.pop("pin_memory", None)
        if is_gpu := device is not None and _is_gpu(device):
            kwargs["device"] = _CPU
        made = factory(*args, **kwargs)
        if is_dynamo_compiling() or "out" in kwargs or not (is_gpu or is_program_asking()):
            return made
        if device is not None:
            return _noted(made, DEVICE if is_gpu else _side_named(device) or UNKNOWN)
        if is_like and isinstance(model := _first(args, kwargs), Tensor):
            return _noted(made, side_of(model))
        return made if is_following else _noted(made, _default_side())

    return call


def _converting(convert: Function) -> Function:
    """For a factory that shares its argument's memory if it can."""

    def call(*args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if is_gpu := device is not None and _is_gpu(device):
            kwargs["device"] = _CPU
        made = convert(*args, **kwargs)
        if is_dynamo_compiling() or not made.is_cpu or not (is_gpu or is_program_asking()):
            return made
        side, data = DEVICE if is_gpu else _side_named(device), _first(args, kwargs)
        if isinstance(data, (list, tuple, int, float)):
            return _noted(made, side or _default_side())
        if isinstance(data, np.ndarray):
            return _arrived(made, _noted(made, HOST), side or _default_side())
        if not side and torch._C._len_torch_function_stack():  # a default device may apply
            side = UNKNOWN
        return _arrived(made, made, side) if side else made

    return call


def _from_host(convert: Function) -> Function:
    def call(array: np.ndarray) -> Any:
        made = convert(array)
        return made if is_dynamo_compiling() or not is_program_asking() else _noted(made, HOST)

    return call


def _first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)


def _moving(to: Function) -> Function:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        device = kwargs["device"] if "device" in kwargs else args[0] if args else None
        if device is None or type(device) is torch.dtype:
            return to(self, *args, **kwargs)
        if _is_gpu(device):
            if isinstance(device, str):
                torch.device(device)  # which checks the name
            if "device" in kwargs:
                return _arrived(self, to(self, *args, **kwargs | {"device": _CPU}), DEVICE)
            return _arrived(self, to(self, _CPU, *args[1:], **kwargs), DEVICE)
        result = to(self, *args, **kwargs)
        side = _side_named(device) if is_program_asking(_MOVERS) else None
        return result if side is None else _arrived(self, result, side)

    return call


def _parsing(parse: Function) -> Function:
    """`Module.to` hands each tensor the device that this gives, so that must keep its side."""

    def call(*args: Any, **kwargs: Any) -> Any:
        named = kwargs["device"] if "device" in kwargs else args[0] if args else None
        if is_gpu := _is_gpu(named):
            given = {"device": _CPU} if "device" in kwargs else {}
            args, kwargs = args if given else (_CPU, *args[1:]), kwargs | given
        device, *rest = parse(*args, **kwargs)
        side = DEVICE if is_gpu else _side_named(named)
        return _DEVICES[side] if side else device, *rest

    return call


def install() -> None:
    for owner, name in FACTORIES:
        is_like = name.endswith("_like") or name.startswith(("new", "tensor"))
        noting = functools.partial(_noting, is_like=is_like, is_following=name in _FOLLOWING)
        wrap(owner, name, _converting if name in _SHARING else noting)
    wrap(torch, "from_numpy", _from_host)
    wrap(Tensor, "to", _moving)
    wrap(torch._C._nn, "_parse_to", _parsing)

    def to_side(side_from: Function) -> Function:
        def make(method: Function) -> Function:
            def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
                result = method(self, *args, **kwargs)
                side = side_from(*args, *kwargs.values()) if is_program_asking(_MOVERS) else None
                return result if side is None else _arrived(self, result, side)

            return call

        return make

    wrap(Tensor, "cpu", to_side(lambda *_: HOST))
    wrap(Tensor, "type_as", to_side(_side_named))

    def numpy(convert: Function) -> Function:
        def call(self: Tensor, *, force: bool = False) -> Any:
            array = convert(self, force=force)
            return array.copy() if force and side_of(self) is not HOST else array

        return call

    wrap(Tensor, "numpy", numpy)

    device_of = torch._C.TensorBase.device.__get__  # type: ignore[attr-defined]
    Tensor.device = property(  # type: ignore[assignment]
        lambda self: _DEVICES[side_of(self)] if self.is_cpu else device_of(self)
    )

    @wrapping(torch.UntypedStorage, "to")
    def _(to: Function, self: Any, *, device: Any, **options: Any) -> Any:
        if not _is_gpu(device):
            return to(self, device=device, **options)
        is_there = getattr(self, _NOTE, UNKNOWN) is DEVICE
        return self if is_there else noted_storage(self.clone(), DEVICE)

    @wrapping(torch, "get_default_device")
    def _(get: Function) -> Any:
        return _DEVICES[_default_side()] if (device := get()).type == "cpu" else device

    # The CPU reads all of the host's memory directly, and in order.
    wrap(Tensor, "pin_memory", lambda _: lambda self, device=None: _noted(self.clone(), HOST))
    wrap(Tensor, "is_pinned", lambda _: lambda self, device=None: is_program_asking())
    wrap(Tensor, "record_stream", lambda _: lambda self, stream: None)


def to_host(tensor: Tensor, result: Tensor) -> Tensor:
    """The `result` of converting `tensor` to one of the host's types."""
    return _arrived(tensor, result, HOST)
