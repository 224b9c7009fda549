"""Trains a radiance field in the manner of Instant-NGP, and renders a view that it has not seen.

The scene is a few ray-traced spheres. To train on your own pictures, replace `photograph`.
"""

import argparse
import math
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import mse_loss, normalize
from tqdm import trange

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn import rays

GRID = {"otype": "HashGrid", "n_levels": 8, "base_resolution": 8, "per_level_scale": 1.5}
STEP = 0.015  # along a ray; the scene fills the box from -1 to 1
# A centre, a radius and a colour.
SPHERES = [
    [0.0, 0.0, 0.0, 0.45, 0.9, 0.3, 0.2],
    [0.6, 0.35, -0.2, 0.25, 0.2, 0.7, 0.3],
    [-0.45, 0.55, 0.1, 0.3, 0.2, 0.4, 0.9],
    [-0.1, -0.65, 0.3, 0.22, 0.95, 0.8, 0.2],
]


def camera_rays(azimuth: float, height: float, side: int) -> tuple[Tensor, Tensor]:
    """An origin and a unit direction for each pixel of a camera that looks at the middle."""
    origin = 3 * normalize(torch.tensor([math.cos(azimuth), math.sin(azimuth), height]), dim=0)
    forward = -origin / 3
    right = normalize(torch.linalg.cross(forward, torch.tensor([0.0, 0.0, 1.0])), dim=0)
    axis = torch.linspace(-0.35, 0.35, side)
    axes = torch.stack([torch.linalg.cross(forward, right), right])
    return origin.expand(side**2, 3), normalize(forward + torch.cartesian_prod(axis, axis) @ axes)


def photograph(origins: Tensor, directions: Tensor) -> Tensor:
    """The true colour and opacity of each ray, which sees shaded spheres or nothing."""
    centres, radii, colours = origins.new_tensor(SPHERES).split([3, 1, 3], 1)
    offsets = centres - origins[:, None]
    nearest = (offsets * directions[:, None]).sum(2)
    t = nearest - (radii.T**2 + nearest**2 - offsets.square().sum(2)).sqrt()
    t, sphere = t.nan_to_num(math.inf).min(1)
    normals = normalize(origins + t[:, None] * directions - centres[sphere])
    light = 0.6 + 0.4 * normals @ origins.new_tensor([0.48, -0.36, 0.8])
    rgba = torch.cat([colours[sphere] * light[:, None], torch.ones_like(t[:, None])], 1)
    return rgba.where(t[:, None] < math.inf, 0)


class Field(torch.nn.Module):
    """A hash grid and a network give density and features. A second network adds the direction."""

    def __init__(self, device: str | None) -> None:
        super().__init__()
        small, large = ({"n_neurons": 64, "n_hidden_layers": depth} for depth in (1, 2))
        self.shape = tnn.NetworkWithInputEncoding(3, 16, GRID, small, device=device)
        self.harmonics = tnn.Encoding(3, {"otype": "SphericalHarmonics"}, device=device)
        self.colour = tnn.Network(32, 3, {**large, "output_activation": "Sigmoid"}, device=device)

    def density(self, points: Tensor) -> tuple[Tensor, Tensor]:
        features = self.shape((points + 1) / 2)
        return features[:, 0].clamp(max=12).exp(), features

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        sigmas, features = self.density(points)
        return self.colour(torch.cat([features, self.harmonics((directions + 1) / 2)], 1)), sigmas


def over(rgba: Tensor, background: Tensor | float) -> Tensor:
    return rgba[:, :3] + (1 - rgba[:, 3:]) * background


def render(
    field: Field,
    grid: rays.OccGridEstimator,
    origins: Tensor,
    directions: Tensor,
    capacity: int | None = None,
) -> Tensor:
    def points(starts: Tensor, ends: Tensor, ray: Tensor) -> Tensor:
        return origins[ray] + directions[ray] * ((starts + ends) / 2)[:, None]

    # Steps in the grid's set cells, less those that are hidden behind others.
    ray, starts, ends = grid.sampling(
        origins,
        directions,
        sigma_fn=lambda *samples: field.density(points(*samples))[0],
        render_step_size=STEP,
        stratified=field.training,
        capacity=capacity,
    )
    rgbs, sigmas = field(points(starts, ends, ray), directions[ray])
    found = rays.composite(starts, ends, sigmas, rgbs, ray_indices=ray, n_rays=len(origins))
    return torch.cat([found.colours, found.opacities], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the best present")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--rays", type=int, default=1024, help="in a step")
    parser.add_argument("--output", type=Path, default=Path("output/nerf.png"))
    args = parser.parse_args()

    torch.manual_seed(0)
    field = Field(args.device)
    device, side = field.shape.device, 128
    grid = rays.OccGridEstimator([-1, -1, -1, 1, 1, 1], resolution=32).to(device)
    views = [camera_rays(2.4 * i, i / 16 - 1, side) for i in range(40)]
    origins, directions = (torch.cat(column).to(device) for column in zip(*views, strict=True))
    pixels = photograph(origins, directions)

    adam = tnn.Adam(field.parameters(), lr=1e-2, betas=(0.9, 0.99), eps=1e-15, l2_reg=1e-10)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, args.steps)
    # A graph cannot wait for the number of samples, so it makes room for the most there can be.
    capacity = None if device.type == "cpu" else args.rays * math.ceil(12**0.5 / STEP)

    @tnn.graphed
    def descend() -> None:
        batch = torch.randint(len(pixels), (args.rays,), device=device)
        seen = render(field, grid, origins[batch], directions[batch], capacity)
        background = torch.rand(args.rays, 3, device=device)  # so that no fog can stand in for it
        adam.zero_grad()
        mse_loss(over(seen, background), over(pixels[batch], background)).backward()
        adam.step()

    for step in trange(args.steps, desc=f"Training on the {field.shape.backend} back end"):
        grid.update_every_n_steps(step, lambda x: field.density(x)[0] * STEP, ema_decay=0.6)
        descend()
        schedule.step()

    eye, ways = (x.to(device) for x in camera_rays(1.0, 0.5, side))
    with torch.no_grad():
        truth, seen = over(photograph(eye, ways), 1), over(render(field.eval(), grid, eye, ways), 1)
    print(f"Held-out PSNR: {-10 * mse_loss(seen, truth).log10():.1f} dB")
    picture = torch.cat([truth.view(side, side, 3), seen.view(side, side, 3)], 1)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * picture.clamp(0, 1)).byte().cpu().numpy()).save(args.output)
    print(f"The truth and the field's picture are in {args.output}")


if __name__ == "__main__":
    main()
