"""Fits a signed distance function to points on a trefoil knot, and draws it.

Only the surface's points and normals are given. The eikonal loss, which asks for a gradient of
length 1, makes the rest a distance.
"""

import argparse
import math
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import trange

import tiny_dpcpp_nn as tnn

RADIUS = 0.06
ENCODING = {
    "otype": "HashGrid",
    "n_levels": 6,
    "log2_hashmap_size": 15,
    "base_resolution": 4,
    "per_level_scale": 1.6,
    "interpolation": "Smoothstep",
}
NETWORK = {"n_neurons": 64, "n_hidden_layers": 2, "activation": "Softplus"}


def knot(t: Tensor) -> Tensor:
    xyz = [t.sin() + 2 * (2 * t).sin(), t.cos() - 2 * (2 * t).cos(), (3 * t).sin()]
    return 0.5 + 0.12 * torch.stack(xyz, 1)


def surface(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Random points on a tube round the knot, and their normals."""
    t = 2 * math.pi * torch.rand(n, device=device)
    tangents = knot(t + 0.01) - knot(t - 0.01)
    normals = normalize(torch.linalg.cross(tangents, torch.randn_like(tangents)))
    return knot(t) + RADIUS * normals, normals


def value_and_gradient(sdf: torch.nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.detach().requires_grad_()
    distance = sdf(x)[:, 0]
    return distance, torch.autograd.grad(distance.sum(), x, create_graph=True)[0]


def draw(sdf: tnn.Module, side: int) -> Image.Image:
    """The surface, by sphere tracing along z, beside the distances in the plane z = 0.5."""
    axis = torch.linspace(0, 1, side, device=sdf.device)
    xy = torch.cartesian_prod(axis, axis).flip(1)
    points = torch.cat([xy, torch.full_like(xy[:, :1], 0.5)], 1)
    with torch.no_grad():
        cut = sdf(points)
        points[:, 2] = 0.1
        for _ in range(40):
            points[:, 2] = (points[:, 2] + 0.8 * sdf(points)[:, 0]).clamp(0, 1)
    distance, normals = value_and_gradient(sdf, points)
    shaded = torch.where(distance[:, None] < 0.005, 0.5 - 0.5 * normalize(normals), 1)
    inside, outside = cut.new_tensor([[0.95, 0.55, 0.2], [0.35, 0.6, 0.9]])
    rings = torch.where(cut < 0, inside, outside) * (0.85 + 0.15 * (200 * cut).cos())
    picture = torch.cat([shaded.view(side, side, 3), rings.view(side, side, 3)], 1)
    return Image.fromarray((255 * picture).byte().cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the best present")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--output", type=Path, default=Path("output/sdf.png"))
    args = parser.parse_args()

    torch.manual_seed(0)
    sdf = tnn.NetworkWithInputEncoding(3, 1, ENCODING, NETWORK, device=args.device)
    adam = tnn.Adam(sdf.parameters(), lr=5e-3, betas=(0.9, 0.99), eps=1e-15)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, args.steps)

    @tnn.graphed
    def step(n: int) -> None:
        points, normals = surface(n, sdf.device)
        anywhere = torch.rand_like(points)
        distance, gradient = value_and_gradient(sdf, torch.cat([points, anywhere]))
        on_surface = 10 * distance[:n].abs().mean() + (gradient[:n] - normals).square().mean()
        eikonal = (gradient.norm(dim=1) - 1).square().mean()
        # Far from all known points the value must be large, or stray surfaces could form.
        gap, nearest = torch.cdist(anywhere, points[:512]).min(1)
        side = ((anywhere - points[nearest]) * normals[nearest]).sum(1).sign()
        off_surface = (gap - 0.02 - side * distance[n:]).relu().mean()
        adam.zero_grad()
        (on_surface + 0.3 * eikonal + 30 * off_surface).backward()
        adam.step()

    for _ in trange(args.steps, desc=f"Fitting on the {sdf.backend} back end"):
        step(2048)
        schedule.step()

    x = torch.rand(10_000, 3, device=sdf.device)
    curve = knot(torch.linspace(0, 2 * math.pi, 1000, device=sdf.device))
    distance, gradient = value_and_gradient(sdf, x)
    error = (distance - (torch.cdist(x, curve).amin(1) - RADIUS)).abs().mean()
    print(f"Mean distance error: {error:.4f}")
    print(f"Mean gradient length: {gradient.norm(dim=1).mean():.3f}")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    draw(sdf, 256).save(args.output)
    print(f"The picture is {args.output}")


if __name__ == "__main__":
    main()
