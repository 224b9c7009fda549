"""A step's arguments and results: tensors and plain values, in containers."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Those that are compared by value.
PLAIN = (type(None), int, float, complex, str, bytes, range, enum.Enum, np.generic)
PLAIN += (torch.dtype, torch.device, torch.Size)  # type: ignore[assignment]


def is_copied(value: Any) -> bool:
    """Whether an argument is copied into a graph. One that requires a gradient is used in place."""
    return type(value) is Tensor and not value.requires_grad and value.layout == torch.strided


def _items(value: Any) -> dict[Any, Any] | None:
    """The contents of a container, or None for anything else."""
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(kind) and not isinstance(value, torch.nn.Module):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return fields | getattr(value, "__dict__", {})
    return None


def signature(value: Any, tensors: list[Tensor], objects: list[Any]) -> Hashable:
    """Equal for arguments that one graph serves. Lists the copied tensors, and other objects."""
    if is_copied(value):
        for i, earlier in enumerate(tensors):
            if earlier is value:
                return i
        tensors.append(value)
        return value.shape, value.dtype, value.device
    if isinstance(value, PLAIN):
        return type(value), value
    if (items := _items(value)) is None:
        objects.append(value)
        return (id(value),)
    return type(value), *items, *[signature(item, tensors, objects) for item in items.values()]


def leaves(value: Any) -> list[Any]:
    items = _items(value)
    return [value] if items is None else [x for item in items.values() for x in leaves(item)]


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of the containers, with the function's result in the place of each tensor."""
    if isinstance(value, Tensor):
        return function(value)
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
    return mapped
