"""Initial values of the flat parameter vector."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .layout import layers
from .spec import Activation, ModelSpec

_GRID_BOUND = 1e-4
_FIRST_SINE_FREQUENCY = 30


def initial_params(spec: ModelSpec, seed: int) -> Tensor:
    """Drawn on the CPU, so that a seed gives the same values on every device."""
    generator = torch.Generator().manual_seed(seed)
    params = torch.empty(spec.n_params, dtype=torch.float32, device="cpu")
    network, tables = params[: spec.n_network_params], params[spec.n_network_params :]
    if spec.network:
        network.zero_()
        is_sine = spec.network.activation == Activation.SINE
        for i, (weight, bias) in enumerate(layers(spec.network, network)):
            n_out, n_in = weight.shape
            if not is_sine:
                bound = math.sqrt(6 / (n_in + n_out))
            elif not spec.network.starts_as_siren:
                bound = math.sqrt(6 / n_in) if i else _FIRST_SINE_FREQUENCY / n_in
            else:
                n_in -= len(spec.padding_columns) if spec.network.reads_input(i) else 0
                bound = math.sqrt(6 / n_in) / spec.network.sine_omega if i else 1 / n_in
                if bias is not None:
                    bias.uniform_(-(n_in**-0.5), n_in**-0.5, generator=generator)
            weight.uniform_(-bound, bound, generator=generator)
    tables.uniform_(-_GRID_BOUND, _GRID_BOUND, generator=generator)
    grids = spec.encoding.leaves() if spec.encoding else []
    for grid, table in zip(grids, tables.split([grid.n_params for grid in grids]), strict=False):
        if grid.initial_range:  # the same draws, so that one grid's range changes no other grid
            low, high = grid.initial_range
            table.div_(_GRID_BOUND).mul_(high / 2 - low / 2).add_(high / 2 + low / 2).clamp_(
                low, high
            )
    return params
