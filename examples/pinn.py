"""A physics-informed network for Poisson's equation, checked against the exact solution.

It finds u with -laplacian(u) = f in the unit square and u = 0 on its edge, from f alone.
"""

import argparse
from math import pi

import torch
from torch import Tensor
from tqdm import trange

import tiny_dpcpp_nn as tnn

# Each term of the exact solution is amplitude * sin(i pi x) * sin(j pi y).
TERMS = [(1.0, 1, 1), (0.5, 2, 3)]


def exact_and_source(x: Tensor) -> tuple[Tensor, Tensor]:
    u = f = torch.zeros_like(x[:, 0])
    for amplitude, i, j in TERMS:
        term = amplitude * (i * pi * x[:, 0]).sin() * (j * pi * x[:, 1]).sin()
        u, f = u + term, f + (i * i + j * j) * pi**2 * term
    return u, f


def solution_and_laplacian(network: tnn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """u is the network times a factor that is 0 on the edge, so the boundary needs no loss."""
    y, first, second = network.derivatives(2 * x - 1)
    first, second = 2 * first[:, 0], 4 * second[:, 0]
    bump, slope, curvature = 4 * x * (1 - x), 4 - 8 * x, -8
    # The product rule along each axis. The other axis's bump is a constant there.
    along = bump.flip(1) * (curvature * y + 2 * slope * first + bump * second)
    return bump.prod(1) * y[:, 0], along.sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the best present")
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()

    torch.manual_seed(0)
    # Second derivatives need a smooth activation.
    config = {"n_neurons": 32, "n_hidden_layers": 2, "activation": "Sine"}
    network = tnn.Network(2, 1, config, device=args.device)

    adam = tnn.Adam(network.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, args.steps)

    @tnn.graphed
    def step() -> None:
        x = torch.rand(512, 2, device=network.device)
        _, source = exact_and_source(x)
        adam.zero_grad()
        _, laplacian = solution_and_laplacian(network, x)
        (laplacian + source).square().mean().backward()
        adam.step()

    for _ in trange(args.steps, desc=f"Solving on the {network.backend} back end"):
        step()
        schedule.step()

    axis = torch.linspace(0, 1, 101, device=network.device)
    x = torch.cartesian_prod(axis, axis)
    exact, _ = exact_and_source(x)
    u, _ = solution_and_laplacian(network, x)
    print(f"Relative L2 error: {(u - exact).norm() / exact.norm():.3%}")


if __name__ == "__main__":
    main()
