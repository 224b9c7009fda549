"""Times a training step of the field's standard models, as one module and in plain torch."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import grad
from torch.nn import functional

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._cli.arguments import add_device_argument, choose_device
from tiny_dpcpp_nn._cli.bench.timing import measure

Function = Callable[[Tensor], Tensor]


class Mlp(nn.Module):
    """The usual torch code, with a copy of `module`'s network."""

    def __init__(self, module: Any, n_features: int, activation: Function) -> None:
        super().__init__()
        self.activation, self.skips = activation, module.network_config.get("skip_layers", [])
        self.layers = nn.ModuleList()
        weights = module.weights()
        for i, (weight, bias) in enumerate(zip(weights, module.biases(), strict=True)):
            n_in = (module.width if i else 0) + (n_features if i in (0, *self.skips) else 0)
            n_out = module.width if i < len(weights) - 1 else module.n_output_dims
            self.layers.append(layer := nn.Linear(n_in, n_out))
            layer.weight.data = weight[:n_out, :n_in].clone()
            padding = weight[:n_out, n_in:].sum(1)  # these columns multiply ones
            layer.bias.data = bias[:n_out] + padding

    def forward(self, x: Tensor) -> Tensor:
        values = x
        for i, layer in enumerate(self.layers):
            values = layer(torch.cat([values, x], 1) if i in self.skips else values)
            if i < len(self.layers) - 1:
                values = self.activation(values)
        return values


class Positional(nn.Module):
    """x, and then its sines and cosines."""

    def __init__(self, n_frequencies: int) -> None:
        super().__init__()
        self.octaves = nn.Buffer(2.0 ** torch.arange(n_frequencies))

    def forward(self, x: Tensor) -> Tensor:
        angles = math.pi * x[..., None] * self.octaves
        return torch.cat([x, torch.stack([angles.sin(), angles.cos()], -1).flatten(1)], 1)


PLANES, PLANE_SIDE, PLANE_LEVELS, PLANE_FEATURES = [[0, 1], [0, 2], [1, 2]], 64, 2, 8


