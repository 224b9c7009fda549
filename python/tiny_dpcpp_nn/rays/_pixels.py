"""Batches of random pixels from many pictures."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from .._backends import select
from .._backends.operation import Operation
from ._arguments import uncompiled, widened
from ._cameras import Cameras

_PART_BYTES = 2**30  # of colours. Intel's GPUs refuse one allocation of 4 GiB.
_WORD = 2**32 - 1


class PixelBatch(NamedTuple):
    rays: Tensor  # [n, 6]
    offsets: Tensor  # [n], uniform in [0, 1), to shift each ray's samples by
    backgrounds: Tensor  # [n, 3]
    colours: Tensor  # [n, 3]: the pixels, in front of those backgrounds
    camera_indices: Tensor | None = None  # [n]
    pixel_indices: Tensor | None = None  # [n], counted row by row in their camera's picture
    depths: Tensor | None = None  # [n] distances along the rays, or 0, if the pool has any


class _Part(NamedTuple):
    """Some of the pixels that may be drawn, as kernels/scene/pixels.h describes them."""

    run_starts: Tensor
    run_pixels: Tensor
    bytes: Tensor | None
    floats: Tensor | None
    depths: Tensor | None
    n_before: int


def _last_start(starts: Tensor, values: Tensor) -> Tensor:
    return (torch.searchsorted(starts, values.contiguous(), right=True) - 1).clamp(min=0)


def _scramble(x: Tensor) -> Tensor:
    for _ in range(2):
        x = (x ^ x >> 16) * 0x45D9F3B & _WORD
    return x ^ x >> 16


def _reference(*arguments: Any) -> None:
    part = _Part(*arguments[:6])
    n_in_pool, first_pixels, background, seed, device_seed, *batch = arguments[6:]
    rows, draws = (torch.arange(size, device=first_pixels.device) for size in (len(batch[0]), 6))
    seed = rows.new_tensor(seed) if device_seed is None else device_seed.long()
    keys = _scramble(rows ^ _scramble(seed & _WORD)) ^ (seed >> 32 & _WORD >> 1)
    bits = _scramble(keys[:, None] + draws * 0x3779B9B1 & _WORD)
    uniform = (bits >> 8) / 2**24
    rgba = part.floats if part.bytes is None else part.bytes
    assert rgba is not None
    drawn = (bits[:, 0] >> 1 << 32 | bits[:, 1]) % n_in_pool - part.n_before
    stored = drawn.clamp(0, len(rgba) - 1)
    run = _last_start(part.run_starts, stored)
    pixels = part.run_pixels[run] + stored - part.run_starts[run]
    cameras = _last_start(first_pixels, pixels)
    behind = uniform[:, 3:] if background is None else widened(background).expand(len(rows), 3)
    colour, alpha = (rgba[stored].float() / (1 if part.bytes is None else 255)).split(3, 1)
    found = [uniform[:, 2], behind, colour * alpha + behind * (1 - alpha)]
    found += [cameras, pixels - first_pixels[cameras]]
    found += [] if part.depths is None else [part.depths[stored]]
    for array, values in zip(batch, found, strict=True):
        is_here = (stored == drawn).view(-1, *[1] * (array.dim() - 1))
        array.copy_(values.where(is_here, array))


def _new_batch(n: int, has_depths: bool, device: torch.device | str) -> list[Tensor]:
    """The arrays of a PixelBatch after its rays."""
    kinds = [((n,), torch.float32), *[((n, 3), torch.float32)] * 2, *[((n,), torch.int64)] * 2]
    kinds += kinds[:1] * has_depths
    return [torch.empty(size=shape, dtype=dtype, device=device) for shape, dtype in kinds]


def _example(generator: Generator) -> tuple:
    rgba = torch.randint(256, (100, 4), dtype=torch.uint8, generator=generator)
    runs = torch.tensor([0, 20, 30]), torch.tensor([3, 40, 70])
    part = _Part(*runs, rgba, None, torch.rand(100, generator=generator), 11)
    batch = [array.zero_() for array in _new_batch(300, True, "cpu")]
    return *part, 120, torch.arange(3) * 48, None, 2**40 + 7, None, *batch


_draw_pixels = Operation("DrawPixels", _reference, _example)


class _Piece(NamedTuple):
    """Adjacent pixels of one picture."""

    first: int  # among those of all cameras
    rgba: Tensor
    mask: Tensor | None  # on the host
    depths: Tensor | None

    def n_kept(self) -> int:
        return len(self.rgba) if self.mask is None else int(self.mask.count_nonzero())

    def edges(self) -> np.ndarray:
        """Where each run of pixels that may be drawn starts and ends."""
        if self.mask is None:
            return self.first + np.array([0, len(self.rgba)])
        return self.first + np.flatnonzero(np.diff(self.mask.numpy(), prepend=False, append=False))

    def kept(self, values: Tensor) -> Tensor:
        if self.mask is None:
            return values
        return values.cpu().index_select(0, torch.from_numpy(np.flatnonzero(self.mask.numpy())))


def _store(
    pieces: list[_Piece], n_before: int, dtype: torch.dtype, has_depths: bool, device: torch.device
) -> _Part:
    counts = [piece.n_kept() for piece in pieces]
    rgba = torch.empty(sum(counts), 4, dtype=dtype, device=device)
    depths = torch.zeros(len(rgba), dtype=torch.float32, device=device) if has_depths else None
    at = 0
    for piece, count in zip(pieces, counts, strict=True):
        rgba[at : at + count] = piece.kept(piece.rgba)
        if piece.rgba.dtype == torch.uint8 != dtype:
            rgba[at : at + count] /= 255
        if depths is not None and piece.depths is not None:
            depths[at : at + count] = piece.kept(piece.depths).float().nan_to_num(0, 0, 0)
        at += count
    starts, ends = np.concatenate([piece.edges() for piece in pieces]).reshape(-1, 2).T
    lengths = ends - starts
    runs = [torch.tensor(x, device=device) for x in (lengths.cumsum() - lengths, starts)]
    as_bytes, as_floats = (rgba, None) if dtype == torch.uint8 else (None, rgba)
    return _Part(runs[0], runs[1], as_bytes, as_floats, depths, n_before)


def _grouped(pieces: list[_Piece], limit: int) -> Iterator[tuple[list[_Piece], int]]:
    """Groups of at most `limit` pixels to store, and the number that are stored before each."""
    group: list[_Piece] = []
    n_before = n = 0
    for piece in pieces:
        if n + (count := piece.n_kept()) > limit:
            yield group, n_before
            group, n_before, n = [], n_before + n, 0
        group.append(piece)
        n += count
    yield group, n_before


def _room_on(device: torch.device) -> float:
    """The bytes that a pool may take, so that there is as much left to train in."""
    if device.type not in ("cuda", "xpu"):
        return float("inf")
    return float(torch.get_device_module(device).get_device_properties(device).total_memory / 2)


class PixelPool:
    """A copy of some pictures' pixels, to draw batches from on the cameras' device.

    A picture is [height, width, 4] RGBA, as bytes or floats. Where its mask is False, no pixel is
    drawn. Its depths are distances along the rays, or 0 where those are unknown.
    """

    def __init__(
        self,
        cameras: Cameras,
        images: Sequence[Tensor],
        masks: Sequence[Tensor | None] | None = None,
        depths: Sequence[Tensor | None] | None = None,
    ) -> None:
        masks = [None] * len(images) if masks is None else masks
        depths = [None] * len(images) if depths is None else depths
        for name, each in (("images", images), ("masks", masks), ("depths", depths)):
            if len(each) != len(cameras):
                raise ValueError(f"there are {len(cameras)} cameras, but {len(each)} {name}")
        dtypes = {image.dtype for image in images} - {torch.uint8} or {torch.uint8}
        dtype = dtypes.pop() if dtypes in ({torch.uint8}, {torch.float16}) else torch.float32
        limit = _PART_BYTES // (4 * dtype.itemsize)
        pieces, firsts = [], [0]
        for i, (width, height) in enumerate(cameras.sizes.tolist()):
            image, mask, depth = _flat_picture(i, height, width, images[i], masks[i], depths[i])
            for at in range(0, len(image), limit):
                rest = [None if x is None else x[at : at + limit] for x in (mask, depth)]
                pieces.append(_Piece(firsts[-1] + at, image[at : at + limit], *rest))
            firsts.append(firsts[-1] + len(image))
        self.cameras, self._n_pixels = cameras, sum(piece.n_kept() for piece in pieces)
        if not self._n_pixels:
            raise ValueError("the masks leave no pixel to draw")

        has_depths, device = any(depth is not None for depth in depths), cameras.poses.device

        def store(device: torch.device) -> None:
            groups = _grouped(pieces, limit)
            self._parts = [_store(*group, dtype, has_depths, device) for group in groups]
            self._first_pixels = torch.tensor(firsts[:-1], device=device)

        n_bytes = self._n_pixels * (4 * dtype.itemsize + 4 * has_depths)
        if n_bytes <= _room_on(device):
            with contextlib.suppress(torch.OutOfMemoryError):
                store(device)
                return
        warnings.warn(
            f"{n_bytes / 2**30:.1f} GiB of pictures leave too little room on {device}, so they "
            "stay on the host, where drawing a batch takes longer",
            RuntimeWarning,
            stacklevel=2,
        )
        store(torch.device("cpu"))

    @property
    def is_on_host(self) -> bool:
        """Whether the pictures did not fit the cameras' device. `draw` then cannot be captured."""
        return self._first_pixels.device != self.cameras.poses.device

    @uncompiled
    def draw(
        self,
        n: int,
        seed: int | Tensor,
        background: Tensor | None = None,
        poses: Tensor | None = None,
    ) -> PixelBatch:
        """n pixels that depend on `seed` alone. With no `background`, each gets a random one.

        `poses` take the place of the cameras' own. The rays have gradients to either.
        """
        if n < 0:
            raise ValueError(f"n must not be negative, but is {n}")
        home, device = self._first_pixels.device, self.cameras.poses.device
        seeds = (0, seed.to(home)) if isinstance(seed, Tensor) else (seed % 2**63, None)
        background = None if background is None else background.to(home, torch.float32)
        batch = _new_batch(n, self._parts[0].depths is not None, home)
        # A back end that is asked for by name is the device's, and may not run on the host.
        on_host = self.is_on_host and select("auto", home)
        for part in self._parts:
            arguments = (*part, self._n_pixels, self._first_pixels, background, *seeds, *batch)
            _draw_pixels.launch(on_host, arguments) if on_host else _draw_pixels(*arguments)
        if self.is_on_host:
            batch = [array.to(device, non_blocking=True) for array in batch]
        cameras = self.cameras if poses is None else dataclasses.replace(self.cameras, poses=poses)
        return PixelBatch(cameras.rays(batch[3], batch[4]), *batch)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rgba" in state:
            state = vars(_rebuilt_pool(**state))
        vars(self).update(state)


