"""What a set of cameras says about a scene: where it is, which way is up, and how to tour it."""

import dataclasses
import math

import torch
from torch.nn.functional import normalize

from ..rays import Cameras, Lens

WIDEST_GAP = math.radians(120)  # between cameras that still surround a scene
SWING, PATH_BLUR = 0.7, 0.25  # of the angle from the middle camera to the outermost
PLAIN_VIEW = math.radians(70)  # for a turntable of a scene seen through other lenses


def positions(cameras: Cameras) -> torch.Tensor:
    return cameras.poses[:, :, 3]


def span(cameras: Cameras) -> float:
    """The width of the cameras' places. It is 0 on a tripod, where they differ only by rounding."""
    places = positions(cameras)
    width = float(2 * (places - places.mean(0)).norm(dim=1).max())
    return width if width > 1e-5 * float(places.abs().max()) else 0


def have_lens(cameras: Cameras, lens: Lens) -> torch.Tensor:
    lenses = torch.zeros(len(cameras)) if cameras.lenses is None else cameras.lenses
    return lenses == lens


def moved(cameras: Cameras, places: torch.Tensor) -> Cameras:
    """The same cameras at other places, whose dtype their poses take."""
    poses = torch.cat([cameras.poses[..., :3].to(places), places[..., None]], 2)
    return dataclasses.replace(cameras, poses=poses)


def half_views(cameras: Cameras) -> torch.Tensor:
    """The tangent of half of each field of view, up to 1."""
    return (cameras.sizes / 2 / cameras.focals.abs()).amax(1).clamp(max=1).float()


def lattice(cameras: Cameras, n: int = 6) -> torch.Tensor:
    """[cameras, n^2]: pixels that are spread evenly over each picture."""
    steps = (torch.arange(n) + 0.5) / n
    x, y = (torch.cartesian_prod(steps, steps) * cameras.sizes[:, None]).long().unbind(2)
    return y * cameras.sizes[:, :1] + x


def likely_distances(cameras: Cameras) -> torch.Tensor:
    """From each camera to the scene, as far as the cameras alone can tell."""
    if not span(cameras):
        return torch.ones(len(cameras))
    distances = (positions(cameras) - focus(cameras, 2 / half_views(cameras).mean())).norm(dim=1)
    return distances.clamp(min=float(distances.mean()) / 2 or 1)


def likely_points(cameras: Cameras, chosen: list[int]) -> torch.Tensor:
    """[chosen, n, 3]: a lattice over each chosen picture, at that distance."""
    rows = zip(chosen, lattice(cameras[chosen]), strict=True)
    origins, directions = torch.stack([cameras.rays(*row) for row in rows]).split(3, 2)
    return origins + likely_distances(cameras)[chosen, None, None] * directions


def focus(cameras: Cameras, lead: torch.Tensor | float = 2) -> torch.Tensor:
    """The point nearest to all the optical axes.

    If they do not converge, it lies ahead by `lead` times the cameras' spread.
    """
    back, places = cameras.poses[:, :, 2], positions(cameras)
    spread = (places - places.mean(0)).norm(dim=1).max().item() or 1
    ahead = (places - lead * spread * back).mean(0)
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

    If they see the scene from one side only, it swings to and fro along their own path, since
    nothing is known of the space beside that.
    """
    up, places = vertical(cameras), positions(cameras)
    right, _, back, _ = cameras.poses[0].T
    south = normalize(torch.linalg.cross(right if abs(right @ up) < 0.9 else back, up), dim=0)
    east = torch.linalg.cross(up, south)

    bearings = (places @ east).atan2(places @ south)
    ordered = bearings.sort().values
    gap, last = ordered.diff(append=ordered[:1] + 2 * math.pi).max(0)
    angle = torch.arange(n_frames)[:, None] * (2 * math.pi / n_frames)
    closeness = torch.zeros(n_frames, len(cameras))
    if gap > WIDEST_GAP:
        half = math.pi - gap / 2
        angle = ordered[last] + half * (SWING * angle.sin() - 1)
        closeness = ((angle - bearings).cos() - 1) / (PATH_BLUR * half + 1e-3) ** 2
    weights = closeness.softmax(1)
    height = (weights @ (normalize(places, dim=1) @ up)[:, None]).clamp(-0.9, 0.9)
    distance = (weights @ places.norm(dim=1, keepdim=True)).clamp(min=1e-3)
    around = (1 - height**2).sqrt() * (angle.cos() * south + angle.sin() * east)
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
