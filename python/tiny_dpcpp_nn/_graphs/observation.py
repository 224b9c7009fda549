"""Follows one eager call of a step, to learn which Python code it runs and the names in that."""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from .._torch_internals import HOOKS

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", __name__.partition(".")[0]}
# torch's code and ours look these up in an object's __dict__.
_BY_STRING = ("_parameters", "_buffers", "_modules", "state", "param_groups", "forward", *HOOKS)
_BY_ANY_NAME = {"getattr", "vars", "__dict__"}


def is_library(module: object) -> bool:
    """Whether the module of this name is Python's, torch's or ours, and not the program's."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


class Names(NamedTuple):
    attributes: set[str]
    methods: set[str]  # attributes that are only called
    globals: set[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names = Names(set(), set(), set())
    for each in dis.get_instructions(code):
        is_flagged = sys.version_info >= (3, 12) and each.opname == "LOAD_ATTR"
        if each.opname == "LOAD_METHOD" or (is_flagged and (each.arg or 0) & 1):
            names.methods.add(each.argval)
        elif each.opname.endswith("_ATTR"):
            names.attributes.add(each.argval)
        elif each.opname.endswith("_GLOBAL"):
            names.globals.add(each.argval)
    return names


class Observation:
    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.globals: dict[CodeType, dict[str, Any]] = {}  # of the program's own code
        self.attributes = set(_BY_STRING)
        self.methods: set[str] = set()
        self.reads_any_attribute = False
        self.is_compiled = False  # in part, by torch.compile, which hides the code that it replaces
        self.optimizers: list[Optimizer] = []  # that stepped
        self.obstacle: str | None = None

    @property
    def has_backward(self) -> bool:
        return torch.autograd.backward.__code__ in self.codes

    def uses(self, name: str, value: object) -> bool:
        """Whether the step may read or write an attribute of this name and value."""
        is_called = name in self.methods and callable(value)
        return is_called or name in self.attributes or self.reads_any_attribute or self.is_compiled

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        # Backward stays on this thread, so that its Python code is seen too.
        with torch.autograd.set_multithreading_enabled(False):
            sys.setprofile(self._note)
            try:
                yield
            finally:
                sys.setprofile(None)

    def _note(self, frame: FrameType, event: str, function: Any) -> None:
        code = frame.f_code
        if event == "c_call" and code in self.globals:
            if function is print or getattr(function, "__module__", None) == "time":
                self.obstacle = f"it calls {function.__name__}(), which a replay would not"
        elif event == "call":
            if code not in self.codes:
                self._add(code, frame.f_globals)
            own = frame.f_locals.get("self") if code.co_name == "step" else None
            if isinstance(own, Optimizer) and own not in self.optimizers:
                self.optimizers.append(own)

    def _add(self, code: CodeType, variables: dict[str, Any]) -> None:
        module = variables.get("__name__")
        if str(module).startswith(str(__package__)):
            return
        self.codes.add(code)
        names = names_in(code)
        self.attributes |= names.attributes
        self.methods |= names.methods
        self.is_compiled |= any(name.startswith("__compiled_fn") for name in names.globals)
        if not is_library(module):
            self.globals[code] = variables
            self.reads_any_attribute |= bool(_BY_ANY_NAME & (names.globals | names.attributes))
