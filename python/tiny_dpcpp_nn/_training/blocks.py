"""Cuts a parameter tensor into the layers that Novograd and Shampoo treat one by one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._model.layout import layers
from .._module.owners import hides_grid, spec_of


class Block(NamedTuple):
    shape: tuple[int, ...]
    is_table: bool = False  # a level of a grid, which is never regularised

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Piece(NamedTuple):
    """A parameter tensor or a range of one, and the blocks that fill it, in order."""

    values: Tensor
    blocks: list[Block]

    @classmethod
    def of(cls, params: Tensor) -> "Piece":
        spec = spec_of(params)
        if spec is None or spec.n_params != params.numel():
            return cls(params, [Block(tuple(params.shape), hides_grid(spec, params))])
        blocks = []
        if spec.network:
            pairs = layers(spec.network, torch.empty(spec.n_network_params, device="meta"))
            parts = [part for column in zip(*pairs, strict=True) for part in column]
            blocks = [Block(tuple(part.shape)) for part in parts if part is not None]
        for grid in spec.encoding.leaves() if spec.encoding else []:
            blocks += [Block((level.n_entries * grid.count,), True) for level in grid.levels]
        return cls(params, blocks)

    def blocks_between(self, start: int, end: int) -> list[Block]:
        """What is left of a matrix that the range cuts counts as a vector."""
        found, first = [], 0
        for block in self.blocks:
            size = min(end, first + block.size) - max(start, first)
            if size > 0:
                found.append(block if size == block.size else block._replace(shape=(size,)))
            first += block.size
        return found
