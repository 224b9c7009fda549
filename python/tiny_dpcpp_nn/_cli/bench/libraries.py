"""Builds a workload's model with this package or with one of its peers."""

import importlib.util
import itertools
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from ...modules import Encoding, Network
from .workloads import Workload

OURS = "tiny_dpcpp_nn"
OUR_DEFAULT = f"{OURS}+default"  # with float32 outputs, where the others give float16
LIBRARIES = (OURS, OUR_DEFAULT, "torch", "torch.compile", "tinycudann", "tinycudann+jit")

_PRIMES = (1, 2654435761, 805459861)
_ACTIVATIONS: dict[str, Any] = {"None": nn.Identity, "Softplus": lambda: nn.Softplus(10)}


class TorchHashGrid(nn.Module):
    """A hash grid as people write it with no extension: all levels hashed, a gather a corner."""

    scale: Tensor
    offset: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        levels, self.size = torch.arange(config["n_levels"]), 2 ** config["log2_hashmap_size"]
        resolutions = config["base_resolution"] * config["per_level_scale"] ** levels
        self.register_buffer("scale", resolutions - 1)
        self.register_buffer("offset", levels * self.size)
        table = torch.empty(len(levels) * self.size, config["n_features_per_level"])
        self.table = nn.Parameter(table.uniform_(-1e-4, 1e-4))

    def forward(self, x: Tensor) -> Tensor:
        position = x[:, None, :] * self.scale[:, None] + 0.5
        floor = position.detach().floor()
        fraction, cell = position - floor, floor.long()
        features: Any = 0
        for corner in range(2 ** x.shape[1]):
            index: Any = 0
            weight: Any = 1
            for axis, prime in enumerate(_PRIMES[: x.shape[1]]):
                upper = corner >> axis & 1
                index = index ^ (cell[..., axis] + upper) * prime
                weight = weight * (fraction[..., axis] if upper else 1 - fraction[..., axis])
            index = index % self.size + self.offset
            entries = self.table.index_select(0, index.flatten()).view(*index.shape, -1)
            features = features + weight[..., None] * entries
        return features.flatten(1)


class TorchMLP(nn.Module):
    """nn.Linear layers: under float16 autocast on a GPU, and in float32 on a CPU."""

    def __init__(self, workload: Workload, config: dict[str, Any]) -> None:
        super().__init__()
        depth = config["n_hidden_layers"]
        sizes = [workload.n_features, *[config["n_neurons"]] * depth, workload.n_outputs]
        names = [config["activation"]] * depth + [config["output_activation"]]
        self.layers = nn.Sequential()
        for (n_inputs, n_outputs), name in zip(itertools.pairwise(sizes), names, strict=True):
            self.layers.append(nn.Linear(n_inputs, n_outputs, bias=False))
            self.layers.append((_ACTIVATIONS.get(name) or getattr(nn, name))())

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.float16, enabled=x.device.type != "cpu"):
            return self.layers(x)


def default_libraries(device: torch.device) -> list[str]:
    libraries = [OURS, "torch"] if device.type == "cpu" else [OURS, OUR_DEFAULT, "torch"]
    if device.type == "cuda" and importlib.util.find_spec("tinycudann"):
        try:
            _import("tinycudann")
        except (ImportError, OSError) as error:
            warnings.warn(f"leaving tinycudann out: {error}", stacklevel=1)
        else:
            libraries += ["tinycudann", "tinycudann+jit"]
    return libraries


def _import(name: str) -> Any:
    library = importlib.import_module(name)
    if name != OURS and issubclass(library.Network, Network):
        raise ImportError(f"{name} is this package under another name")
    return library


def build(library: str, workload: Workload, device: torch.device | str = "cpu") -> Any:
    if library.startswith("torch"):
        model = nn.Sequential()
        if workload.encoding and workload.encoding["otype"] == "HashGrid":
            model.append(TorchHashGrid(workload.encoding))
        elif workload.encoding:
            model.append(Encoding(workload.n_inputs, workload.encoding, device="cpu").to_torch())
        if workload.network:
            model.append(TorchMLP(workload, workload.network))
        if library == "torch":
            return model
        torch.compiler.reset()
        return torch.compile(model, dynamic=False)
    name, _, variant = library.partition("+")
    is_half = library == OURS and torch.device(device).type != "cpu"
    fused = _build_fused(name, workload, {"output_dtype": torch.float16} if is_half else {})
    for module in fused.modules():
        if variant == "jit" and hasattr(module, "jit_fusion"):
            module.jit_fusion = True
    return fused


def _build_fused(name: str, workload: Workload, options: dict[str, Any]) -> Any:
    library, sizes = _import(name), (workload.n_inputs, workload.n_outputs)
    if not workload.network:
        return library.Encoding(workload.n_inputs, workload.encoding, **options)
    if not workload.encoding:
        return library.Network(*sizes, workload.network, **options)
    if name == "tinycudann" and "eikonal" in workload.modes:  # Its MLP has no second derivative.
        encoding = library.Encoding(workload.n_inputs, workload.encoding)
        return nn.Sequential(encoding, TorchMLP(workload, workload.network))
    return library.NetworkWithInputEncoding(*sizes, workload.encoding, workload.network, **options)
