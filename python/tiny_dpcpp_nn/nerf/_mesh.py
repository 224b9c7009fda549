"""A coloured mesh of the surfaces that the training cameras see.

A level set of the density would also hold whatever grew where no camera looked. So depth pictures
are fused into a signed distance (Curless and Levoy, 1996), and that is meshed.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample, max_pool3d, pad
from tqdm import tqdm

from .._files.extras import import_extra
from .._files.images import to_bytes
from ..rays import Cameras
from ._layout import vertical
from ._placement import Placement
from ._sky import Picture, find_skies

if TYPE_CHECKING:
    from trimesh import Trimesh

# Maps rays in the model's space to their colours, opacities and distances.
Tracer = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]

RAYS_PER_SQUARE = 48  # for each square of voxels in a side of the volume
BAND = 3  # voxels on each side of a surface
REACH = 2  # in an unbounded scene; what lies farther out is background
STRAY_FRACTION = 0.002  # of the points, which may lie outside each face of the volume
MIN_WEIGHT = 0.1  # of a typical voxel's
MIN_PIECE = 0.005  # of the largest; smaller ones are specks of haze
SUMS_AT_ONCE = 2**18
MAX_DEVICE_BYTES = 2**31  # A larger volume is fused on the host.
BYTES_PER_VOXEL, BYTES_PER_RAY = 64, 128  # at the peak


class Hits(NamedTuple):
    """Where rays end, in the model's space."""

    points: Tensor
    directions: Tensor
    colours: Tensor


def make_mesh(
    trace: Tracer,
    placement: Placement,
    device: torch.device,
    resolution: int,
    corners: Tensor | None,
) -> "Trimesh":
    """The vertices are in the scene's own coordinates."""
    from trimesh import Trimesh
    from trimesh.graph import connected_component_labels

    marching_cubes = import_extra("skimage.measure", "mesh", "a mesh").marching_cubes
    remedy = (
        "Train it for longer, or raise the resolution"
        if corners is None
        else "Move the box, or leave it out"
    )
    no_surface = f"the scene has no surface to mesh. {remedy}"
    cameras = placement.cameras.to(device)
    reach = REACH if corners is None else math.inf
    up = vertical(placement.cameras) if placement.has_sky and not placement.bounded else None
    _require_memory(_trace(trace, cameras, reach, None, 2**12).points, resolution)
    hits = _trace(trace, cameras, reach, up, RAYS_PER_SQUARE * resolution**2)
    if not len(hits.points):
        raise ValueError(no_surface)
    corner, voxel, shape = _volume(hits.points, resolution)
    if BYTES_PER_VOXEL * math.prod(shape) > MAX_DEVICE_BYTES:
        device = torch.device("cpu")
    sums = _fuse(hits._replace(points=(hits.points - corner) / voxel), shape, device)

    weights = sums[0].cpu()
    is_known = sums[0] >= MIN_WEIGHT * float(weights[weights > 0].median())
    # A cube is meshed if all its corners are known. scikit-image names it by its last one.
    is_whole = max_pool3d((~is_known).float()[None], 2, 1, 1)[0, :-1, :-1, :-1] == 0
    distances = (sums[1] / sums[0]).where(is_known, 0)
    try:
        vertices, faces, _, _ = marching_cubes(
            distances.cpu().numpy(), 0, mask=is_whole.cpu().numpy(), allow_degenerate=False
        )
    except RuntimeError:
        raise ValueError(no_surface) from None

    places = torch.from_numpy(vertices.copy()) / (torch.tensor(shape) - 1) * 2 - 1
    near = grid_sample(sums[None], places.flip(1).to(device)[None, None, None], align_corners=True)[
        0, :, 0, 0
    ]
    colours = to_bytes((near[2:] / near[0]).T).cpu().numpy()
    points = corner + voxel * torch.from_numpy(vertices.copy())
    if corners is not None:
        points = points.clamp(*corners)
    mesh = Trimesh(placement.to_scene(points).numpy(), faces, vertex_colors=colours, process=False)
    pieces = connected_component_labels(mesh.edges, len(vertices))[faces[:, 0]]
    sizes = np.bincount(pieces)
    mesh.update_faces(sizes[pieces] >= MIN_PIECE * sizes.max())
    mesh.remove_unreferenced_vertices()
    return mesh


