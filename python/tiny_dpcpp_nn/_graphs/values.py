"""A step's arguments and results: tensors and plain values, in containers."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import devices

# The types that are compared by value.
PLAIN: tuple[type, ...] = (type(None), int, float, complex, str, bytes, range, enum.Enum)
PLAIN += (np.generic, torch.dtype, torch.device, torch.Size)


class _Form(enum.Enum):
    PLAIN = enum.auto()
    SEQUENCE = enum.auto()
    DICT = enum.auto()
    RECORD = enum.auto()
    OTHER = enum.auto()


@functools.lru_cache(maxsize=256)
def _form(kind: type) -> _Form:
    if issubclass(kind, PLAIN):
        return _Form.PLAIN
    is_named = issubclass(kind, tuple) and (hasattr(kind, "_make") or hasattr(kind, "n_fields"))
    if kind is tuple or kind is list or is_named:
        return _Form.SEQUENCE
    if issubclass(kind, dict):
        return _Form.DICT
    is_record = dataclasses.is_dataclass(kind) and not issubclass(kind, torch.nn.Module)
    return _Form.RECORD if is_record else _Form.OTHER


def _items(value: Any) -> dict[Any, Any] | None:
    """The contents of a container, or None for anything else."""
    kind: Any = type(value)
    form = _form(kind)
    if form is _Form.SEQUENCE:
        return dict(enumerate(value))
    if form is _Form.RECORD:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return fields | getattr(value, "__dict__", {})
    return value if form is _Form.DICT else None


def _attributes(value: Tensor | dict[Any, Any]) -> dict[str, Any]:
    """What a tensor or a dict carries beside its values. A dict may be its own `__dict__`."""
    found: dict[str, Any] = getattr(value, "__dict__", {})
    if isinstance(value, Tensor):
        return found
    return {} if found is value else {k: x for k, x in found.items() if not k.startswith("_")}


def _with_attributes(function: Callable[[Tensor], Tensor], value: Any, mapped: Any) -> Any:
    if getattr(value, "__dict__", None) is value:
        mapped.__dict__ = mapped
    elif (found := _attributes(value)) and mapped is not value and hasattr(mapped, "__dict__"):
        vars(mapped).update(map_tensors(function, found))
    return mapped


def leaves(value: Any) -> list[Any]:
    items = _items(value)
    return [value] if items is None else [x for item in items.values() for x in leaves(item)]


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of the containers, with the function's result in the place of each tensor."""
    if isinstance(value, Tensor):
        return _with_attributes(function, value, function(value))
    if (items := _items(value)) is None:
        return value
    items = {key: map_tensors(function, item) for key, item in items.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(items.values())
    mapped = copy.copy(value) if isinstance(value, dict) else object.__new__(type(value))
    for key, item in items.items():
        if isinstance(value, dict):
            mapped[key] = item
        else:
            object.__setattr__(mapped, key, item)  # a dataclass may be frozen
    return _with_attributes(function, value, mapped) if isinstance(value, dict) else mapped


def is_copied(value: Any) -> bool:
    """Whether an argument is copied into a graph. One that requires a gradient is used in place."""
    return type(value) is Tensor and not value.requires_grad and value.layout == torch.strided


class Arguments:
    """One graph serves all calls of an equal `signature`, which includes torch's modes."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Tensor] = []  # to be copied in
        self.objects: list[Any] = []  # that are known by their identity
        self._places: dict[int, int] = {}
        self.signature = self._key(args), self._key(kwargs) if kwargs else None, _modes()

    def _key(self, value: Any) -> Hashable:
        if is_copied(value):
            place = self._places.setdefault(id(value), len(self.tensors))
            if place < len(self.tensors):
                return place
            self.tensors.append(value)
            return value.shape, value.dtype, value.device, self._key_of_attributes(value)
        kind: Any = type(value)
        form = _form(kind)
        if form is _Form.PLAIN:
            return kind, value
        if form is _Form.SEQUENCE:
            return kind, *map(self._key, value)
        if form is _Form.OTHER or (items := _items(value)) is None:
            self.objects.append(value)
            return (id(value),)
        if kind is dict:
            return kind, *items, *map(self._key, items.values())
        self.objects.append(kind)  # for the attributes of the class
        own = self._key_of_attributes(value) if form is _Form.DICT else None
        return kind, *items, *map(self._key, items.values()), own

    def _key_of_attributes(self, value: Any) -> Hashable:
        return self._key(found) if (found := _attributes(value)) else None

    def contents(self) -> tuple[Hashable, list[Any]]:
        """What the containers hold. A step may change the tensors themselves."""
        both = (self.args, self.kwargs)
        hollow = map_tensors(id, both)  # type: ignore[arg-type,return-value]
        return Arguments(*hollow).signature, leaves(both)  # which keeps the ids in use


def _modes() -> Hashable:
    kind = getattr(devices.accelerator(), "type", "cpu")
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_default_dtype(),
        getattr(torch.backends.cuda.matmul, "fp32_precision", None),  # from torch 2.9
    )
