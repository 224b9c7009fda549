"""A random number for each ray, which a kernel may draw itself to save the host a launch."""

import torch
from torch import Tensor

from .._torch_internals import is_capturing, is_eager

_WORD = 2**32 - 1
_MOST_IN_KERNEL = 2**14  # Up to here, torch gives each number a thread of its own on every card.

Uniforms = tuple[Tensor | None, int, int]  # the numbers, or else a generator's seed and position


def philox(seed: int, position: int, n: int, device: torch.device) -> Tensor:
    """The reference of kernels/rays/philox.h."""
    c = torch.arange(n, device=device)
    a, b, d = (torch.full_like(c, x & _WORD) for x in (position >> 2, position >> 34, 0))
    for i in range(10):
        low, high = seed + i * 0x9E3779B9 & _WORD, (seed >> 32) + i * 0xBB67AE85 & _WORD
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = second >> 32 & _WORD ^ b ^ low, second & _WORD
        c, d = first >> 32 & _WORD ^ d ^ high, first & _WORD
    return (a.float() * 2**-32 + 2**-33) % 1


def uniforms(n: int, like: Tensor) -> Uniforms:
    """What `torch.rand(n)` would give on the device of `like`, whose generator moves on as far."""
    device = like.device
    if not (
        like.is_cuda
        and 0 < n <= _MOST_IN_KERNEL
        and not torch.compiler.is_compiling()
        and is_eager(like)
        and not is_capturing(device)
    ):
        return torch.rand(n, dtype=torch.float32, device=device), 0, -1
    generator = torch.cuda.default_generators[device.index]
    seed, position = generator.initial_seed(), generator.get_offset()
    generator.set_offset(position + 4)
    return None, seed - (seed >> 63 << 64), position
