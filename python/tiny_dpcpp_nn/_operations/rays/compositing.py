"""The operations along rays whose samples are placed."""

import torch
from torch import Generator, Tensor

from ..._backends.backward import Backward
from ..._backends.operation import Operation
from ..._reference.rays import compositing, packing, resampling

_COUNTS = (0, 1, 15, 16, 17, 0, 0, 31, 32, 33, 64, 100, 0)  # on either side of each sub-group size
_N_RAYS, _N_SAMPLES = len(_COUNTS), sum(_COUNTS)


def _where() -> tuple[int, Tensor, Tensor]:
    indices = torch.repeat_interleave(torch.tensor(_COUNTS))
    return _N_RAYS, packing.pack_info(indices, _N_RAYS), indices


def _values(generator: Generator, *n_channels: int) -> Tensor:
    return torch.rand(_N_SAMPLES, *n_channels, generator=generator)


def _intervals(generator: Generator) -> tuple[Tensor, Tensor]:
    starts = 0.02 * torch.arange(_N_SAMPLES)
    return starts, starts + 0.02 * _values(generator)


def _composite(generator: Generator) -> tuple:
    sigmas, rgbs = 12 * _values(generator), _values(generator, 3).half()
    background = torch.rand(_N_RAYS, 3, generator=generator)
    return sigmas, *_intervals(generator), rgbs, background, *_where(), True, True


def _resample(generator: Generator) -> tuple:
    edges, cdfs = (_values(generator).cumsum(0)[None] for _ in range(2))
    return edges, cdfs, _where()[1], torch.rand(_N_RAYS, generator=generator), 41


pack_info = Operation("PackInfo", packing.pack_info, lambda _: (_where()[2], _N_RAYS))
resample = Operation("Resample", resampling.resample, _resample)

composite = Operation("Composite", compositing.composite, _composite)
composite_backward = Backward(composite, 5, 6, kept=lambda _, results: (results[4],))

accumulate = Operation(
    "Accumulate", compositing.accumulate, lambda g: (_values(g), _values(g, 5), *_where())
)
accumulate_backward = Backward(accumulate, 2, 1)

scan = Operation("Scan", compositing.scan, lambda g: (_values(g) / 2 + 0.7, *_where(), True, True))
# Only a product's result is kept.
scan_backward = Backward(scan, 1, 1, lambda given, results: (results[0] if given[4] else None,))

distortion = Operation(
    "Distortion", compositing.distortion, lambda g: (_values(g), *_intervals(g), *_where())
)
distortion_backward = Backward(distortion, 3, 1)
