"""Cameras of several lenses, and the rays through their pixels."""

import dataclasses
import operator
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize
from torch.utils.weak import WeakIdKeyDictionary

from .._autograd.operations import Differentiable
from .._backends.backward import Backward
from .._backends.operation import Operation
from .._backends.tensors import check_storage
from .._reference.products import without_autocast
from .._torch_internals import is_eager, version_of
from ._arguments import check_indices, is_free_to_read, tainted, uncompiled
from ._lenses import Lens, look, max_radius, show


def _reference(
    poses: Tensor,
    focals: Tensor,
    centres: Tensor,
    distortions: Tensor | None,
    sizes: Tensor,
    lenses: Tensor | None,
    max_radii: Tensor,
    pixels: Tensor | None,
    points: Tensor | None,
    cameras: Tensor | None,
    only_camera: int,
) -> tuple[Tensor]:
    places = points if pixels is None else pixels
    assert places is not None
    asked = (
        torch.full((len(places),), only_camera, device=poses.device) if cameras is None else cameras
    )
    rows = asked.long().clamp(0, len(poses) - 1)
    is_wrong = rows != asked
    if pixels is not None:
        width, height = sizes[rows].long().unbind(1)
        is_wrong |= (pixels < 0) | (pixels >= width * height)
        places = torch.stack([pixels % width, pixels // width], 1).to(focals.dtype) + 0.5
    local, is_seen = look(
        (places - centres[rows]) / focals[rows],
        torch.zeros_like(rows) if lenses is None else lenses[rows].long(),
        None if distortions is None else distortions[rows],
        max_radii[rows],
        focals[rows],
    )
    turns, origins = poses[rows].split(3, 2)
    directions = normalize((turns * local[:, None]).sum(2), dim=1).where(is_seen[:, None], 0)
    return (tainted(torch.cat([origins[..., 0], directions], 1), is_wrong[:, None]),)


def _example(generator: Generator) -> tuple:
    """A camera of 8 x 6 pixels with each lens. The fisheye's corners show nothing."""
    poses, sizes = torch.randn(4, 3, 4, generator=generator), torch.tensor([[8, 6]]).repeat(4, 1)
    focals = torch.tensor([[7, 8], [3, 3], [4 / torch.pi, 6 / torch.pi], [4 / torch.pi, 3]])
    distortions = torch.zeros(4, 9)
    distortions[0] = torch.tensor([-0.2, 0.1, 0.01, 0.004, -0.003, 0, 0.05, 0.01, 0])
    distortions[1, [0, 5]] = torch.tensor([-0.1, 0.001])
    lenses = (torch.arange(4), torch.tensor([10, 1.9, 1000, 1000]))
    cameras, pixels = torch.cartesian_prod(torch.arange(4), torch.arange(48)).unbind(1)
    return poses, focals, sizes / 2, distortions, sizes, *lenses, pixels, None, cameras, 0


_camera_rays = Differentiable(
    Backward(Operation("CameraRays", _reference, _example), 1, 1),
    "Tensor poses, Tensor focals, Tensor centres, Tensor? distortions, Tensor sizes, "
    "Tensor? lenses, Tensor max_radii, Tensor? pixels, Tensor? points, Tensor? cameras, "
    "SymInt only_camera",
    lambda *x: [((x[8] if x[7] is None else x[7]).shape[0], 6)],
)

# For each tensor of sizes: the cameras' other intrinsics, their versions, and their largest radii.
_checked_lenses = WeakIdKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Cameras:
    """A row for each camera. A camera looks along its -z, with x to the right and y up."""

    poses: Tensor  # [n, 3, 4], camera to world
    sizes: Tensor  # [n, 2] integers: width, height
    focals: Tensor  # [n, 2], in pixels
    centres: Tensor  # [n, 2], in pixels from the top left corner
    distortions: Tensor | None = None  # [n, 6 or 9]: k1, k2, k3, p1, p2, k4, and d1, d2, d3
    lenses: Tensor | None = None  # [n] values of Lens; by default perspective

    def __post_init__(self) -> None:
        is_rational = getattr(self.distortions, "shape", ())[1:] == (9,)
        shapes = ((3, 4), (2,), (2,), (2,), (9 if is_rational else 6,), ())
        for (name, values), shape in zip(self.fields().items(), shapes, strict=True):
            if values is None:
                continue
            if not isinstance(values, Tensor):
                raise TypeError(f"{name} must be a torch.Tensor, but is a {type(values).__name__}")
            if values.shape != (len(self), *shape):
                raise ValueError(
                    f"{name} must have shape {[len(self), *shape]}, but has {list(values.shape)}"
                )
            if is_eager(values):
                check_storage(name, values)
        if self.sizes.is_floating_point():
            raise TypeError(f"sizes must hold integers, but holds {self.sizes.dtype}")

    def fields(self) -> dict[str, Tensor | None]:
        """The constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: Tensor | list[int] | slice) -> "Cameras":
        if isinstance(rows, int):
            raise TypeError(f"cameras are indexed with a list or a slice, such as [[{rows}]]")
        chosen = {name: x[rows] for name, x in self.fields().items() if x is not None}
        return Cameras(**chosen)

    def to(self, device: torch.device | str) -> "Cameras":
        moved = {name: x.to(device) for name, x in self.fields().items() if x is not None}
        return Cameras(**moved)

    def rays(self, camera: Tensor | int, pixels: Tensor) -> Tensor:
        """[n, 6] origins and unit directions, which have gradients to the cameras.

        `pixels` are integers counted row by row, or [n, 2] floats: x and y in the picture.
        Where a lens shows nothing, because its distortion has no inverse, the direction is zero.
        """
        device, max_radii = self.poses.device, self._max_radii()
        poses, focals, centres, distortions = (
            None if x is None else x.to(device, torch.float32)
            for x in (self.poses, self.focals, self.centres, self.distortions)
        )
        sizes = self.sizes.to(device)
        lenses = None if self.lenses is None else self.lenses.to(device, torch.int64)
        pixels = torch.as_tensor(pixels, device=device)
        are_points = pixels.is_floating_point()
        cameras, only_camera = None, 0
        if isinstance(camera, Tensor | list | np.ndarray):
            cameras = torch.as_tensor(camera, device=device)
            check_indices("camera", cameras, len(self), "the cameras")
            if are_points:
                cameras = cameras.expand(pixels.shape[:1])
            elif cameras.shape != pixels.shape:
                cameras, pixels = torch.broadcast_tensors(cameras, pixels)
        elif -len(self) <= operator.index(camera) < len(self):
            only_camera = int(camera) % len(self)
        else:
            raise IndexError(f"camera {camera} is out of range: there are {len(self)}")
        if not are_points and is_free_to_read(pixels):
            counts = sizes.long().prod(1)[only_camera if cameras is None else cameras.long()]
            check_indices("pixels", pixels, counts, "their camera's pixels")
        points = pixels.float() if are_points else None
        places = (None if are_points else pixels, points, cameras, only_camera)

        # The kernels give only the poses' gradient, and add it up in no fixed order.
        is_exact = self.poses.requires_grad and torch.are_deterministic_algorithms_enabled()
        learned = [x.requires_grad for x in (focals, centres, distortions, points) if x is not None]
        function: Any = (
            _reference if torch.is_grad_enabled() and (is_exact or any(learned)) else _camera_rays
        )
        return function(poses, focals, centres, distortions, sizes, lenses, max_radii, *places)[0]  # type: ignore[no-any-return]

    def view_rays(self, camera: int) -> Tensor:
        """[height, width, 6]: all the rays of one camera."""
        width, height = self.sizes[camera].tolist()
        pixels = torch.arange(width * height, device=self.poses.device)
        return self.rays(camera, pixels).view(height, width, 6)

    def project(self, camera: int, points: Tensor) -> Tensor:
        """Where one camera's lens shows [..., 3] points: x and y from the top left corner.

        They may lie outside the picture, and are NaN for a point that the lens does not show.
        """
        turn, origin = self.poses[camera].to(points).split(3, 1)
        with without_autocast(points):
            local = (points - origin[:, 0]) @ turn.cpu().inverse().T.to(points)
        lens = Lens(0 if self.lenses is None else int(self.lenses[camera]))
        distortions = [0] * 6 if self.distortions is None else self.distortions[camera].tolist()
        seen = show(local, lens, distortions)
        return torch.addcmul(self.centres[camera].to(seen), seen, self.focals[camera].to(seen))

    @uncompiled
    def _max_radii(self) -> Tensor:
        """Checks the cameras on the host. That waits, so it is redone only if a lens changes."""
        intrinsics = (self.focals, self.centres, self.distortions, self.lenses)
        state = [
            self.poses.device,
            *[(id(x), version_of(x)) for x in (self.sizes, *intrinsics) if x is not None],
        ]
        known = _checked_lenses.get(self.sizes)
        if known and known[1] == state:
            return known[2]  # type: ignore[no-any-return]
        host = self.to("cpu")
        if not ((host.sizes > 0).all() and (host.sizes.double().prod(1) < 2**32).all()):
            raise ValueError("sizes must be positive, with under 2^32 pixels a camera")
        for name, values in host.fields().items():
            if values is not None and not values.isfinite().all():
                raise ValueError(f"{name} must be finite")
        if not host.focals.all():
            raise ValueError("focals must not be 0")
        lenses = [0] * len(self) if host.lenses is None else host.lenses.tolist()
        rows = [[0] * 6] * len(self) if host.distortions is None else host.distortions.tolist()
        found = [max_radius(Lens(lens), *row) for lens, row in zip(lenses, rows, strict=True)]
        with torch.inference_mode(False):
            radii = torch.tensor(found, dtype=torch.float32, device=self.poses.device)
        _checked_lenses[self.sizes] = (intrinsics, state, radii)
        return radii
