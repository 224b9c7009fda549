"""The models, their inputs, and the calls that are timed."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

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
        if not self.encoding:
            return self.n_inputs
        return parse_encoding(self.encoding, self.n_inputs).width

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
    return {
        "otype": "FullyFusedMLP",
        "n_neurons": width,
        "n_hidden_layers": depth,
        "activation": activation,
        "output_activation": output,
    }


def _hash_grid(log2_size: int, scale: float, n_levels: int = 16) -> dict[str, Any]:
    return {
        "otype": "HashGrid",
        "n_levels": n_levels,
        "n_features_per_level": 2,
        "base_resolution": 16,
        "log2_hashmap_size": log2_size,
        "per_level_scale": scale,
    }


_NGP = _hash_grid(19, 1.4472692012786865)
_DIRECTION = {
    "otype": "Composite",
    "nested": [
        {"otype": "SphericalHarmonics", "degree": 4, "n_dims_to_encode": 3},
        {"otype": "Identity"},
    ],
}
_BOTH, _WITH_STEP = ("infer", "train"), ("infer", "train", "step")
_client = functools.partial(Workload, modes=("infer", "train-dx"), is_client=True)
WORKLOADS = (
    *(
        Workload(f"mlp{width}x4", width, width, 2**22, _mlp(width, 4))
        for width in (16, 32, 64, 128)
    ),
    Workload("mlp64x11", 64, 64, 2**17, _mlp(64, 11)),
    Workload("nerf-colour", 32, 3, 2**20, _mlp(64, 2, output="Sigmoid")),
    Workload("nerf-density", 3, 16, 2**20, _mlp(64, 1), _NGP, _WITH_STEP, along_rays=True),
    Workload("nerf-density-scattered", 3, 16, 2**18, _mlp(64, 1), _NGP, _WITH_STEP),
    Workload("image", 2, 3, 2**18, _mlp(64, 2), _hash_grid(15, 1.5), _WITH_STEP),
    Workload("hash-grid", 3, 32, 2**20, None, _NGP, along_rays=True),
    Workload("sdf", 3, 1, 2**18, _mlp(64, 2, "Softplus"), _NGP, ("eikonal",), along_rays=True),
    Workload("small-batch", 32, 3, 2**10, _mlp(64, 2), host_bound=True),
    _client(
        "nerfacto-proposal",
        3,
        1,
        2**20,
        _mlp(16, 1),
        _hash_grid(17, 8 ** (1 / 4), 5),
        along_rays=True,
    ),
    _client(
        "nerfacto-base",
        3,
        16,
        4096 * 48,
        _mlp(64, 1),
        _hash_grid(19, 128 ** (1 / 15)),
        along_rays=True,
    ),
    _client("nerfacto-head", 63, 3, 4096 * 48, _mlp(64, 2, output="Sigmoid")),
    _client("ngp-colour", 19, 3, 2**18, _mlp(64, 2), _DIRECTION),
    _client("radiance-cache", 14, 3, 2**19, _mlp(64, 5), {"otype": "NRC"}, modes=_BOTH),
    _client(
        "frequency",
        3,
        4,
        2**19,
        _mlp(128, 8),
        {"otype": "Frequency", "n_frequencies": 10},
        modes=_BOTH,
    ),
    _client("mlp256x2", 128, 16, 2**18, _mlp(256, 2) | {"otype": "CutlassMLP"}),
)


def torch_adam(params: Iterable[Tensor], **settings: Any) -> torch.optim.Adam:
    """torch's fastest on the parameters' device. The fused one needs float64 there."""
    params = list(params)
    device = params[0].device
    is_fused = device.type != "xpu" or torch.xpu.get_device_properties(device).has_fp64
    if not is_fused:
        warnings.warn(
            f"{device} has no float64, so torch's Adam is not its fused one", stacklevel=1
        )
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
        model(x).backward(upstream)

    def train_dx(x: Tensor) -> None:
        train(x.detach().requires_grad_())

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

    return {"infer": infer, "train": train, "train-dx": train_dx, "step": step, "eikonal": eikonal}[
        mode
    ]
