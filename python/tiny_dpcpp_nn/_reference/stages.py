"""Stages: functions of (x, params) that a model is composed from. x has one row a sample."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor

from .._model.spec import MAX_NATIVE_GRID_INPUTS, EncodingSpec, Kind, ModelSpec, NetworkSpec, Part
from .encodings import encode
from .network import network
from .products import without_autocast

Stage = Callable[[Tensor, Tensor], Tensor]


class TorchPart:
    def __init__(self, part: Part, dtype: torch.dtype) -> None:
        self.part, self.dtype = part, dtype

    def __call__(self, x: Tensor, params: Tensor) -> Tensor:
        y = encode(self.part, x, params.to(self.dtype))
        # DistributedDataParallel waits for a gradient for every parameter, even an empty one.
        return y + params.sum() if params.requires_grad and not self.part.levels else y


class TorchNetwork:
    def __init__(self, spec: NetworkSpec, dtype: torch.dtype) -> None:
        self.spec, self.dtype = spec, dtype

    def __call__(self, x: Tensor, params: Tensor) -> Tensor:
        with without_autocast(x):
            return network(self.spec, x, params.to(self.dtype))


def share_out(params: Tensor, sizes: list[int]) -> list[Tensor]:
    """An empty share beside others is detached, or autograd would go back through its stage."""
    total = sum(sizes)
    shares = params.split(sizes) if max(sizes) < total else [params] * len(sizes)
    return [shares[i] if n or not total else params.detach()[:0] for i, n in enumerate(sizes)]


class Parallel:
    """Gives every child the same inputs and its share of the parameters, and joins the results."""

    def __init__(self, join: str, children: list[tuple[Stage, int]]) -> None:
        self.join = join
        self.stages = [stage for stage, _ in children]
        self.sizes = [n_params for _, n_params in children]

    def __call__(self, x: Tensor, params: Tensor) -> Tensor:
        shares = share_out(params, self.sizes)
        results = [stage(x, shares[i]) for i, stage in enumerate(self.stages)]
        if self.join == "cat":
            return torch.cat(results, 1)
        total = results[0]
        for result in results[1:]:
            total = total * result if self.join == "product" else total + result
        return total


class Chain:
    def __init__(self, spec: ModelSpec, encoding: Stage, network: Stage) -> None:
        self.encoding, self.network = encoding, network
        self.sizes = [spec.n_network_params, spec.n_params - spec.n_network_params]

    def __call__(self, x: Tensor, params: Tensor) -> Tensor:
        network_params, encoding_params = share_out(params, self.sizes)
        return self.network(self.encoding(x, encoding_params), network_params)


def has_kernel(part: object) -> bool:
    if not isinstance(part, Part):
        return False
    return part.kind != Kind.GRID or part.n_inputs <= MAX_NATIVE_GRID_INPUTS


def encoding_stage(
    spec: EncodingSpec, dtype: torch.dtype, native: Callable[[EncodingSpec], Stage] | None = None
) -> Stage:
    """Joins parts in `dtype`. `native` makes the stage for each run of parts that has a kernel."""
    children: list[tuple[Stage, int]] = []
    for is_native, parts in groupby(spec.parts, key=has_kernel):  # torch.compile needs `key=`
        if native and is_native:
            run = EncodingSpec(spec.n_inputs, tuple(parts))
            children.append((native(run), run.n_params))
            continue
        for part in parts:
            if isinstance(part, Part):
                children.append((TorchPart(part, dtype), part.n_params))
            else:
                terms = [(encoding_stage(c, dtype, native), c.n_params) for c in part.children]
                join = "product" if part.is_product else "sum"
                children.append((Parallel(join, terms), part.n_params))
    if not children:
        return TorchPart(Part(Kind.IDENTITY), dtype)
    return children[0][0] if len(children) == 1 else Parallel("cat", children)


def chain(spec: ModelSpec, encoding: Stage | None, network: Stage | None) -> Stage:
    if encoding and network:
        return Chain(spec, encoding, network)
    stage = encoding or network
    assert stage
    return stage


def reference_stage(spec: ModelSpec, dtype: torch.dtype) -> Stage:
    """The whole model in torch operations on `dtype`."""
    encoding = encoding_stage(spec.encoding, dtype) if spec.encoding else None
    return chain(spec, encoding, TorchNetwork(spec.network, dtype) if spec.network else None)
