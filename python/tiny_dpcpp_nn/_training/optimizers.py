"""Builds the optimizer, the schedule and the average that a config describes.

Pickles name `Decay`, `_rate_factor` and `SGD` by this file's path.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from .._model.config.reader import Noted, Reader, is_list
from ..optim import Adam
from ..optim._groups import ADAM_OPTIONS, refuse_unused, unused_keys
from .averages import Average, ExponentialMean, WindowAverage
from .blocks import Piece
from .layerwise import Novograd, Shampoo
from .wrappers import Batched, Composite, Lookahead, Range

MAX_NESTING = 16
MAX_SAMPLES = 2**16
MAX_STEP = 2**63 - 1
_COUNT = "n_params_to_optimize"


@dataclasses.dataclass(frozen=True)
class Decay:
    base: float
    start: int
    interval: int
    end: int
    period: int = 1

    def factor(self, steps_done: int) -> float:
        steps_done = min(steps_done // self.period, self.end)
        return self.base ** max(0, (steps_done - self.start) // self.interval + 1)


def _rate_factor(decays: list[Decay], steps_done: int) -> float:
    return math.prod(decay.factor(steps_done) for decay in decays)


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What the optimizers round one have decided for it."""

    pieces: list[Piece]
    decays: tuple[Decay, ...] = ()
    period: int = 1  # the trainer's steps to one of this optimizer's
    depth: int = 1
    is_partial: bool = False  # whether it is inside a Composite

    @property
    def params(self) -> list[torch.Tensor]:
        return [piece.values for piece in self.pieces]


def _number(reader: Reader, key: str, default: float, below: float = math.inf) -> float:
    value = reader.number(key, default)
    if not 0 <= value < below:
        rule = "0 or more" if below == math.inf else f"from 0 to below {below}"
        raise ValueError(f"{reader.name(key)} must be {rule}, but is {value!r}")
    return value


