"""The step of the optimizer, in place, as `tdnn::AdamStep` says."""

import torch

from .._backends.operation import Operation
from ._groups import ADAM_OPTIONS
from ._reference import BLOCK, reference_adam_step


def _example(generator: torch.Generator) -> tuple:
    """Its blocks are touched in half, mostly, wholly or not at all, with each kind of count."""
    params, gradients, *moments = torch.rand(4, 13 * BLOCK + 45, generator=generator)
    steps = torch.randint(9, params.shape, generator=generator, dtype=torch.int32)
    shared = torch.tensor([0, 3, -2, 0, 3, -2, -2, 0, 3, -2, 0, 3, -2, 3], dtype=torch.int32)
    gradients[: 3 * BLOCK : 2] = gradients[8 * BLOCK : 10 * BLOCK] = 0
    gradients[10 * BLOCK :: 9] = gradients[12 * BLOCK + 32 : 12 * BLOCK + 48] = 0
    steps[6 * BLOCK : 8 * BLOCK] = 5
    settings = (1.0, 0.9, 0.99, 1e-8, 0.1, *list(ADAM_OPTIONS.values())[:-1])
    return params, gradients, *moments, steps, shared, 100, *settings, None, torch.tensor(0.5), None


adam_step = Operation("Adam", reference_adam_step, _example)
