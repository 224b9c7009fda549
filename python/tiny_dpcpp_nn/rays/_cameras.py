"""Cameras of several lenses, the rays through their pixels, and batches of random pixels."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._backends.tensors import check_storage
from .._operations.cameras import camera_rays, draw_pixels
from .._reference.cameras import Lens
from .._torch_internals import is_eager
from ._packing import check_indices

_WIDEST_PERSPECTIVE = 1000.0  # the tangent of 89.94 degrees


@dataclasses.dataclass(frozen=True)
class Cameras:
    """A row for each camera. A camera looks along its -z, with x to the right and y up."""

    poses: Tensor  # [n, 3, 4], camera to world
    sizes: Tensor  # [n, 2] integers: width, height
    focals: Tensor  # [n, 2], in pixels
    centres: Tensor  # [n, 2], in pixels from the top left corner
    distortions: Tensor | None = None  # [n, 6]: OpenCV's k1, k2, k3, p1, p2, and a fisheye's k4
    lenses: Tensor | None = None  # [n] values of Lens; by default perspective

    def __post_init__(self) -> None:
        shapes = ((3, 4), (2,), (2,), (2,), (6,), ())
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
        """[n, 6] origins and unit directions, through the centres of pixels counted row by row.

        Where a lens shows nothing, because its distortion has no inverse, the direction is zero.
        """
        table, first_pixels = self._table
        if table.is_cpu:
            check_indices("pixels", pixels, self.sizes[camera].prod(-1), "their camera's pixels")
        return camera_rays(table, first_pixels, first_pixels[camera] + pixels)

    def view_rays(self, camera: int) -> Tensor:
        """[height, width, 6]: all the rays of one camera."""
        width, height = self.sizes[camera].tolist()
        pixels = torch.arange(width * height, device=self.poses.device)
        return self.rays(camera, pixels).view(height, width, 6)

    @functools.cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        """The rows that kernels/scene/lens.h reads, and the number of each camera's first pixel."""
        host, n = self.to("cpu"), len(self)
        distortions = torch.zeros(n, 6) if host.distortions is None else host.distortions
        lenses = torch.zeros(n) if host.lenses is None else host.lenses
        counts = host.sizes.long().prod(1)
        if not ((host.sizes > 0).all() and (counts < 2**32).all()):
            raise ValueError("sizes must be positive, with under 2^32 pixels a camera")
        for name, values in host.fields().items():
            if values is not None and not values.isfinite().all():
                raise ValueError(f"{name} must be finite")
        if not host.focals.all():
            raise ValueError("focals must not be 0")
        rows = zip(lenses.tolist(), distortions.tolist(), strict=True)
        reaches = torch.tensor([_reach(Lens(lens), *row) for lens, row in rows])
        columns = [host.poses, host.focals, host.centres, distortions, lenses, reaches]
        table = torch.column_stack([x.reshape(n, -1).float() for x in (*columns, host.sizes[:, 0])])
        return table.to(self.poses.device), (counts.cumsum(0) - counts).to(self.poses.device)


@functools.lru_cache(maxsize=16)
def _reach(lens: Lens, k1: float, k2: float, k3: float, _p1: float, _p2: float, k4: float) -> float:
    """The undistorted radius at which the distorted one stops growing."""
    squares = np.roots([9 * k4, 7 * k3, 5 * k2, 3 * k1, 1])
    folds = [math.sqrt(root.real) for root in squares if root.imag == 0 and root.real > 0]
    return min([math.pi if lens == Lens.FISHEYE else _WIDEST_PERSPECTIVE, *folds])


class PixelBatch(NamedTuple):
    rays: Tensor  # [n, 6]
    offsets: Tensor  # [n], uniform in [0, 1), to shift each ray's samples by
    backgrounds: Tensor  # [n, 3]
    colours: Tensor  # [n, 3]: the pixels, in front of those backgrounds


class PixelPool:
    """The pixels of some pictures, kept on the cameras' device, to draw batches from.

    A picture is [height, width, 4] RGBA bytes. Where its mask is False, no pixel is drawn.
    """

    def __init__(
        self,
        cameras: Cameras,
        images: Sequence[Tensor],
        masks: Sequence[Tensor | None] | None = None,
    ) -> None:
        self._cameras, first_pixels = cameras._table
        self._first_pixels = first_pixels
        device = first_pixels.device
        masks = [None] * len(images) if masks is None else masks
        if not len(cameras) == len(images) == len(masks):
            raise ValueError(
                f"there are {len(cameras)} cameras, {len(images)} images and {len(masks)} masks"
            )
        self._rgba = torch.empty(
            int(cameras.sizes.prod(1).sum()), 4, dtype=torch.uint8, device=device
        )
        edges = []
        for i, (first, (w, h)) in enumerate(
            zip(first_pixels.tolist(), cameras.sizes.tolist(), strict=True)
        ):
            _check(f"images[{i}]", images[i], torch.uint8, (h, w, 4))
            self._rgba[first : first + w * h] = images[i].flatten(0, 1)
            if (mask := masks[i]) is None:
                edges.append(torch.tensor([first, first + w * h], device=device))
            else:
                _check(f"masks[{i}]", mask, torch.bool, (h, w))
                edges.append(first + pad(mask.flatten().to(device), (1, 1)).diff().nonzero()[:, 0])
        # Pixels that may be drawn are kept as runs, which take far less room than a list.
        starts, ends = torch.cat(edges).view(-1, 2).T.contiguous()
        lengths = ends - starts
        self._runs = (lengths.cumsum(0) - lengths, starts, int(lengths.sum()))
        if not len(starts):
            raise ValueError("the masks leave no pixel to draw")

    def draw(self, n: int, seed: int, background: Tensor | None = None) -> PixelBatch:
        """n pixels that depend on `seed` alone. With no `background`, each gets a random one."""
        pool = (self._cameras, self._first_pixels, self._rgba, *self._runs)
        return PixelBatch(*draw_pixels(*pool, background, n, seed % 2**63))


def _check(name: str, values: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if (values.dtype, values.shape) != (dtype, shape):
        raise ValueError(
            f"{name} must be {dtype} of shape {list(shape)}, as its camera's size says, "
            f"but is {values.dtype} of shape {list(values.shape)}"
        )
