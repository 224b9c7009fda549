"""The models, their inputs, and the calls that are timed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

CPU_LOG2_ROWS = 17
SAMPLES_PER_RAY = 64


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    n_inputs: int
    n_outputs: int
    log2_rows: int
    network: dict[str, Any] | None = None
    encoding: dict[str, Any] | None = None
    modes: tuple[str, ...] = ("infer", "train")
    along_rays: bool = False  # consecutive rows lie on one ray, as in a NeRF batch
    host_bound: bool = False  # judged by wall time

    def n_rows(self, device: torch.device) -> int:
        """Fewer on a CPU, and on a GPU whose memory would not hold torch's version."""
        if device.type == "cpu":
            return 2 ** min(self.log2_rows, CPU_LOG2_ROWS)
        row_bytes = 12 * self.n_inputs + 8 * self.n_outputs
        if self.network:
            row_bytes += 6 * self.network["n_neurons"] * (self.network["n_hidden_layers"] + 1)
        if self.encoding:
            row_bytes += 48 * self.encoding["n_levels"] * 2**self.n_inputs
        memory = getattr(torch, device.type).get_device_properties(device).total_memory
        return 2 ** min(self.log2_rows, (memory // 2 // row_bytes).bit_length() - 1)

    def inputs(self, n_rows: int, device: torch.device) -> Tensor:
        if not self.along_rays:
            return torch.rand(n_rows, self.n_inputs, device=device)
        n_rays = -(-n_rows // SAMPLES_PER_RAY)
        start, end = torch.rand(2, n_rays, 1, 3, device=device)
        steps = torch.arange(SAMPLES_PER_RAY, device=device)
        t = (steps + torch.rand(n_rays, SAMPLES_PER_RAY, device=device)) / SAMPLES_PER_RAY
        return torch.lerp(start, end, t[..., None]).reshape(-1, 3)[:n_rows]


def _mlp(width: int, depth: int, activation: str = "ReLU", output: str = "None") -> dict[str, Any]:
    return {
        "otype": "FullyFusedMLP",
        "n_neurons": width,
        "n_hidden_layers": depth,
        "activation": activation,
        "output_activation": output,
    }


def _hash_grid(log2_size: int, scale: float) -> dict[str, Any]:
    return {
        "otype": "HashGrid",
        "n_levels": 16,
        "n_features_per_level": 2,
        "base_resolution": 16,
        "log2_hashmap_size": log2_size,
        "per_level_scale": scale,
    }


_NGP = _hash_grid(19, 1.4472692012786865)
_WITH_STEP = ("infer", "train", "step")
WORKLOADS = (
    *(Workload(f"mlp{width}x4", width, width, 22, _mlp(width, 4)) for width in (16, 32, 64, 128)),
    Workload("mlp64x11", 64, 64, 17, _mlp(64, 11)),
    Workload("nerf-colour", 32, 3, 20, _mlp(64, 2, output="Sigmoid")),
    Workload("nerf-density", 3, 16, 20, _mlp(64, 1), _NGP, _WITH_STEP, along_rays=True),
    Workload("nerf-density-scattered", 3, 16, 18, _mlp(64, 1), _NGP, _WITH_STEP),
    Workload("image", 2, 3, 18, _mlp(64, 2), _hash_grid(15, 1.5), _WITH_STEP),
    Workload("hash-grid", 3, 32, 20, None, _NGP, along_rays=True),
    Workload("sdf", 3, 1, 18, _mlp(64, 2, "Softplus"), _NGP, ("eikonal",), along_rays=True),
    Workload("small-batch", 32, 3, 10, _mlp(64, 2), host_bound=True),
)


def make_call(model: torch.nn.Module, mode: str, example: Tensor) -> Callable[[Tensor], None]:
    with torch.no_grad():
        target = torch.rand_like(model(example))
    upstream = (target - 0.5) * 1e-3
    adam = torch.optim.Adam(model.parameters(), 1e-3, eps=1e-15, fused=True)

    def infer(x: Tensor) -> None:
        with torch.no_grad():
            model(x)

    def train(x: Tensor) -> None:
        model.zero_grad()
        model(x).backward(upstream)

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

    return {"infer": infer, "train": train, "step": step, "eikonal": eikonal}[mode]
