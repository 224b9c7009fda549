"""The models, their inputs, and the calls that are timed."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..._backends.tensors import has_float64
from ..._model.config.encoding import parse_encoding

CPU_ROWS = 2**17
SAMPLES_PER_RAY = 64


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    n_inputs: int
    n_outputs: int
    gpu_rows: int
    network: dict[str, Any] | None = None
    encoding: dict[str, Any] | None = None
    modes: tuple[str, ...] = ("infer", "train")
    along_rays: bool = False  # consecutive rows lie on one ray, as in a NeRF batch
    host_bound: bool = False  # judged by wall time
    is_client: bool = False  # a shape that a published program uses

    @property
    def n_features(self) -> int:
        """The network's inputs."""
        return parse_encoding(self.encoding or {"otype": "Identity"}, self.n_inputs).width

    def n_rows(self, device: torch.device) -> int:
        """Fewer on a CPU, and on a GPU whose memory would not hold torch's version."""
        if device.type == "cpu":
            return min(self.gpu_rows, CPU_ROWS)
        row_bytes = 12 * self.n_inputs + 8 * self.n_outputs
        if self.network:
            row_bytes += 6 * self.network["n_neurons"] * (self.network["n_hidden_layers"] + 1)
        if self.encoding:
            row_bytes += 24 * self.n_features * 2 ** min(self.n_inputs, 3)
        memory = getattr(torch, device.type).get_device_properties(device).total_memory
        return min(self.gpu_rows, 2 ** ((memory // 2 // row_bytes).bit_length() - 1))

    def inputs(self, n_rows: int, device: torch.device) -> Tensor:
        if not self.along_rays:
            return torch.rand(n_rows, self.n_inputs, device=device)
        n_rays = -(-n_rows // SAMPLES_PER_RAY)
        start, end = torch.rand(2, n_rays, 1, 3, device=device)
        steps = torch.arange(SAMPLES_PER_RAY, device=device)
        t = (steps + torch.rand(n_rays, SAMPLES_PER_RAY, device=device)) / SAMPLES_PER_RAY
        return torch.lerp(start, end, t[..., None]).reshape(-1, 3)[:n_rows]


def _mlp(width: int, depth: int, activation: str = "ReLU", output: str = "None") -> dict[str, Any]:
    sizes = {"otype": "FullyFusedMLP", "n_neurons": width, "n_hidden_layers": depth}
    return {**sizes, "activation": activation, "output_activation": output}


def _grid(log2_size: int, scale: float, n_levels: int = 16) -> dict[str, Any]:
    levels = {"n_levels": n_levels, "n_features_per_level": 2, "per_level_scale": scale}
    return {"otype": "HashGrid", **levels, "base_resolution": 16, "log2_hashmap_size": log2_size}


_NGP = _grid(19, 1.4472692012786865)
_PROPOSAL, _BASE = _grid(17, 8 ** (1 / 4), 5), _grid(19, 128 ** (1 / 15))
_HARMONICS = {"otype": "SphericalHarmonics", "degree": 4, "n_dims_to_encode": 3}
_DIRECTION = {"otype": "Composite", "nested": [_HARMONICS, {"otype": "Identity"}]}
_FREQUENCY = {"otype": "Frequency", "n_frequencies": 10}
_WITH_STEP, _WITH_DX = ("infer", "train", "step"), ("infer", "train-dx")
_CLIENTS = (
    Workload("nerfacto-proposal", 3, 1, 2**20, _mlp(16, 1), _PROPOSAL, _WITH_DX, along_rays=True),
    Workload("nerfacto-base", 3, 16, 4096 * 48, _mlp(64, 1), _BASE, _WITH_DX, along_rays=True),
    Workload("nerfacto-head", 63, 3, 4096 * 48, _mlp(64, 2, output="Sigmoid"), None, _WITH_DX),
    Workload("ngp-colour", 19, 3, 2**18, _mlp(64, 2), _DIRECTION, _WITH_DX),
    Workload("radiance-cache", 14, 3, 2**19, _mlp(64, 5), {"otype": "NRC"}),
    Workload("frequency", 3, 4, 2**19, _mlp(128, 8), _FREQUENCY),
    Workload("mlp256x2", 128, 16, 2**18, _mlp(256, 2) | {"otype": "CutlassMLP"}, None, _WITH_DX),
)
WORKLOADS = (
    *(Workload(f"mlp{n}x4", n, n, 2**22, _mlp(n, 4)) for n in (16, 32, 64, 128)),
    Workload("mlp64x11", 64, 64, 2**17, _mlp(64, 11)),
    Workload("nerf-colour", 32, 3, 2**20, _mlp(64, 2, output="Sigmoid")),
    Workload("nerf-density", 3, 16, 2**20, _mlp(64, 1), _NGP, _WITH_STEP, along_rays=True),
    Workload("nerf-density-scattered", 3, 16, 2**18, _mlp(64, 1), _NGP, _WITH_STEP),
    Workload("image", 2, 3, 2**18, _mlp(64, 2), _grid(15, 1.5), _WITH_STEP),
    Workload("hash-grid", 3, 32, 2**20, None, _NGP, along_rays=True),
    Workload("sdf", 3, 1, 2**18, _mlp(64, 2, "Softplus"), _NGP, ("eikonal",), along_rays=True),
    Workload("small-batch", 32, 3, 2**10, _mlp(64, 2), host_bound=True),
    *(dataclasses.replace(each, is_client=True) for each in _CLIENTS),
)


def torch_adam(params: Iterable[Tensor], **settings: Any) -> torch.optim.Adam:
    """torch's fastest on the parameters' device. The fused one needs float64 there."""
    params = list(params)
    device = params[0].device
    is_fused = has_float64(device)
    if not is_fused:
        warnings.warn(f"{device} has no float64, so torch's Adam is not fused", stacklevel=1)
    return torch.optim.Adam(params, fused=is_fused, foreach=not is_fused, **settings)


def make_call(model: torch.nn.Module, mode: str, example: Tensor) -> Callable[[Tensor], None]:
    with torch.no_grad():
        target = torch.rand_like(model(example))
    upstream = (target - 0.5) * 1e-3
    if mode == "step":
        adam = torch_adam(model.parameters(), lr=1e-3, eps=1e-15)

    def infer(x: Tensor) -> None:
        with torch.no_grad():
            model(x)

    def train(x: Tensor) -> None:
        model.zero_grad()
        model(x.detach().requires_grad_() if mode == "train-dx" else x).backward(upstream)

    def step(x: Tensor) -> None:
        model.zero_grad()
        torch.nn.functional.mse_loss(model(x).float(), target.float()).backward()
        adam.step()

    def eikonal(x: Tensor) -> None:
        model.zero_grad()
        x = x.detach().requires_grad_()
        distance = model(x).float()
        (normal,) = torch.autograd.grad(distance.sum(), x, create_graph=True)
        (distance.square().mean() + (normal.norm(dim=1) - 1).square().mean()).backward()

    return {"infer": infer, "step": step, "eikonal": eikonal}.get(mode, train)