class Triplane(nn.Module):
    """The product of three planes at each resolution, with a copy of `module`'s tables."""

    def __init__(self, module: tnn.Module) -> None:
        super().__init__()
        sides = [PLANE_SIDE * 2**level for level in range(PLANE_LEVELS)] * len(PLANES)
        self.planes = nn.ParameterList(
            table.T.reshape(1, -1, side, side).clone()
            for table, side in zip(module.tables(), sides, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        levels = []
        for level in range(PLANE_LEVELS):
            product: Any = 1
            for axes, plane in zip(PLANES, self.planes[level::PLANE_LEVELS], strict=True):
                points = x[None, None, :, axes] + 1 / (plane.shape[-1] - 1)  # half a cell
                product = product * functional.grid_sample(plane, points, align_corners=True)
            levels.append(product[0, :, 0].T)
        return torch.cat(levels, 1)


def network(width: int, depth: int, activation: str, **keys: Any) -> dict[str, Any]:
    return {
        "n_neurons": width,
        "n_hidden_layers": depth,
        "activation": activation,
        "bias": True,
        **keys,
    }


def positional(n_frequencies: int) -> dict[str, Any]:
    nested: list[Any] = [
        {"otype": "Identity"},
        {"otype": "Frequency", "n_frequencies": n_frequencies},
    ]
    return {
        "otype": "Composite",
        "nested": [{**part, "dims_to_encode": [0, 1, 2]} for part in nested],
    }


def triplane() -> dict[str, Any]:
    plane: dict[str, Any] = {"otype": "DenseGrid", "bounds": [-1, 1], "initial_range": [0.1, 0.5]}
    plane |= {"n_levels": PLANE_LEVELS, "n_features_per_level": PLANE_FEATURES}
    plane |= {"base_resolution": PLANE_SIDE, "per_level_scale": 2}
    nested = [{**plane, "dims_to_encode": axes} for axes in PLANES]
    return {"otype": "Composite", "reduction": "Product", "nested": nested}


def fit(model: Any, x: Tensor) -> Tensor:
    return (model(x) - x[:, :1]).square().mean()


def eikonal(model: Any, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    y = model(x)
    (normal,) = grad(y[:, 0].sum(), x, create_graph=True)
    return (y - x[:, :1].detach()).square().mean() + 0.1 * (normal.norm(dim=1) - 1).square().mean()


def poisson_by_autograd(model: Any, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    (first,) = grad(model(x).sum(), x, create_graph=True)
    second = [grad(first[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(x.shape[1])]
    return (second[0] + second[1] + 1).square().mean()


def poisson(model: Any, x: Tensor) -> Tensor:
    if not isinstance(model, tnn.Module):
        return poisson_by_autograd(model, x)
    _, _, second = model.derivatives(x)
    return (second.sum(2) + 1).square().mean()


@dataclass(frozen=True)
class Model:
    arguments: tuple[Any, ...]  # of NetworkWithInputEncoding
    by_hand: Callable[[tnn.Module], nn.Module]
    loss: Callable[[Any, Tensor], Tensor]

    def pair(self, **options: Any) -> tuple[tnn.Module, nn.Module]:
        module = tnn.NetworkWithInputEncoding(*self.arguments, **options)
        return module, self.by_hand(module).to(module.device)

    def inputs(self, n_rows: int, device: torch.device) -> Tensor:
        return torch.rand(n_rows, self.arguments[0], device=device) * 1.9 - 0.95


RAW = {"otype": "Identity"}
PINN = (2, 1, RAW, network(64, 4, "Tanh"))
MODELS = {
    "nerf": Model(
        (3, 4, positional(10), network(256, 8, "ReLU", skip_layers=[5])),
        lambda module: nn.Sequential(Positional(10), Mlp(module, 63, torch.relu)),
        fit,
    ),
    "siren": Model(
        (2, 3, RAW, network(256, 4, "Sine", sine_omega=30)),
        lambda module: Mlp(module, 2, lambda z: (30 * z).sin()),
        fit,
    ),
    "neus": Model(
        (3, 257, positional(6), network(256, 8, "Softplus", softplus_beta=100, skip_layers=[4])),
        lambda module: nn.Sequential(Positional(6), Mlp(module, 39, nn.Softplus(100))),
        eikonal,
    ),
    "nerf-512": Model(
        (3, 4, positional(10), network(512, 8, "ReLU", skip_layers=[5])),
        lambda module: nn.Sequential(Positional(10), Mlp(module, 63, torch.relu)),
        fit,
    ),
    "neus-512": Model(
        (3, 257, positional(6), network(512, 8, "Softplus", softplus_beta=100, skip_layers=[4])),
        lambda module: nn.Sequential(Positional(6), Mlp(module, 39, nn.Softplus(100))),
        eikonal,
    ),
    "triplane": Model(
        (3, 4, triplane(), network(64, 2, "ReLU")),
        lambda module: nn.Sequential(Triplane(module), Mlp(module, 16, torch.relu)),
        fit,
    ),
    "poisson": Model(PINN, lambda module: Mlp(module, 2, torch.tanh), poisson),
    "poisson-autograd": Model(PINN, lambda module: Mlp(module, 2, torch.tanh), poisson_by_autograd),
}


def time_step(model: Model, module: nn.Module, x: Tensor, is_cast: bool = False) -> float:
    """The wall time of forward, the loss and backward, in ms."""

    def step(x: Tensor) -> None:
        module.zero_grad()
        with torch.autocast(x.device.type, torch.float16, enabled=is_cast):
            loss = model.loss(module, x)
        loss.backward()  # type: ignore[no-untyped-call]

    return float(measure(step, [x], on_device=False)["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_device_argument(parser)
    parser.add_argument("--rows", type=int, help="default: 2^13 on a CPU, and 2^18 on a GPU")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    device = choose_device(args.device)
    n_rows = args.rows or (2**13 if device.type == "cpu" else 2**18)
    for name in args.only:
        model = MODELS[name]
        module, by_hand = model.pair(device=device, output_dtype=torch.float32)
        x = model.inputs(n_rows, device)
        ours, peers = time_step(model, module, x), {"float32": time_step(model, by_hand, x)}
        if device.type != "cpu":
            peers["autocast"] = time_step(model, by_hand, x, is_cast=True)
        cells = [f"torch {key} {ms:.3g} ms ({ms / ours:.2f}x)" for key, ms in peers.items()]
        print(f"{name:17}{module.backend} {ours:.3g} ms", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
