"""The step of the optimizer, in place, as `tdnn::AdamStep` says."""

import torch

from .._backends.operation import Operation
from .._reference.adam import reference_adam_step


def _example(generator: torch.Generator) -> tuple:
    params, gradients, *moments = torch.rand(4, 1205, generator=generator)
    gradients[::3] = 0
    steps = torch.arange(len(params), dtype=torch.int32)
    return params, gradients, *moments, steps, 100, 1.0, 0.9, 0.99, 1e-8, 0.1


adam_step = Operation("Adam", reference_adam_step, _example)
