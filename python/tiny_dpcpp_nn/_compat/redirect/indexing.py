"""Gives the result of `x[i, j]` on the CPU the strides that it has on a GPU.

There, indices whose strides differ are first made contiguous. Here the result would follow a
transposed index, and a program's next `view` of it would fail.
"""

import functools
from typing import Any

import torch
from torch import Tensor

_KEY = torch._C.DispatchKey.BackendSelect  # which every call passes, and indexing does not use
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY)
_INDEX = torch.ops.aten.index.Tensor


def _index(keys: Any, x: Tensor, indices: list[Tensor | None]) -> Any:
    given = [i for i in indices if i is not None and i.dtype not in (torch.bool, torch.uint8)]
    is_strided = any(i.dim() > 1 and not i.is_contiguous() for i in given)
    if is_strided and len({i.stride() for i in given}) > 1:
        indices = [i if i is None else i.contiguous() for i in indices]
    return _INDEX.redispatch(keys & _LATER_KEYS, x, indices)


@functools.cache  # which keeps the library, and so its kernel, alive
def install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    library.impl(_INDEX, _index, _KEY.name, with_keyset=True)
    return library
