"""The function that `graphed` returns."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from .cache import Cache
from .context import is_outermost

P = ParamSpec("P")
R = TypeVar("R")


def graphed(step: Callable[P, R]) -> Graphed[P, R]:
    """Makes a whole training step one launch on a GPU. On the CPU it just calls `step`.

    The first three calls with each signature run eagerly. Tensor arguments are copied in, and
    results are copied out. A graph is replayed only while the Python values that the step reads
    are as they were, but learning rates may change freely.
    """
    return Graphed(step)


class Graphed(Generic[P, R]):
    """One that is not `strict` serves programs that did not ask for a graph.

    It warns where a strict one raises, and is quiet about steps that change too often to replay.
    """

    def __init__(self, step: Callable[P, R], strict: bool = True) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function, but is a {type(step).__name__}")
        functools.update_wrapper(self, step, updated=())
        self._step, self._cache = step, Cache(step, strict)

    @property
    def n_replays(self) -> int:
        """How many calls have been one launch."""
        return self._cache.n_replays

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if is_outermost():
            return self._cache.call(args, kwargs)  # type: ignore[no-any-return]
        return self._step(*args, **kwargs)

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a decorator it has taken the name by which pickle looks for its function.
        name = getattr(self._step, "__qualname__", "")
        with contextlib.suppress(AttributeError):
            named = operator.attrgetter(name)(sys.modules.get(self.__module__))
            if isinstance(named, Graphed) and named._step is self._step:
                self._step.__qualname__ = f"{name}.__wrapped__"
        return Graphed, (self._step, self._cache.is_strict)
