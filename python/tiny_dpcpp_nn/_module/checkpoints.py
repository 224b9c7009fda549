"""Recognises the layout of stored parameters: ours, which is tiny-cuda-nn's, or Intel's."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._model.config.model import size_keys
from .._model.spec import ModelSpec
from . import intel_checkpoints


def size_mismatch(spec: ModelSpec, name: str, tensor: Tensor) -> str:
    return (
        f"size mismatch: {name} has {tensor.numel()} values in shape {list(tensor.shape)}, but "
        f"this module takes a flat vector of {spec.n_params}. "
        f"The count is decided by {size_keys(spec)}"
    )


def _from_intel(
    spec: ModelSpec, name: str, network: Tensor | None, encoding: Tensor | None, interleaved: bool
) -> Tensor:
    try:
        return intel_checkpoints.convert(spec, network, encoding, interleaved)
    except ValueError as error:
        raise ValueError(
            f"{name} is in the layout of Intel's tiny-dpcpp-nn and cannot be converted: {error}. "
            f"This module has {spec.n_params} parameters, decided by {size_keys(spec)}"
        ) from None


def _is_column(values: Tensor) -> bool:
    return values.dim() == 2 and values.shape[1] == 1


def convert_state_dict(spec: ModelSpec, state: dict[str, Any], prefix: str) -> None:
    """Leaves the entries under `prefix` in our layout, or raises ValueError."""
    key = prefix + "params"
    values = state.get(key)
    if values is None and spec.network and prefix + "network.params" in state:
        network = state.pop(prefix + "network.params")
        encoding = state.pop(prefix + "encoding.params", None)
        for copy in [k for k in state if k.startswith(prefix + "network_with_encoding.")]:
            del state[copy]
        state[key] = _from_intel(spec, prefix + "network.params", network, encoding, True)
    elif values is None and spec.n_params == 0:
        state[key] = torch.empty(0)
    elif not isinstance(values, Tensor) or values.shape == (spec.n_params,):
        return
    elif _is_column(values) or (spec.n_params == 0 and values.numel() == 1):
        network, encoding = (values, None) if spec.network else (None, values)
        state[key] = _from_intel(spec, key, network, encoding, True)
    else:
        raise ValueError(size_mismatch(spec, key, values))


def convert_argument(spec: ModelSpec, values: Tensor) -> Tensor:
    """The argument of `set_params`, as the first values of our layout."""
    n_network = intel_checkpoints.n_network_params(spec.network) if spec.network else 0
    has_intel_count = values.numel() == n_network + spec.n_params - spec.n_network_params
    if values.shape == (spec.n_params,):
        if has_intel_count and spec.network:
            warnings.warn(
                "set_params reads a flat vector in this package's [out, in] layout, although it "
                "also has the size of Intel's [in, out] layout. For that one, pass shape [N, 1]",
                stacklevel=3,
            )
        return values
    if spec.n_params == 0 and values.numel() == 1:
        return values.new_empty(0)
    if spec.network and values.numel() == n_network:  # the tables stay as they are
        return _from_intel(replace(spec, encoding=None), "params", values, None, False)
    if not has_intel_count:
        raise ValueError(size_mismatch(spec, "params", values))
    network, encoding = values.flatten().tensor_split([n_network])
    return _from_intel(spec, "params", network if spec.network else None, encoding, False)
