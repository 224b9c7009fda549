"""What programs load beside torch, and a machine with no NVIDIA GPU lacks.

A program that loads one of these outright gets a stand-in, since it may never use it. A program
that only tries to, ready for the failure, gets the failure and takes its own way round.
"""

import builtins
import ctypes
import dis
import importlib.util
import re
import sys
from types import FrameType
from typing import Any, NoReturn

import torch

from ..launch import CUDA_ONLY, SUPPLIED
from . import distortion_loss, nvml, six
from .patching import Function, wrap
from .target import Target

_SUPPLIED = dict(zip(SUPPLIED, (nvml, distortion_loss), strict=True))
# The calls of libcudart that only tune or profile, which succeed and do nothing.
_CUDA_HINTS = re.compile(r"cuda(Device[GS]et(Limit|CacheConfig)|Profiler(Start|Stop))")
# A guard counts in the function that loads and in its caller. Further out, it has other purposes.
_N_CALLERS = 2
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_LOADERS = ("importlib", "_frozen_importlib", "runpy", "sitecustomize", "ctypes", __package__)


def _is_in_try(frame: FrameType) -> bool:
    """Whether the frame stands in a `try` or a `with`. Its source may not be at hand."""
    code = dis.Bytecode(frame.f_code)
    if sys.version_info >= (3, 11):
        spans = [(entry.start, entry.end) for entry in code.exception_entries]  # type: ignore[attr-defined]
    else:
        spans = [(x.offset, x.argval) for x in code if x.opname in ("SETUP_FINALLY", "SETUP_WITH")]
    return any(start <= frame.f_lasti < end for start, end in spans)


def _is_probing(frame: FrameType | None, errors: set[str]) -> bool:
    """Whether the code that loads something, or one of its importers, expects that to fail."""
    n_callers, is_direct = 0, True
    while frame and n_callers < _N_CALLERS:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith(_LOADERS):
            # Round a function that itself loads it, a guard against all errors is a probe too.
            caught = errors | {"Exception"} if is_direct else errors
            is_for_this = n_callers == 0 or not caught.isdisjoint(frame.f_code.co_names)
            if is_for_this and _is_in_try(frame):
                return True
            n_callers += frame.f_code.co_name != "<module>"
            is_direct &= n_callers > 0
        frame = frame.f_back
    return False


def install(target: Target) -> None:
    sys.modules["torch._six"] = vars(torch)["_six"] = six
    _stand_in_for_packages(target)
    _stand_in_for_the_runtime(target)


def _stand_in_for_packages(target: Target) -> None:
    class Absent(type):
        """Its instances are classes, so that they also serve in annotations and as bases."""

        def __getattr__(cls, name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            setattr(cls, name, Absent(f"{cls.__name__}.{name}", (), {}))
            return getattr(cls, name)

        def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
            first = [base for base in cls.__mro__ if isinstance(base, Absent)][-1]
            what = f"{first.__name__} is in a package for CUDA alone"
            raise ModuleNotFoundError(target.refusal(what, "Choose settings that do without it"))

    stand_ins: dict[str, Any] = {name: Absent(name, (), {}) for name in CUDA_ONLY} | _SUPPLIED
    sys.modules.update({name: x for name, x in _SUPPLIED.items() if importlib.util.find_spec(name)})
    load = builtins.__import__

    # A stand-in never enters sys.modules, where a later probe would find it.
    def load_or_stand_in(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        try:
            return load(name, globals, locals, fromlist, level)
        except BaseException as error:
            package, *parts = name.split(".")
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == package
            is_listed = is_absent and level == 0 and package in stand_ins
            if not is_listed or _is_probing(sys._getframe(1), _IMPORT_ERRORS):
                # Or this frame would stand between every two of a failed import's traceback.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
        found = stand_ins[package]
        for part in parts if fromlist else ():
            found = getattr(found, part)
        return found

    builtins.__import__ = load_or_stand_in


def _stand_in_for_the_runtime(target: Target) -> None:
    class AbsentRuntime(ctypes.CDLL):
        def __getitem__(self, name: str) -> Any:
            def call(*args: Any) -> int:
                if _CUDA_HINTS.fullmatch(name):
                    return 0
                raise RuntimeError(target.refusal(f"libcudart's {name} needs CUDA itself"))

            return call

    def loading(load: Function) -> Function:
        def call(self: Any, name: Any, *args: Any, **kwargs: Any) -> None:
            try:
                load(self, name, *args, **kwargs)
            except OSError:
                is_runtime = re.search(r"(libcudart\.so[.\d]*|cudart64_\d+\.dll)$", str(name))
                if not is_runtime or _is_probing(sys._getframe(1), {"OSError"}):
                    raise
                self.__class__, self._name, self._handle = AbsentRuntime, name, 0

        return call

    wrap(ctypes.CDLL, "__init__", loading)