class Recipe:
    """`optimizer`, and what the trainer steps after it, for the parameters of `model`."""

    def __init__(self, config: Any, model: torch.nn.Module) -> None:
        self._model = model
        self._decays: list[list[Decay]] = []  # of each parameter group
        self.average: Average | None = None
        self.average_period = 1
        scope = _Scope([Piece.of(params) for params in model.parameters()])
        self.optimizer = self._build(Reader("optimizer", config), scope)
        # A partial can be pickled, and leaves nothing in the schedule's state dict.
        factors: Any = [functools.partial(_rate_factor, decays) for decays in self._decays]
        self.schedule = LambdaLR(self.optimizer, factors) if any(self._decays) else None

    def _build(self, reader: Reader, scope: _Scope) -> Optimizer:
        if scope.depth > MAX_NESTING:
            raise ValueError(f"optimizers may be nested {MAX_NESTING} deep, but these are deeper")
        otype = reader.choice("otype", "Adam", _OTYPES)
        if otype in _LEAVES:
            self._decays.append(list(scope.decays))
            optimizer = _LEAVES[otype](reader, scope)
        else:
            optimizer = _WRAPPERS[otype](
                self, reader, dataclasses.replace(scope, depth=scope.depth + 1)
            )
        if _COUNT not in reader.asked:  # by a Composite round it
            n_params = sum(params.numel() for params in scope.params)
            if reader.count(_COUNT, n_params, 0, MAX_STEP) < n_params:
                raise ValueError(f"{reader.name(_COUNT)} is for the optimizers of a Composite")
        refuse_unused(f"{reader.path}, of otype {otype},", reader.config, reader.asked)
        reader.warn_of_near_misses()
        return optimizer

    def _nested(self, reader: Reader, scope: _Scope, **changes: Any) -> Optimizer:
        nested = Reader(reader.name("nested"), reader.get("nested", {}))
        return self._build(nested, dataclasses.replace(scope, **changes))

    def _decay(self, reader: Reader, scope: _Scope) -> Optimizer:
        decay = Decay(
            base=_number(reader, "decay_base", 0.1),
            start=reader.count("decay_start", 10_000, 0, MAX_STEP),
            interval=reader.count("decay_interval", 10_000, 1, MAX_STEP),
            end=reader.count("decay_end", 10**7, 0, MAX_STEP),
            period=scope.period,
        )
        return self._nested(reader, scope, decays=(*scope.decays, decay))

    def _averaged(self, reader: Reader, scope: _Scope, average: Average) -> Optimizer:
        if self.average is not None:
            raise ValueError(f"{reader.path} is a second EMA or Average, but there may be only one")
        if scope.is_partial:
            raise ValueError(f"{reader.path} averages the whole model: put it round the Composite")
        self.average, self.average_period = average, scope.period
        return self._nested(reader, scope)

    def _ema(self, reader: Reader, scope: _Scope) -> Optimizer:
        mean = ExponentialMean(_number(reader, "decay", 0.99, 1))
        return self._averaged(reader, scope, Average(self._model, multi_avg_fn=mean))

    def _window(self, reader: Reader, scope: _Scope) -> Optimizer:
        n_samples = reader.count("n_samples", 128, 1, MAX_SAMPLES)
        return self._averaged(reader, scope, WindowAverage(self._model, n_samples))

    def _batched(self, reader: Reader, scope: _Scope) -> Optimizer:
        period = reader.count("batch_size_multiplier", 16, 1, MAX_STEP)
        nested = self._nested(reader, scope, period=scope.period * period)
        return Batched(scope.params, nested, period)

    def _lookahead(self, reader: Reader, scope: _Scope) -> Optimizer:
        period, alpha = reader.count("n_steps", 16, 1, MAX_STEP), _fraction(reader, "alpha", 0.5)
        return Lookahead(scope.params, self._nested(reader, scope), period, alpha)

    def _composite(self, reader: Reader, scope: _Scope) -> Optimizer:
        name, configs = reader.name("nested"), reader.get("nested")
        if not is_list(configs) or not configs:
            raise ValueError(f"{name} must be a list of one or more optimizers, but is {configs!r}")
        children = [Reader(f"{name}[{i}]", config) for i, config in enumerate(configs)]
        counts = _counts(name, children, sum(params.numel() for params in scope.params))
        nested, ranges, start = [], [], 0
        for child, count in zip(children, counts, strict=True):
            if found := _ranges(scope.pieces, start, start + count):
                ranges += [each for each, _ in found]
                inner = dataclasses.replace(scope, pieces=[p for _, p in found], is_partial=True)
                nested.append(self._build(child, inner))
            start += count
        return Composite(scope.params, nested, ranges)


def without_ignored_keys(config: Any, knew_options: bool) -> Any:
    """A stored run's config, less the keys that its release ignored and that count now."""
    if is_list(config):
        return [without_ignored_keys(each, knew_options) for each in config]
    otype = Reader("optimizer", config).choice("otype", "Adam", _OTYPES)
    # Building a bare one shows which keys such an optimizer reads.
    bare = Noted({"otype": otype, **({"nested": [{}]} if otype == "Composite" else {})})
    Recipe(bare, torch.nn.ParameterList([torch.zeros(1)]))
    ignored = unused_keys(config, {*bare, *bare.defaults})
    if otype == "Adam" and not knew_options:
        ignored += [key for key, usual in ADAM_OPTIONS.items() if config.get(key, usual) != usual]
    kept = {key: value for key, value in config.items() if key not in ignored}
    if "nested" in kept:
        kept["nested"] = without_ignored_keys(kept["nested"], knew_options)
    return kept


def _counts(name: str, children: list[Reader], n_params: int) -> list[int]:
    """How many parameters each child of a Composite takes. One that does not say takes the rest."""
    key = _COUNT
    counts = [child.count(key, 0, 0, n_params) for child in children]
    silent = [i for i, child in enumerate(children) if key not in child]
    if len(silent) > 1:
        raise ValueError(f"{name}: only one nested optimizer may omit {key}")
    n_left = n_params - sum(counts)
    if n_left < 0 or not (n_params if silent else any(counts)):
        raise ValueError(
            f"{name}: {key} adds up to {sum(counts)}, but there are {n_params} parameters"
        )
    if silent:
        counts[silent[0]] = n_left
    elif n_left:
        warnings.warn(f"{name}: {key} leaves the last {n_left} parameters untrained", stacklevel=2)
    return counts


