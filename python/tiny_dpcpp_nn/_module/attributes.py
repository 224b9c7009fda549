"""Attributes that are worked out here, but are plain ones in the peers."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class derived(Generic[T]):
    """Like `property`, but an assigned value is kept and read back, and has no other effect."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, module: Any, owner: type | None = None) -> T:
        return self if module is None else self._function(module)  # type: ignore[return-value]
