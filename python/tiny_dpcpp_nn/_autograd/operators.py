"""The executors as torch.library operators, for tracing, vmap and tensor subclasses.

An operator names its executor by a key, and an empty tensor stands for each unwanted result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends.executor import Saved
from .registry import find, keep

library = torch.library.Library("tiny_dpcpp_nn", "DEF")
library.define("forward(Tensor x, Tensor params, str key, bool saves) -> (Tensor, Tensor)")
library.define(
    "backward(Tensor x, Tensor params, Tensor dy, Tensor? v, Tensor? features, str key, "
    "bool want_dx, bool want_dparams, bool want_ddy) -> (Tensor, Tensor, Tensor)"
)
forward = torch.ops.tiny_dpcpp_nn.forward.default
backward = torch.ops.tiny_dpcpp_nn.backward.default


def _filled(results: Sequence[Tensor | None], x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(0) if result is None else result for result in results)


def is_absent(features: Tensor) -> bool:
    return features.dim() != 2


# These detach x, so that all that is saved has a row for each of x's, as vmap needs.
def _forward(x: Tensor, params: Tensor, key: str, saves: bool) -> Any:
    executor = find(key)
    y, saved = executor.forward(x.detach(), params, saves and executor.n_features > 0)
    return _filled((y, saved.features), x)


def _fake_forward(x: Tensor, params: Tensor, key: str, saves: bool) -> Any:
    keep(find(key))
    return _filled(find(key).new_outputs(x.detach(), saves), x)


def _backward(
    x: Tensor, params: Tensor, dy: Tensor, v: Any, features: Any, key: str, *wanted: bool
) -> Any:
    return _filled(find(key).backward(x, params, dy, v, Saved(features), wanted), x)


def _fake_backward(
    x: Tensor, params: Tensor, dy: Tensor, v: Any, features: Any, key: str, *wanted: bool
) -> Any:
    return _filled(find(key).new_gradients(x, params, dy, wanted), x)


def _batched(op: Callable[..., Any], size: int, dims: Any, args: Any, as_rows: bool) -> Any:
    """Runs a batch as more rows of one call if `as_rows`, else as a call for each member."""

    def leading(arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        return arg.expand(size, *arg.shape) if dim is None else arg.movedim(dim, 0)

    def each(function: Callable[[Tensor], Tensor]) -> list[Any]:
        return [function(arg) if isinstance(arg, Tensor) else arg for arg in batched]

    batched = list(map(leading, args, dims))
    if as_rows:
        x, _, *rest = each(lambda arg: arg.flatten(0, 1) if arg.dim() == 3 else arg)
        rows = batched[0].shape[:2]
        results = [r.unflatten(0, rows) if r.dim() == 2 else r for r in op(x, args[1], *rest)]
        return tuple(results), tuple(0 if r.dim() == 3 else None for r in results)
    if size:
        members = [op(*each(lambda arg, i=i: arg[i])) for i in range(size)]  # type: ignore[misc]
        results = [torch.stack(column) for column in zip(*members, strict=True)]
    else:
        results = [r[None][:0] for r in op(*each(lambda arg: arg.new_zeros(arg.shape[1:])))]
    return tuple(results), (0,) * len(results)


def batched_forward(call: Callable[..., Any], info: Any, dims: Any, *args: Any) -> Any:
    return _batched(call, info.batch_size, dims, args, as_rows=dims[1] is None)


def batched_backward(call: Callable[..., Any], info: Any, dims: Any, *args: Any) -> Any:
    *_, want_dparams, _ = args
    return _batched(call, info.batch_size, dims, args, dims[1] is None and not want_dparams)


for _op, _real, _fake, _batch in (
    (forward, _forward, _fake_forward, batched_forward),
    (backward, _backward, _fake_backward, batched_backward),
):
    library.impl(_op, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _fake, lib=library)
    torch.library.register_vmap(_op, partial(_batch, _op), lib=library)