def _flat_picture(
    i: int, height: int, width: int, image: Tensor, mask: Tensor | None, depths: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Checks camera i's arrays against its size."""
    is_float = image.is_floating_point()
    _check(f"images[{i}]", image, image.dtype if is_float else torch.uint8, (height, width, 4))
    if is_float and not image.isfinite().all():
        raise ValueError(f"images[{i}] must be finite")
    if mask is not None:
        _check(f"masks[{i}]", mask, torch.bool, (height, width))
        mask = mask.cpu().flatten()
    if depths is not None:
        dtype = depths.dtype if depths.is_floating_point() else torch.float32
        _check(f"depths[{i}]", depths, dtype, (height, width))
        depths = depths.detach().flatten()
    return image.detach().flatten(0, 1), mask, depths


def _check(name: str, values: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if (values.dtype, values.shape) != (dtype, shape):
        raise ValueError(
            f"{name} must be {dtype} of shape {list(shape)}, as its camera's size says, "
            f"but is {values.dtype} of shape {list(values.shape)}"
        )


def _rebuilt_pool(
    _cameras: Tensor, _first_pixels: Tensor, _rgba: Tensor, _runs: tuple[Tensor, Tensor, int]
) -> PixelPool:
    """From a pickle that has all pixels in one array, and the cameras in one table."""
    poses, focals, centres, distortions, lenses, _, widths = _cameras.split(
        [12, 2, 2, 6, 1, 1, 1], 1
    )
    counts = _first_pixels.diff(append=_first_pixels.new_tensor([len(_rgba)]))
    sizes = torch.stack([widths[:, 0].long(), counts // widths[:, 0].long()], 1)
    cameras = Cameras(
        poses.unflatten(1, (3, 4)), sizes, focals, centres, distortions, lenses[:, 0].long()
    )
    run_starts, run_pixels, n_usable = _runs
    is_usable = torch.zeros(len(_rgba), dtype=torch.bool, device="cpu")
    for first, length in zip(
        run_pixels.tolist(), np.diff([*run_starts.tolist(), n_usable]), strict=True
    ):
        is_usable[first : first + length] = True
    images, masks = (
        [
            x.unflatten(0, (h, w))
            for x, (w, h) in zip(whole.split(counts.tolist()), sizes.tolist(), strict=True)
        ]
        for whole in (_rgba, is_usable)
    )
    return PixelPool(cameras, images, masks)
