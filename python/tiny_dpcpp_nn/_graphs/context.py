"""What the package's code can say to a graphed step from inside it."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator

import torch

from .._torch_internals import is_capturing
from . import devices


@dataclasses.dataclass
class Call:
    """One run of a graphed step's Python code."""

    is_observed: bool = False
    is_captured: bool = False
    is_unusual: bool = False
    obstacle: str | None = None  # why it cannot be replayed
    callbacks: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    seen: set[int] = dataclasses.field(default_factory=set)


class _Current(threading.local):
    call: Call | None = None


_current = _Current()


@contextlib.contextmanager
def running(call: Call) -> Iterator[Call]:
    _current.call = call
    try:
        yield call
    finally:
        _current.call = None


def is_graphed() -> bool:
    """Whether this code is part of a graphed step, in one of its eager calls or its capture."""
    return not torch.compiler.is_compiling() and _current.call is not None


def is_outermost() -> bool:
    """Whether there is a GPU, and no compiler, graphed step or other graph is round this code."""
    if torch.compiler.is_compiling() or _current.call is not None:
        return False
    device = devices.accelerator()
    return device is not None and not is_capturing(device)


def is_in_foreign_graph() -> bool:
    """Whether a program's own graph records this code."""
    if torch.compiler.is_compiling():
        return False
    device = devices.accelerator()
    return device is not None and _current.call is None and is_capturing(device)


def on_host(callback: Callable[[], object]) -> None:
    """Calls `callback` now or, in a captured step, after each replay.

    What it reads and changes does not count as the step's. A program's own graph never calls it.
    """
    if torch.compiler.is_compiling():
        callback()
    elif (call := _current.call) is None:
        if not is_in_foreign_graph():
            callback()
    elif call.is_captured:
        call.callbacks.append(callback)
    elif call.is_observed:
        observer = sys.getprofile()
        sys.setprofile(None)
        try:
            callback()
        finally:
            sys.setprofile(observer)
    else:
        callback()


def once_a_step(owner: object, obstacle: str) -> None:
    """A step that comes here twice with one `owner` is not replayed."""
    if is_graphed() and (call := _current.call):
        if id(owner) in call.seen:
            call.obstacle = obstacle
        call.seen.add(id(owner))


def mark_unusual() -> None:
    """Says that this eager call has skipped code which a graph would hold."""
    if is_graphed() and (call := _current.call):
        call.is_unusual = True
