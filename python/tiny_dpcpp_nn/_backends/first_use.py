"""Checks each kernel against the reference before its first use on an Intel GPU.

The check waits for the device, so its verdict is kept on disk, for that driver and this build.
"""

import functools
import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from .._model.spec import ModelSpec
from .._reference.derivatives import composed_backward
from .._torch_internals import is_capturing
from . import launchers
from .choice import Backend
from .executor import Gradients, NativeExecutor
from .extension import native
from .probe import Layout, Pass, Probe, own_autograd, repeats_for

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


def passes_check(
    backend: Backend, what: str, subject: object, check: Callable[[], str | None]
) -> bool:
    """Runs `check` unless its verdict is on disk, and warns if that is bad."""
    device = backend.native.description()
    key = repr(("verdict", device, _build_digest(), subject))
    fault, folder = native.read_cache(key), cache_folder()
    if fault is None:
        try:
            fault = check() or ""
            native.write_cache(key, fault)
            if fault:
                native.write_cache(_HAS_FAILURES, "")
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # not remembered, since the cause may pass
            fault, folder = str(error).rstrip("."), None
    if fault:
        warnings.warn(
            f"tiny_dpcpp_nn uses its slow reference, because {what} failed its check on {device}: "
            f"{fault}. Update the GPU driver and its compiler, or report the output of "
            "`tiny-dpcpp-nn doctor`."
            + (f" This verdict stays in {folder} until doctor runs." if folder else ""),
            RuntimeWarning,
            stacklevel=2,
        )
    return not fault


class CheckedExecutor(NativeExecutor):
    """A kernel that gives way to the reference, for good, once any of its passes is wrong."""

    def __init__(
        self,
        spec: ModelSpec,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
        backend: Backend,
    ) -> None:
        super().__init__(spec, dtype, output_dtype, backend)
        self._arguments = (spec, dtype, output_dtype)
        self._checked: set[tuple] = set()
        self.is_rejected = False

    def _is_trusted(
        self, matrices: Sequence[Tensor], wanted: Sequence[bool] = (), has_slopes: bool = False
    ) -> bool:
        layouts = tuple(map(Layout.of, matrices))
        for n_repeats in repeats_for(len(matrices[0])):
            self._check_once(Pass(layouts, tuple(wanted), n_repeats, has_slopes))
        return not self.is_rejected

    def _check_once(self, call: Pass) -> None:
        signature = (call, bool(call.wanted) and torch.are_deterministic_algorithms_enabled())
        # A capture cannot wait. The check is left to the next call outside one.
        if not (signature in self._checked or self.is_rejected or is_capturing(self.device)):
            self.is_rejected |= not passes_check(
                self.backend,
                f"this model's {call.name} kernel",
                (self._arguments, signature),
                lambda: Probe(self.backend, *self._arguments).find_fault(call),
            )
            self._checked.add(signature)

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        x = self._readable_matrix("x", x)
        if self._is_trusted([x], has_slopes=self.keeps_slopes(x, keep_features)):
            return super().forward(x, params, keep_features)
        y, features = self.new_outputs(x, keep_features)
        return y.copy_(self.reference(x.detach(), params.detach())), features

    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        features: Tensor | None,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
        loss_scale: float = 1.0,
    ) -> Gradients:
        x, dy = self._readable_matrix("x", x), self._readable_matrix("dy", dy)
        v = self._readable_matrix("v", v)
        dy_first_order = self._readable_matrix("dy_first_order", dy_first_order)
        matrices = [m for m in (x, dy, v, dy_first_order) if m is not None]
        if self._is_trusted(matrices, wanted, features is not None and features.dim() == 1):
            return super().backward(x, params, dy, v, features, wanted, dy_first_order, loss_scale)
        with own_autograd():
            found = composed_backward(self.reference, x, params, dy, v, wanted, dy_first_order)
        dx, dparams, ddy = (None if t is None else t.contiguous() for t in found)
        return dx, dparams, ddy
