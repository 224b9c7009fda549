"""Checks each kernel against the reference before its first use on an Intel GPU.

The check waits for the device, so its verdict is kept on disk, for that driver and this build.
"""

import functools
import hashlib
import os
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path

import torch

from .._torch_internals import is_capturing
from . import launchers
from .choice import Backend
from .extension import native
from .torch_probe import NEEDED, USED_BY_PROGRAMS, find_torch_fault

_HAS_FAILURES = "a check failed"  # a key of the cache


@functools.cache
def _build_digest() -> str:
    digest = hashlib.sha256()
    for path in [*sorted(launchers.FOLDER.glob("*.spv")), Path(native.__file__)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def cache_folder() -> Path | None:
    name = os.fsdecode(native.cache_folder())
    return Path(name) if name else None


def forget_failures() -> bool:
    """Empties a cache that holds a failed check, and with it the machine code that failed.

    A driver gives its own version but not its compiler's, so neither entry knows when it is stale.
    """
    folder = cache_folder()
    if not folder or native.read_cache(_HAS_FAILURES) is None:
        return False
    for entry in folder.glob("[0-9a-f]" * 16):
        entry.unlink(missing_ok=True)
    return True


def cache_key(backend: Backend, subject: object) -> str:
    """For what holds of one device, driver and build."""
    return repr((backend.native.description(), _build_digest(), subject))


def _verdict(backend: Backend, subject: object, find_fault: Callable[[], str | None]) -> str | None:
    """What is wrong and what to do about it, or None. It is looked for unless it is on disk."""
    device = backend.native.description()
    key = cache_key(backend, ("verdict", subject))
    fault, folder = native.read_cache(key), cache_folder()
    if fault is None:
        try:
            fault = find_fault() or ""
            native.write_cache(key, fault)
            if fault:
                native.write_cache(_HAS_FAILURES, "")
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # not remembered, since the cause may pass
            fault, folder = str(error).rstrip("."), None
    if not fault:
        return None
    return (
        f"failed its check on {device}: {fault}. Update the GPU driver and its compiler, or report "
        "the output of `tiny-dpcpp-nn doctor`."
        + (f" This verdict stays in {folder} until doctor runs." if folder else "")
    )


def passes_check(
    backend: Backend, what: str, subject: object, find_fault: Callable[[], str | None]
) -> bool:
    """Warns if it does not."""
    if verdict := _verdict(backend, subject, find_fault):
        message = f"tiny_dpcpp_nn uses its slow reference, because {what} {verdict}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not verdict


@functools.cache
def _check_torch(backend: Backend) -> None:
    """Raises if torch's own operations are wrong here, since nothing could stand in for them."""
    needed, others = (
        _verdict(
            backend,
            (str(torch.__version__), list(calls)),
            functools.partial(find_torch_fault, backend.device, calls),
        )
        for calls in (NEEDED, USED_BY_PROGRAMS)
    )
    if needed:
        raise RuntimeError(f"tiny_dpcpp_nn would give wrong results, because torch {needed}")
    if others:
        message = f"a program that indexes with masks may go wrong, because torch {others}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class FirstUse:
    """Checks each kind of call of one `subject` once. One failure rejects them all, for good."""

    def __init__(self, backend: Backend, subject: object) -> None:
        self._backend, self._subject = backend, subject
        self._checked: set[Hashable] = set()
        self._is_rejected = False

    def allows(self, what: str, call: Hashable, find_fault: Callable[[], str | None]) -> bool:
        # A capture cannot wait. The check is left to the next call outside one.
        if not (call in self._checked or self._is_rejected or is_capturing(self._backend.device)):
            _check_torch(self._backend)
            subject = (self._subject, call)
            self._is_rejected |= not passes_check(self._backend, what, subject, find_fault)
            self._checked.add(call)
        return not self._is_rejected
