"""The Python state that a step can read, and whether it has changed.

A graph holds the numbers, the branches and the addresses that the step's code came to when it was
captured. So it is right for as long as all that this code can reach stays the same: its closures,
the globals and attributes that it names, and the contents of the containers among them.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import ctypes
import functools
import gc
import io
import logging
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._model.spec import ModelSpec
from .._module.bounds import BoundsWatch
from .._module.plan import Plan
from .._torch_internals import global_hooks, version_of
from .observation import Observation, is_library, names_in
from .values import PLAIN

MAX_VALUES = 20_000
_MAX_HOST_VALUES = 4096  # of an array whose contents are compared
_ATTRIBUTES_OF = "the attributes of "
_OPAQUE = (Plan, ModelSpec, BoundsWatch, logging.Logger, io.IOBase)
_UNREPEATABLE = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_SEQUENCES = (list, tuple, collections.deque)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_CACHED = type(functools.cache(id))
_ABSENT = object()


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, dict):
        return list(a) == list(b) and all(map(_is_same, a.values(), b.values()))
    if isinstance(a, _SEQUENCES):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, PLAIN) and bool(a == b)


class _Readings:
    """Functions that each read one value, and what they gave at first."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.readers: list[Callable[[], Any]] = []
        self.values: list[Any] = []

    def add(self, name: str, reader: Callable[[], Any]) -> Any:
        value = reader()
        self.names.append(name)
        self.readers.append(reader)
        self.values.append(value)
        return value