def _ranges(pieces: list[Piece], start: int, end: int) -> list[tuple[Range, Piece]]:
    """What lies from `start` to `end` when the pieces are laid end to end."""
    found = []
    for piece in pieces:
        size = piece.values.numel()
        if (low := max(start, 0)) < (high := min(end, size)):
            if not piece.values.is_contiguous():
                raise ValueError("a Composite optimizer needs contiguous parameters")
            alias = piece.values.detach().view(-1)[low:high].detach()
            found.append(
                (Range(piece.values, low, alias), Piece(alias, piece.blocks_between(low, high)))
            )
        start, end = start - size, end - size
    return found


def _fraction(reader: Reader, key: str, default: float) -> float:
    value = reader.number(key, default)
    if not 0 <= value <= 1:
        raise ValueError(f"{reader.name(key)} must be from 0 to 1, but is {value!r}")
    return value


def _adam(reader: Reader, scope: _Scope) -> Optimizer:
    adam = Adam(
        scope.params,
        lr=_number(reader, "learning_rate", 1e-3),
        betas=(_number(reader, "beta1", 0.9, 1), _number(reader, "beta2", 0.999, 1)),
        eps=_number(reader, "epsilon", 1e-8),
        l2_reg=_number(reader, "l2_reg", 1e-8),
        **{
            key: reader.flag(key, usual) if isinstance(usual, bool) else _number(reader, key, usual)
            for key, usual in ADAM_OPTIONS.items()
        },
    )
    for values, blocks in scope.pieces if scope.is_partial else []:
        adam.state[values]["n_dense"] = sum(block.size for block in blocks if not block.is_table)
    return adam


class SGD(torch.optim.SGD):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        refuse_unused("SGD", param_group, self.defaults)
        super().add_param_group(param_group)


def _sgd(reader: Reader, scope: _Scope) -> Optimizer:
    rate, l2_reg = _number(reader, "learning_rate", 1e-3), _number(reader, "l2_reg", 1e-8)
    return SGD(scope.params, lr=rate, weight_decay=l2_reg)


def _layerwise_settings(reader: Reader, beta2: float) -> dict[str, float]:
    return {
        "lr": _number(reader, "learning_rate", 1e-3),
        "beta1": _number(reader, "beta1", 0.9, 1),
        "beta2": _number(reader, "beta2", beta2, 1),
        "epsilon": _number(reader, "epsilon", 1e-8),
        "relative_decay": _number(reader, "relative_decay", 0),
        "absolute_decay": _number(reader, "absolute_decay", 0),
    }


def _novograd(reader: Reader, scope: _Scope) -> Optimizer:
    return Novograd(scope.pieces, **_layerwise_settings(reader, 0.999))


def _shampoo(reader: Reader, scope: _Scope) -> Optimizer:
    return Shampoo(
        scope.pieces,
        **_layerwise_settings(reader, 0.99),
        beta3=_number(reader, "beta3", 0.9, 1),
        beta_shampoo=_number(reader, "beta_shampoo", 0.9, 1),
        identity=_fraction(reader, "identity", 0.01),
        l2_reg=_number(reader, "l2_reg", 1e-5),
        cg_on_momentum=reader.flag("cg_on_momentum", True),
        frobenius_normalization=reader.flag("frobenius_normalization", True),
    )


_LEAVES = {"Adam": _adam, "SGD": _sgd, "Novograd": _novograd, "Shampoo": _shampoo}
_WRAPPERS: dict[str, Callable[[Recipe, Reader, _Scope], Optimizer]] = {
    "ExponentialDecay": Recipe._decay,
    "EMA": Recipe._ema,
    "Average": Recipe._window,
    "Batched": Recipe._batched,
    "Lookahead": Recipe._lookahead,
    "Composite": Recipe._composite,
}
_OTYPES = {name: name for name in ("Adam", "SGD", *_WRAPPERS, *_LEAVES)}
