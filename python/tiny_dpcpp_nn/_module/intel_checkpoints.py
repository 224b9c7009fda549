"""Converts parameters from the layout of Intel's tiny-dpcpp-nn.

That package stores every layer as a square [in, out] matrix of the network's width, and pads the
features to that width. Errors are ValueErrors that say why a conversion would not be exact.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._model.layout import layers
from .._model.spec import EncodingSpec, GridLevel, ModelSpec, NetworkSpec


def n_network_params(network: NetworkSpec) -> int:
    return (network.n_hidden_layers + 1) * network.width**2


def _is_indexed_alike(level: GridLevel, n_inputs: int) -> bool:
    """Intel's grid multiplies up a uint32 stride until it passes the table's size."""
    strides = [1]
    while len(strides) <= n_inputs and strides[-1] <= level.n_entries:
        strides.append(strides[-1] * level.resolution % 2**32)
    if level.hashed:
        return strides[-1] > level.n_entries
    return len(strides) > n_inputs or strides[-1] % level.n_entries == 0


def convert_encoding(spec: EncodingSpec | None, values: Tensor | None) -> Tensor:
    n_params = spec.n_params if spec else 0
    n_values = 0 if values is None else values.numel()
    if n_params == 0 and n_values <= 1:  # one value is a placeholder
        return torch.empty(0)
    if spec is None or values is None or n_values != n_params:
        raise ValueError(f"its encoding has {n_values} values, but this config has {n_params}")
    for grid in spec.leaves():
        odd = [i for i, lv in enumerate(grid.levels) if not _is_indexed_alike(lv, grid.n_inputs)]
        if odd:
            raise ValueError(
                f"that package indexes grid levels {odd} differently, because its 32-bit stride "
                "wraps or stops early where this one hashes or tiles, so their entries would be "
                "misread. Train this grid again"
            )
    return values.detach().flatten()


def convert_network(spec: ModelSpec, values: Tensor, interleaved: bool) -> Tensor:
    network = spec.network
    assert network
    if network.skip_layers:
        raise ValueError("that package has no network with skip_layers")
    width, n_stored = network.width, network.shapes[0][1]
    if values.numel() != n_network_params(network):
        raise ValueError(
            f"its network has {values.numel()} values, but n_neurons {width} and n_hidden_layers "
            f"{network.n_hidden_layers} make {n_network_params(network)} in that layout"
        )
    padding = spec.padding_columns
    features = [column for column in range(n_stored) if column not in padding]
    if max(len(features), network.n_outputs) > width or width % 2:
        raise ValueError(
            f"that package has no network of n_neurons {width} with {len(features)} features and "
            f"{network.n_outputs} outputs"
        )
    values = values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32))
    if interleaved:
        values = values.reshape(-1, width // 2, width, 2).transpose(2, 3)
    squares = values.reshape(-1, width, width).transpose(1, 2)

    params = values.new_zeros(network.n_params)
    (first, first_bias), *others = layers(network, params)
    for (weight, _), square in zip(others, squares[1:], strict=True):
        weight[:width] = square[: len(weight)]
    square = squares[0, : width if others else network.n_outputs]
    first[: len(square), features] = square[:, : len(features)]
    bias = square[:, len(features) :].sum(1) * network.input_padding
    if padding:
        first[: len(square), padding[0]] = bias
    elif first_bias is not None:
        first_bias[: len(square)] = bias
    elif bias.any():
        raise ValueError(
            f"that package pads the {len(features)} features to {width} with ones, which act as a "
            'bias, and this module has no padding column to hold it. Add "bias": true to '
            "network_config"
        )
    return params


def convert(
    spec: ModelSpec, network: Tensor | None, encoding: Tensor | None, interleaved: bool
) -> Tensor:
    """This package's flat vector, from that package's network and encoding parameters."""
    tables = convert_encoding(spec.encoding, encoding)
    if network is None:
        return tables
    return torch.cat([convert_network(spec, network, interleaved).to(tables.device), tables])
