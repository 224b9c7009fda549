"""What a set of cameras says about a scene: where it is, which way is up, and how to tour it."""

import math

import torch
from torch.nn.functional import normalize

from ..rays import Cameras, Lens

WIDEST_GAP = math.radians(120)  # between cameras that still surround a scene
PLAIN_VIEW = math.radians(70)  # for a turntable of a scene seen through other lenses


def positions(cameras: Cameras) -> torch.Tensor:
    return cameras.poses[:, :, 3]


def have_lens(cameras: Cameras, lens: Lens) -> torch.Tensor:
    lenses = torch.zeros(len(cameras)) if cameras.lenses is None else cameras.lenses
    return lenses == lens


def focus(cameras: Cameras) -> torch.Tensor:
    """The point nearest to all the optical axes, or straight ahead if they do not converge."""
    back, places = cameras.poses[:, :, 2], positions(cameras)
    spread = (places - places.mean(0)).norm(dim=1).max().item() or 1
    ahead = (places - 2 * spread * back).mean(0)
    across = torch.eye(3) - back[:, :, None] * back[:, None, :]
    pull = (across @ (places - ahead)[:, :, None]).mean(0)[:, 0]
    point = ahead + torch.linalg.solve(across.mean(0) + 1e-4 * torch.eye(3), pull)
    return point if ((places - point) * back).sum() > 0 else ahead


def vertical(cameras: Cameras) -> torch.Tensor:
    """People tilt a camera up and down, but keep its x axis level."""
    right, up = cameras.poses[:, :, 0], cameras.poses[:, :, 1]
    level = right.T @ right / len(cameras) + 1e-2 * torch.eye(3)
    direction = torch.linalg.solve(level, up.mean(0))
    return normalize(direction if direction.norm() > 1e-6 else up[0], dim=0)


def turntable(cameras: Cameras, n_frames: int, longest_side: int) -> Cameras:
    """A tour round the origin, at the cameras' mean distance and elevation.

    If they see the scene from one side only, it swings to and fro on that side.
    """
    up, places = vertical(cameras), positions(cameras)
    height = (normalize(places, dim=1) @ up).mean().clamp(-0.9, 0.9)
    right, _, back, _ = cameras.poses[0].T
    south = normalize(torch.linalg.cross(right if abs(right @ up) < 0.9 else back, up), dim=0)
    east = torch.linalg.cross(up, south)

    bearings = (places @ east).atan2(places @ south).sort().values
    gap, last = bearings.diff(append=bearings[:1] + 2 * math.pi).max(0)
    angle = torch.arange(n_frames)[:, None] * (2 * math.pi / n_frames)
    if gap > WIDEST_GAP:
        angle = bearings[last] + (math.pi - gap / 2) * (0.8 * angle.sin() - 1)
    around = (1 - height**2).sqrt() * (angle.cos() * south + angle.sin() * east)
    distance = places.norm(dim=1).mean().clamp(min=1e-3)
    poses = look_at_origin(distance * (around + height * up), up)

    size, focal = cameras.sizes[0], cameras.focals[0]
    if not have_lens(cameras, Lens.PERSPECTIVE)[0]:
        size = size.min().expand(2)
        focal = size / 2 / math.tan(PLAIN_VIEW / 2)
    scale = min(1, longest_side / size.max().item())
    sizes = (size * scale).round().long().clamp(min=1).expand(n_frames, 2)
    return Cameras(poses, sizes, (focal * scale).expand(n_frames, 2), sizes / 2)


def look_at_origin(places: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    back = normalize(places, dim=1)
    right = normalize(torch.linalg.cross(up.expand_as(back), back), dim=1)
    return torch.stack([right, torch.linalg.cross(back, right), back, places], 2)
