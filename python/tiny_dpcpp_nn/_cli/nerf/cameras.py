"""Perspective cameras, and the rays through their pixels."""

import dataclasses
import math

import torch
from torch.nn.functional import normalize

UNDISTORT_ITERATIONS = 10


@dataclasses.dataclass(frozen=True)
class Cameras:
    """A row for each camera. A camera looks along its -z, with x to the right and y up."""

    poses: torch.Tensor  # [n, 3, 4], camera to world
    sizes: torch.Tensor  # [n, 2] integers: width, height
    focals: torch.Tensor  # [n, 2], in pixels
    centres: torch.Tensor  # [n, 2], in pixels from the top left corner
    distortions: torch.Tensor | None = None  # [n, 5]: OpenCV's k1, k2, k3, p1, p2

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, index: torch.Tensor | list[int]) -> "Cameras":
        return Cameras(*(field[index] for field in vars(self).values() if field is not None))

    def to(self, device: torch.device) -> "Cameras":
        return Cameras(*(field.to(device) for field in vars(self).values() if field is not None))

    @property
    def positions(self) -> torch.Tensor:
        return self.poses[:, :, 3]

    def rays(self, camera: torch.Tensor, pixel: torch.Tensor) -> torch.Tensor:
        """[n, 6] origins and unit directions, through the centres of pixels counted row by row."""
        own = self[camera]
        width = own.sizes[:, 0]
        point = (torch.stack([pixel % width, pixel // width], 1) + 0.5 - own.centres) / own.focals
        if own.distortions is not None:
            point = _undistort(point, own.distortions)
        right, up, back, origin = own.poses.unbind(2)
        direction = right * point[:, :1] - up * point[:, 1:] - back
        return torch.cat([origin, normalize(direction, dim=1)], 1)

    def view_rays(self, camera: int) -> torch.Tensor:
        """[height, width, 6]: all the rays of one camera."""
        width, height = self.sizes[camera].tolist()
        pixels = torch.arange(width * height, device=self.poses.device)
        return self.rays(torch.full_like(pixels, camera), pixels).view(height, width, 6)

    def focus(self) -> torch.Tensor:
        """The point nearest to all the optical axes, or straight ahead if they do not converge."""
        back = self.poses[:, :, 2]
        spread = (self.positions - self.positions.mean(0)).norm(dim=1).max().item() or 1
        ahead = (self.positions - 2 * spread * back).mean(0)
        across = torch.eye(3) - back[:, :, None] * back[:, None, :]
        pull = (across @ (self.positions - ahead)[:, :, None]).mean(0)[:, 0]
        focus = ahead + torch.linalg.solve(across.mean(0) + 1e-4 * torch.eye(3), pull)
        return focus if ((self.positions - focus) * back).sum() > 0 else ahead

    def up(self) -> torch.Tensor:
        """The vertical: people tilt a camera up and down, but keep its x axis level."""
        right, up = self.poses[:, :, 0], self.poses[:, :, 1]
        level = right.T @ right / len(self) + 1e-2 * torch.eye(3)
        vertical = torch.linalg.solve(level, up.mean(0))
        return normalize(vertical if vertical.norm() > 1e-6 else up[0], dim=0)

    def turntable(self, n_frames: int, longest_side: int) -> "Cameras":
        """A circle round the origin, at these cameras' mean distance and elevation."""
        up = self.up()
        distances = self.positions.norm(dim=1)
        height = (normalize(self.positions, dim=1) @ up).mean().clamp(-0.9, 0.9)
        east = self.poses[0, :, 0]
        south = normalize(torch.linalg.cross(east, up), dim=0)
        east = torch.linalg.cross(up, south)
        angle = torch.arange(n_frames)[:, None] * (2 * math.pi / n_frames)
        around = (1 - height**2).sqrt() * (angle.cos() * south + angle.sin() * east)
        poses = look_at_origin(distances.mean() * (around + height * up), up)
        scale = min(1, longest_side / self.sizes[0].max().item())
        sizes = (self.sizes[[0] * n_frames] * scale).round().long().clamp(min=1)
        return Cameras(poses, sizes, self.focals[[0] * n_frames] * scale, sizes / 2)


def look_at_origin(positions: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    back = normalize(positions, dim=1)
    right = normalize(torch.linalg.cross(up.expand_as(back), back), dim=1)
    return torch.stack([right, torch.linalg.cross(back, right), back, positions], 2)


def _undistort(seen: torch.Tensor, distortions: torch.Tensor) -> torch.Tensor:
    k1, k2, k3, p1, p2 = distortions.unbind(1)
    x, y = seen_x, seen_y = seen.unbind(1)
    for _ in range(UNDISTORT_ITERATIONS):
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        x, y = (
            (seen_x - 2 * p1 * x * y - p2 * (r2 + 2 * x * x)) / radial,
            (seen_y - 2 * p2 * x * y - p1 * (r2 + 2 * y * y)) / radial,
        )
    return torch.stack([x, y], 1)
