"""Finds the model that a parameter tensor belongs to, for optimizers that get only the tensor."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from .._model.spec import ModelSpec

_changed: weakref.WeakSet[Owner] = weakref.WeakSet()  # since the last search
_by_tensor_id: weakref.WeakValueDictionary[int, Owner] = weakref.WeakValueDictionary()


class Owner(torch.nn.Module):
    """Notes each change to its parameters, so that a search need not visit every module."""

    _spec: ModelSpec

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Every copy comes this way, and not every one through `__init__` or `__setstate__`."""
        module = super().__new__(cls)
        _changed.add(module)
        return module

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        _changed.add(self)

    def __delattr__(self, name: str) -> None:
        """A parametrization starts by deleting `params`."""
        super().__delattr__(name)
        _changed.add(self)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        _changed.add(self)
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        _changed.add(self)
        super()._load_from_state_dict(*args, **kwargs)


def _source_ids(module: Owner) -> list[int]:
    names = ("params", "parametrizations.params.original")
    return [id(tensor) for name, tensor in module.named_parameters() if name.startswith(names)]


def spec_of(params: Tensor) -> ModelSpec | None:
    """The model whose `params` this is, or stands for under a parametrization or pruning."""
    for module in list(_changed):
        if "_spec" in vars(module):
            _changed.discard(module)
            _by_tensor_id.update(dict.fromkeys(_source_ids(module), module))
    owner = _by_tensor_id.get(id(params))
    return owner._spec if owner is not None and id(params) in _source_ids(owner) else None


def hides_grid(spec: ModelSpec | None, params: Tensor) -> bool:
    """Whether a parametrization keeps a grid in these, in a layout of its own.

    All of them then count as grid entries, so that none is moved while it has no gradient.
    """
    has_grid = spec is not None and spec.n_network_params < spec.n_params
    return has_grid and params.numel() > 1  # one number is a scale, as in weight normalisation
