"""Asks the real planner how it would launch each SYCL kernel on an Intel GPU."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from tiny_dpcpp_nn import Encoding, Network, _native
from tiny_dpcpp_nn._backends.dry_run import passes
from tiny_dpcpp_nn._model.spec import ModelSpec

N_ROWS = 1 << 20


@dataclass
class Launch:
    large_registers: bool
    local_bytes: int  # the most that any model asked for
    sample_bytes: float  # for the first model that used the kernel


def models() -> Iterator[tuple[ModelSpec, torch.dtype]]:
    for dtype, width in itertools.product((torch.float16, torch.bfloat16), (64, 16, 32, 128)):
        for depth, sizes in itertools.product((4, 0, 1, 2, 3, 7, 15, 200), (width, 3, 159)):
            config = {"otype": "FullyFusedMLP", "n_neurons": width, "n_hidden_layers": depth}
            yield Network(sizes, min(sizes, 128), config, device="meta")._spec, dtype
    for n_inputs, n_features in itertools.product((3, 1, 2, 4), (2, 1, 4, 8)):
        config = {"otype": "HashGrid", "n_features_per_level": n_features, "log2_hashmap_size": 15}
        yield Encoding(n_inputs, config, device="meta")._spec, torch.float16
    for name in ("Frequency", "TriangleWave", "OneBlob", "SphericalHarmonics"):
        yield Encoding(3, {"otype": name}, device="meta")._spec, torch.float16


def launches(variant: str) -> dict[str, Launch]:
    """By kernel type. The planner raises if it asks for more local memory than the device has."""
    found: dict[str, Launch] = {}
    loaded: list[tuple[str, int, int, bool]] = []
    backend = _native.sycl_dry_run(variant, lambda *kernel: loaded.append(kernel))
    for spec, dtype in models():
        for sample_bytes in passes(backend, spec, dtype, N_ROWS):
            for name, _, local_bytes, large_registers in loaded:
                launch = found.setdefault(name, Launch(large_registers, 0, sample_bytes))
                launch.local_bytes = max(launch.local_bytes, local_bytes)
            loaded.clear()
    return found
