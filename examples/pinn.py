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


def laplacian(u: Tensor, x: Tensor) -> Tensor:
    (gradient,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    rows = [torch.autograd.grad(part.sum(), x, create_graph=True)[0] for part in gradient.T]
    return rows[0][:, 0] + rows[1][:, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the best present")
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()

    torch.manual_seed(0)
    # Second derivatives need a smooth activation, and more precision than float16 has.
    config = {"n_neurons": 32, "n_hidden_layers": 2, "activation": "Sine"}
    network = tnn.Network(2, 1, config, device=args.device, dtype=torch.float32)

    def solution(x: Tensor) -> Tensor:
        """The factor is 0 on the edge, so the boundary condition needs no loss."""
        return (4 * x * (1 - x)).prod(1) * network(2 * x - 1)[:, 0]

    adam = torch.optim.Adam(network.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, args.steps)
    for _ in trange(args.steps, desc=f"Solving on the {network.backend} back end"):
        x = torch.rand(512, 2, device=network.device, requires_grad=True)
        _, source = exact_and_source(x.detach())
        adam.zero_grad()
        (laplacian(solution(x), x) + source).square().mean().backward()
        adam.step()
        schedule.step()

    axis = torch.linspace(0, 1, 101, device=network.device)
    x = torch.cartesian_prod(axis, axis)
    exact, _ = exact_and_source(x)
    print(f"Relative L2 error: {(solution(x) - exact).norm() / exact.norm():.3%}")


if __name__ == "__main__":
    main()