class Watch:
    """`roots` are the step and its arguments, by name. `lr` is left out in `free_groups`."""

    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        seen: Observation,
        free_groups: Collection[dict[str, Any]],
    ) -> None:
        self.tensors: list[Tensor] = []
        self._tensor_names: list[str] = []
        self.generators: list[torch.Generator] = []
        self.obstacle: str | None = None
        self._objects, self._facts = _Readings(), _Readings()  # compared by `is`, and by `==`
        self._seen, self._free_groups = seen, set(map(id, free_groups))
        self._pending = collections.deque([*roots, ("a global hook", global_hooks())])
        for code, variables in seen.globals.items():
            self._follow_globals(code, variables)
        for name, module in sys.modules.copy().items() if seen.imports else ():
            if name.rpartition(".")[2] in seen.imports:
                self._pending.append((name, module))
        self._visited: dict[int, Any] = {}
        while self._pending and not self.obstacle:
            name, value = self._pending.popleft()
            if id(value) not in self._visited:
                self._visited[id(value)] = value
                self._visit(name, value)
        del self._seen, self._pending

    def add_host_values(self) -> None:
        """For a graph on a GPU, which holds what it took from unpinned CPU tensors as constants."""
        for name, tensor in zip(self._tensor_names, self.tensors, strict=True):
            if tensor.device.type == "cpu" and not tensor.is_pinned():
                is_small = tensor.layout == torch.strided and tensor.numel() <= _MAX_HOST_VALUES
                self._facts.add(
                    name, tensor.tolist if is_small else functools.partial(version_of, tensor)
                )

    def accept_new_attributes(self) -> None:
        """After the capture, in which torch's optimizers note that they have made their checks."""
        facts = self._facts
        for i, name in enumerate(facts.names):
            if name.startswith(_ATTRIBUTES_OF):
                facts.values[i] = facts.readers[i]()

    def change(self) -> str | None:
        """The name of a value that has changed, or None. This runs before each replay."""
        objects, facts = self._objects, self._facts
        now = [read() for read in facts.readers]
        if now != facts.values:  # first, since the lengths of the lists are among these
            return facts.names[list(map(operator.eq, now, facts.values)).index(False)]
        try:
            now = [read() for read in objects.readers]
        except ValueError:
            return "a deleted variable"
        if not all(map(operator.is_, now, objects.values)):
            for name, value, before in zip(objects.names, now, objects.values, strict=True):
                if value is not before and not _is_same(value, before):
                    return name
        return None

    def _follow(self, name: str, reader: Callable[..., Any], *arguments: Any) -> None:
        value = self._objects.add(name, functools.partial(reader, *arguments))
        if not isinstance(value, PLAIN):
            self._pending.append((name, value))

    def _follow_globals(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        for name in names_in(code).globals & variables.keys():
            # torch.compile's guards call a whole module's globals G.
            if not (self._seen.is_compiled and name == "G" and "__name__" not in variables):
                self._follow(name, variables.get, name)

    def _visit(self, name: str, value: Any) -> None:
        is_graph = type(value).__module__.startswith(str(__package__)) and not callable(value)
        if isinstance(value, _OPAQUE) or is_graph:
            return
        if isinstance(value, Tensor):
            self._visit_tensor(name, value)
        elif isinstance(value, np.ndarray):
            if value.size <= _MAX_HOST_VALUES:
                self._facts.add(name, value.tobytes)
        elif isinstance(value, torch.Generator):
            self.generators.append(value)
        elif isinstance(value, _UNREPEATABLE):
            self.obstacle = f"it draws from {name} on the host. Pass what it draws as an argument"
        elif isinstance(value, types.FunctionType):
            self._visit_function(name, value)
        elif isinstance(value, types.MethodType):
            self._pending += [("self", value.__self__), (name, value.__func__)]
        elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            self._pending.append((name, value.__self__))
        elif isinstance(value, functools.partial):
            self._pending += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, torch.jit.ScriptModule):
            self.obstacle = f"{name} is a TorchScript module, whose changes cannot be seen"
        elif isinstance(value, _CACHED) and not is_library(getattr(value, "__module__", None)):
            self._facts.add(f"the cache of {name}", lambda: value.cache_info()[1:])  # not the hits
            self._pending += [(f"{name}()", part) for part in gc.get_referents(value)]
        elif isinstance(value, _VIEWS):
            self._pending += [(name, part) for part in gc.get_referents(value)]
        elif isinstance(value, contextvars.ContextVar):
            self._follow(name, value.get, None)
        elif isinstance(value, ctypes._SimpleCData | ctypes.Array):
            self._facts.add(name, functools.partial(bytes, value))
        elif isinstance(value, weakref.ref):
            self._pending.append((name, value()))
        elif isinstance(value, property | staticmethod | classmethod):
            self._pending.append((name, getattr(value, "fget", None) or value.__func__))  # type: ignore[union-attr]
        else:
            self._visit_contents(name, value)
            self._visit_attributes(name, value)

    def _visit_tensor(self, name: str, tensor: Tensor) -> None:
        self.tensors.append(tensor)
        self._tensor_names.append(name)
        if tensor.layout == torch.strided:
            self._facts.add(name, tensor.data_ptr)
            self._facts.add(name, tensor.size)
        self._follow(f"{name}.requires_grad", getattr, tensor, "requires_grad")
        if tensor.requires_grad:
            for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                self._follow(f"the hooks of {name}", getattr, tensor, hooks, None)
        if vars(tensor):
            self._visit_attributes(name, tensor)

    def _visit_function(self, name: str, function: types.FunctionType) -> None:
        code, is_the_programs = function.__code__, not is_library(function.__module__)
        if is_the_programs and vars(function):
            self._visit_attributes(name, function)
        is_hidden = self._seen.is_compiled and is_the_programs
        if is_hidden:
            self._follow_globals(code, function.__globals__)
        if is_hidden or code in self._seen.codes:
            self._pending += [(name, function.__defaults__), (name, function.__kwdefaults__)]
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # it has no value yet
                    self._follow(variable, getattr, cell, "cell_contents")

    def _visit_contents(self, name: str, value: Any) -> None:
        if not isinstance(value, (dict, set, *_SEQUENCES)):
            return
        if len(self._objects.names) + len(value) > MAX_VALUES:
            self.obstacle = f"with {name}, it can read over {MAX_VALUES:,} Python values"
        elif isinstance(value, set):
            self._facts.add(name, functools.partial(frozenset, value))
            self._pending += [(f"an item of {name}", x) for x in value if not isinstance(x, PLAIN)]
        elif isinstance(value, tuple):
            self._pending += [(f"{name}[{i}]", item) for i, item in enumerate(value)]
        elif isinstance(value, dict):
            self._facts.add(name, value.__len__)
            for key in value:
                if not (id(value) in self._free_groups and key == "lr"):
                    shown = repr(key) if isinstance(key, PLAIN) else "..."
                    self._follow(f"{name}[{shown}]", dict.get, value, key, _ABSENT)
                    if not isinstance(key, PLAIN):
                        self._pending.append((f"a key of {name}", key))
        else:
            self._facts.add(name, value.__len__)
            for i in range(len(value)):
                self._follow(f"{name}[{i}]", operator.getitem, value, i)

    def _visit_attributes(self, name: str, value: Any) -> None:
        if isinstance(value, types.ModuleType) and is_library(value.__name__):
            return
        if isinstance(value, type):
            if is_library(value.__module__):
                return
            self._pending += [(base.__name__, base) for base in value.__bases__]
        else:
            self._pending.append((type(value).__name__, type(value)))
        # torch's tables of hooks are many, and have none.
        has_attributes = type(value).__dictoffset__ and type(value) is not collections.OrderedDict
        has_attributes = has_attributes or isinstance(value, threading.local)
        attributes = getattr(value, "__dict__", {}) if has_attributes else {}
        if has_attributes:  # a new attribute may hide one of the class
            self._facts.add(_ATTRIBUTES_OF + name, attributes.__len__)
        for key, item in attributes.items():
            is_special = key.startswith("__") and key.endswith("__")
            if callable(item) if is_special else self._seen.uses(key, item):
                self._follow(f"{name}.{key}", attributes.get, key)
        for kind in type(value).__mro__:
            for key in vars(kind).get("__slots__", ()):
                if not key.startswith("__") and self._seen.uses(key, getattr(value, key, None)):
                    self._follow(f"{name}.{key}", getattr, value, key, None)
