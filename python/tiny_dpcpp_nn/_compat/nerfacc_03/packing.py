"""Samples as columns, packed by ray or in rows."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import rays
from ...rays._compaction import indices_of


def flat(name: str, column: Tensor) -> Tensor:
    """A column of nerfacc 0.3, as `rays` takes it."""
    if column.dim() != 2 or column.shape[1] != 1:
        raise ValueError(
            f"{name} must have shape [n_samples, 1] in nerfacc 0.3, but has {list(column.shape)}. "
            "A program for nerfacc 0.5 needs `tiny-dpcpp-nn run --nerfacc 0.5`"
        )
    return column.squeeze(1)


def from_counts(counts: Tensor) -> Tensor:
    """The `packed_info` of rays with so many samples each."""
    return torch.stack([counts.cumsum(0) - counts, counts], 1).int()


def pack_info(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    """Each ray's first sample and count, `[n_rays, 2]`."""
    return rays.pack_info(ray_indices.long(), n_rays).int()


def unpack_info(packed_info: Tensor, n_samples: int) -> Tensor:
    """Each sample's ray."""
    ray_indices = torch.repeat_interleave(packed_info[:, 1].long())
    if len(ray_indices) != n_samples:
        raise ValueError(f"n_samples is {n_samples}, but packed_info counts {len(ray_indices)}")
    return ray_indices


def pack_data(data: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The samples of `[n_rays, samples, channels]` where `mask` is set, and their `packed_info`."""
    if data.dim() != 3 or mask.shape != data.shape[:2] or mask.dtype != torch.bool:
        raise ValueError(
            "data must be [n_rays, samples, channels] and mask bool [n_rays, samples], but they "
            f"are {list(data.shape)} and {mask.dtype} {list(mask.shape)}"
        )
    return data.flatten(0, 1)[indices_of(mask.flatten())], from_counts(mask.sum(1))


def unpack_data(packed_info: Tensor, data: Tensor, n_samples: int | None = None) -> Tensor:
    """`[n_rays, n_samples, channels]`, padded with zeros. By default the longest ray just fits."""
    if data.dim() != 2:
        raise ValueError(f"data must be [n_samples, channels], but is {list(data.shape)}")
    starts, counts = packed_info.long().split(1, 1)
    if n_samples is None:
        n_samples = int(counts.max()) if len(counts) else 0
    places = torch.arange(n_samples, device=data.device)
    rows = (starts + places + 1).where(places < counts, 0)  # row 0 is the padding
    return pad(data, (0, 0, 1, 0)).index_select(0, rows.flatten()).unflatten(0, rows.shape)
