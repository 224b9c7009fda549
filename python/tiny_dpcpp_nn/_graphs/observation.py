"""Follows one eager call of a step, to learn which Python code it runs and the names in that."""

from __future__ import annotations

import contextlib
import dis
import functools
import io
import logging
import os
import random
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from .._torch_internals import HOOKS
from . import devices

_PACKAGES = {"torch", "numpy", __name__.partition(".")[0]}
# torch's code and ours look these up in an object's __dict__.
_BY_STRING = ("_parameters", "_buffers", "_modules", "state", "param_groups", "forward", *HOOKS)
_BY_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}


def is_library(module: object) -> bool:
    """Whether the module of this name is Python's, torch's or ours, and not the program's."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    return package in _PACKAGES or _is_pythons(package)


def _is_pythons(package: str) -> bool:
    """A program's own file may have the name of one of Python's modules, such as trace.py."""
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(os.path.dirname(os.__file__))


class Names(NamedTuple):
    attributes: set[str]
    methods: set[str]  # attributes that are only called
    globals: set[str]
    imports: set[str]  # the parts of the names in its import statements


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names = Names(set(), set(), set(), set())
    for each in dis.get_instructions(code):
        is_flagged = sys.version_info >= (3, 12) and each.opname == "LOAD_ATTR"
        if each.opname == "LOAD_METHOD" or (is_flagged and (each.arg or 0) & 1):
            names.methods.add(each.argval)
        elif each.opname.endswith("_ATTR"):
            names.attributes.add(each.argval)
        elif each.opname.endswith("_GLOBAL"):
            names.globals.add(each.argval)
        elif each.opname in ("IMPORT_NAME", "IMPORT_FROM"):
            names.imports.update(each.argval.split("."))
    return names


class Observation:
    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.globals: dict[CodeType, dict[str, Any]] = {}  # of the program's own code
        self.attributes = set(_BY_STRING)
        self.methods: set[str] = set()
        self.imports: set[str] = set()  # by the program's own code
        self.reads_any_attribute = self.reads_gradients = False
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
        if event == "c_call":
            if _is_lost_in_a_replay(function, code in self.globals):
                self.obstacle = f"it calls {function.__name__}(), which a replay would not"
            elif _seeds_the_host(function) and self._is_called_by_the_program(frame):
                self.obstacle = "it draws random numbers on the host. Draw them on the GPU"
        elif event == "call":
            if code not in self.codes:
                self._add(code, frame.f_globals)
            own = frame.f_locals.get("self") if code.co_name == "step" else None
            if isinstance(own, Optimizer) and own not in self.optimizers:
                self.optimizers.append(own)

    def _is_called_by_the_program(self, frame: FrameType) -> bool:
        """Directly, or through Python's own modules."""
        while frame.f_back and _is_pythons(str(frame.f_globals.get("__name__")).partition(".")[0]):
            frame = frame.f_back
        return frame.f_code in self.globals

    def _add(self, code: CodeType, variables: dict[str, Any]) -> None:
        module = variables.get("__name__")
        if str(module).startswith(str(__package__)):
            return
        self.codes.add(code)
        names = names_in(code)
        self.attributes |= names.attributes
        self.methods |= names.methods
        self.is_compiled |= any(name.startswith("__compiled_fn") for name in names.globals)
        if code is logging.Logger.handle.__code__:
            self.obstacle = "it logs a message, which a replay would not"
        if not is_library(module):
            self.globals[code] = variables
            self.imports |= names.imports
            self.attributes |= names.imports
            self.reads_any_attribute |= any(_BY_ANY_NAME & each for each in names)
            self.reads_gradients |= "grad" in names.attributes


def _seeds_the_host(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return function is os.urandom or (
        isinstance(owner, random.Random) and function.__name__ == "seed"
    )


def _is_lost_in_a_replay(function: Any, is_the_programs_call: bool) -> bool:
    """Whether a built-in function prints, uses a file or a clock, or seeds the GPU's numbers."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, torch.Generator) and function.__name__ == "manual_seed":
        return owner.device.type == getattr(devices.accelerator(), "type", None)
    is_clock = getattr(function, "__module__", None) == "time"
    return is_the_programs_call and (function is print or is_clock or isinstance(owner, io.IOBase))