def _volume(points: Tensor, resolution: int) -> tuple[Tensor, float, list[int]]:
    """The lowest corner, a voxel's side and the shape of a volume round the points."""
    some = points[:: 1 + len(points) // 2**20]
    low, high = some.quantile(torch.tensor([STRAY_FRACTION, 1 - STRAY_FRACTION]), dim=0)
    voxel = max(float((high - low).max()), 1e-3) / resolution
    margin = BAND + 1 + resolution // 32
    shape = [math.ceil(side) + 2 * margin for side in ((high - low) / voxel).tolist()]
    return low - margin * voxel, voxel, shape


def _require_memory(some_points: Tensor, resolution: int) -> None:
    shape = _volume(some_points, resolution)[2] if len(some_points) else [resolution] * 3
    needed = BYTES_PER_VOXEL * math.prod(shape) + BYTES_PER_RAY * RAYS_PER_SQUARE * resolution**2
    if needed > (free := psutil.virtual_memory().available):
        raise ValueError(
            f"a mesh of resolution {resolution} needs {needed / 1e9:,.1f} GB of memory, but "
            f"{free / 1e9:.1f} GB are free. Lower the resolution: memory grows with its cube"
        )


def _trace(trace: Tracer, cameras: Cameras, reach: float, up: Tensor | None, n_rays: int) -> Hits:
    """Through a lattice over each picture. With `up`, the scene has a sky, which is left out."""
    pictures, device = [], cameras.poses.device
    for i, size in enumerate(tqdm(cameras.sizes.cpu(), desc="Mesh", leave=False, disable=None)):
        stride = math.sqrt(int(size.prod()) * len(cameras) / n_rays)
        width, height = (size / stride).ceil().long().minimum(size).tolist()
        centres = torch.cartesian_prod(*[(torch.arange(n) + 0.5) / n for n in (height, width)])
        rays = cameras.rays(i, (centres.flip(1) * size).to(device))
        colours, _, distances = trace(rays)
        points = rays[:, :3] + distances[:, None] * rays[:, 3:]
        ends = torch.cat([points, rays[:, 3:], colours], 1).cpu().view(height, width, 9)
        pictures.append(Picture(*ends.split(3, 2)))
    are_kept = [picture.points.abs().amax(2) < reach for picture in pictures]
    if up is not None:
        skies = find_skies(pictures, cameras.to("cpu"), up, REACH)
        are_kept = [is_kept & ~sky for is_kept, sky in zip(are_kept, skies, strict=True)]
    hits = [torch.cat(x, 2)[is_kept] for x, is_kept in zip(pictures, are_kept, strict=True)]
    return Hits(*torch.cat(hits).split(3, 1))


def _fuse(hits: Hits, shape: list[int], device: torch.device) -> Tensor:
    """[5, *shape]: each voxel's weight, weighted distance and colour. Points are in voxels."""
    # A point this far inside has its whole band in the volume.
    is_inside = ((hits.points >= BAND) & (hits.points <= torch.tensor(shape) - 1 - BAND)).all(1)
    sums = torch.zeros(math.prod(shape), 5, device=device)
    strides = torch.tensor([shape[1] * shape[2], shape[2], 1], device=device)
    for part in torch.cat(hits, 1)[is_inside].split(SUMS_AT_ONCE):
        points, directions, colours = part.to(device).split(3, 1)
        values = pad(colours, (2, 0), value=1)
        for shift in range(-BAND, BAND + 1):
            cells = points.add(directions, alpha=shift).round_()
            values[:, 1] = ((points - cells) * directions).sum(1)
            sums.index_add_(0, (cells.long() * strides).sum(1), values)
    # Spreading the sums closes the gaps between rays.
    return avg_pool3d(sums.T.unflatten(1, shape), 3, 1, 1)
