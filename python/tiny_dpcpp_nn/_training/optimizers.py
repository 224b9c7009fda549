"""An optimizer config: Adam or SGD, inside any decays and at most one average."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel

from .._model.config.reader import Reader
from ..optim import Adam

MAX_NESTING = 16
MAX_STEP = 2**63 - 1

# Keys of tiny-cuda-nn's Adam that ours lacks, with the values at which they do nothing.
_UNSUPPORTED = {
    "adabound": False,
    "relative_decay": 0,
    "absolute_decay": 0,
    "non_matrix_learning_rate_factor": 1,
    "optimize_matrix_params": True,
    "optimize_non_matrix_params": True,
}


@dataclasses.dataclass(frozen=True)
class Decay:
    base: float
    start: int
    interval: int
    end: int

    def factor(self, steps_done: int) -> float:
        return self.base ** max(0, (min(steps_done, self.end) - self.start) // self.interval + 1)


@dataclasses.dataclass
class Recipe:
    make_optimizer: Callable[..., torch.optim.Optimizer] = Adam
    decays: list[Decay] = dataclasses.field(default_factory=list)
    average_decay: float | None = None

    def make_schedule(self, optimizer: torch.optim.Optimizer) -> LambdaLR | None:
        if not self.decays:
            return None
        # A partial can be pickled, and leaves nothing in the schedule's state dict.
        return LambdaLR(optimizer, functools.partial(_rate_factor, self.decays))

    def make_average(self, model: torch.nn.Module) -> AveragedModel | None:
        if self.average_decay is None:
            return None
        return AveragedModel(model, multi_avg_fn=_Average(self.average_decay))


def _rate_factor(decays: list[Decay], steps_done: int) -> float:
    return math.prod(decay.factor(steps_done) for decay in decays)


@dataclasses.dataclass
class _Average:
    decay: float
    # What rounding took from 16-bit averages, whose small steps would otherwise all be lost.
    remainders: dict[tuple, Tensor] = dataclasses.field(default_factory=dict)

    def __call__(
        self, averages: Sequence[Tensor], params: Sequence[Tensor], n_averaged: Tensor | int
    ) -> None:
        """With this weight the average is already corrected for its bias towards 0."""
        weight = torch.as_tensor((1 - self.decay) / (1 - self.decay ** (n_averaged + 1)))
        for i, (average, current) in enumerate(zip(averages, params, strict=True)):
            if average.itemsize > 2:
                average.lerp_(current, weight.to(average.dtype))
                continue
            key = (average.device, average.dtype, i)
            exact = average.float().add_(self.remainders.get(key, 0))
            exact.lerp_(current.float(), weight.float())
            self.remainders[key] = exact.sub_(average.copy_(exact))


def _average(decay: float, *arguments: Any) -> None:
    """Stored trainers name this function."""
    _Average(decay)(*arguments)


def follow(average: AveragedModel, model: torch.nn.Module) -> AveragedModel:
    """Moves the average if the model has changed its device or dtype."""
    ours, theirs = next(average.parameters()), next(model.parameters())
    if (ours.device, ours.dtype) != (theirs.device, theirs.dtype):
        average.module.to(theirs.device, theirs.dtype)
    return average


def _number(reader: Reader, key: str, default: float, below: float = math.inf) -> float:
    value = reader.number(key, default)
    if not 0 <= value < below:
        rule = "0 or more" if below == math.inf else f"from 0 to below {below}"
        raise ValueError(f"{reader.name(key)} must be {rule}, but is {value!r}")
    return value


def _read_adam(reader: Reader, recipe: Recipe) -> None:
    recipe.make_optimizer = functools.partial(
        Adam,
        lr=_number(reader, "learning_rate", 1e-3),
        betas=(_number(reader, "beta1", 0.9, 1), _number(reader, "beta2", 0.999, 1)),
        eps=_number(reader, "epsilon", 1e-8),
        l2_reg=_number(reader, "l2_reg", 1e-8),
    )
    for key, neutral in _UNSUPPORTED.items():
        if reader.get(key, neutral) != neutral:
            warnings.warn(f"{reader.name(key)} is not supported, and is ignored", stacklevel=2)


def _read_sgd(reader: Reader, recipe: Recipe) -> None:
    recipe.make_optimizer = functools.partial(
        torch.optim.SGD,
        lr=_number(reader, "learning_rate", 1e-3),
        weight_decay=_number(reader, "l2_reg", 1e-8),
    )


def _read_decay(reader: Reader, recipe: Recipe) -> None:
    decay = Decay(
        base=_number(reader, "decay_base", 0.1),
        start=reader.count("decay_start", 10_000, 0, MAX_STEP),
        interval=reader.count("decay_interval", 10_000, 1, MAX_STEP),
        end=reader.count("decay_end", 10**7, 0, MAX_STEP),
    )
    recipe.decays.append(decay)


def _read_average(reader: Reader, recipe: Recipe) -> None:
    if recipe.average_decay is not None:
        raise ValueError(f"{reader.path} is a second EMA, but there may be only one")
    recipe.average_decay = _number(reader, "decay", 0.99, 1)


_READERS = {
    "Adam": _read_adam,
    "SGD": _read_sgd,
    "ExponentialDecay": _read_decay,
    "EMA": _read_average,
}


def parse_optimizer(config: Any) -> Recipe:
    recipe, reader = Recipe(), Reader("optimizer", config)
    for _ in range(MAX_NESTING):
        read = reader.choice("otype", "Adam", _READERS)
        read(reader, recipe)
        if read in (_read_adam, _read_sgd):
            reader.warn_of_near_misses()
            return recipe
        nested = Reader(reader.name("nested"), reader.get("nested", {}))
        reader.warn_of_near_misses()
        reader = nested
    raise ValueError(f"optimizers may be nested {MAX_NESTING} deep, but these are deeper")
