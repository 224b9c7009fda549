"""Parameter groups that leave no setting unused, and whose rate reaches a graph."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._model.config.reader import canonical
from .._torch_internals import is_capturing

# The further keys of tiny-cuda-nn's Adam, with their defaults, in the order of the kernel's.
ADAM_OPTIONS: dict[str, Any] = {
    "optimize_matrix_params": True,
    "optimize_non_matrix_params": True,
    "skip_zero_grad_non_matrix_params": True,
    "non_matrix_l2_reg": 0.0,
    "non_matrix_learning_rate_factor": 1.0,
    "gradient_clipping_magnitude": 0.0,
    "relative_decay": 0.0,
    "absolute_decay": 0.0,
    "clipping_magnitude": 0.0,
    "adabound": False,
}

# Each key that changes the step of one of torch's or tiny-cuda-nn's optimizers, and the value, if
# any, at which it does not.
_STEP_KEYS: dict[str, Any] = {
    **ADAM_OPTIONS,
    **dict.fromkeys(("l2_reg", "weight_decay", "momentum", "dampening", "nesterov"), 0),
    **dict.fromkeys(("maximize", "amsgrad", "lr_decay", "momentum_decay", "centered"), 0),
    **dict.fromkeys(("lr", "learning_rate", "betas", "beta1", "beta2", "eps", "epsilon", "rho")),
    **dict.fromkeys(("decay", "decay_base", "decay_start", "decay_interval", "decay_end")),
    **dict.fromkeys(("nested", "alpha", "n_samples", "n_steps", "batch_size_multiplier")),
}
_NEUTRAL = {canonical(key): value for key, value in _STEP_KEYS.items()}
# tiny-cuda-nn's samples give Shampoo's keys to Adam too, so only a wrapper refuses them.
_SHAMPOO_KEYS = ("beta3", "beta_shampoo", "identity", "cg_on_momentum", "frobenius_normalization")
_NEUTRAL_ON_WRAPPERS = _NEUTRAL | dict.fromkeys(map(canonical, _SHAMPOO_KEYS))
_SYNONYMS = (
    ("lr", "learning_rate"),
    ("eps", "epsilon"),
    ("l2_reg", "weight_decay"),
    ("betas", "beta1", "beta2", "momentum"),
)


def unused_keys(settings: Mapping[Any, Any], used: Collection[str]) -> list[str]:
    """Those that would change a step. Programs add keys of their own too, such as `name`."""
    neutrals = _NEUTRAL_ON_WRAPPERS if "nested" in used else _NEUTRAL

    def matters(key: str) -> bool:
        neutral = neutrals.get(canonical(key), ...)
        return neutral is None or (neutral is not ... and settings[key] != neutral)

    return [key for key in settings if isinstance(key, str) and key not in used and matters(key)]


def refuse_unused(owner: str, settings: Mapping[Any, Any], used: Collection[str]) -> None:
    for key in unused_keys(settings, used):
        similar = [name for names in _SYNONYMS if key in names for name in names]
        guesses = [name for name in used if name in similar or canonical(name) == canonical(key)]
        hint = f"Did you mean {min(guesses)!r}?" if guesses else "Remove it"
        hint = "Put it in 'nested'" if "nested" in used and not guesses else hint
        raise ValueError(f"{owner} has no setting {key!r}, and would ignore it. {hint}")


def drop_unused(owner: str, groups: Iterable[dict[str, Any]], used: Collection[str]) -> None:
    """Stored groups may hold keys that their release ignored."""
    for group in groups:
        for key in unused_keys(group, used):
            warnings.warn(f"{owner} drops the stored {key}, which it never used", stacklevel=4)
            del group[key]


class AdamGroup(dict[str, Any]):
    """A program's own graph tells nobody of a replay, so a new rate is sent on when it is set.

    `rates` holds one for each device. It is negative until the captured rate is out of date.
    """

    SETTINGS = frozenset(("lr", "betas", "eps", "l2_reg", *ADAM_OPTIONS))

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.rates: dict[torch.device, Tensor] = {}
        self.is_in_graph = False
        self._source: dict[str, Any] = {}
        self._last_source: dict[str, Any] = {}

    def set_source(self, source: dict[str, Any]) -> None:
        """torch's optimizers use the program's own dict, so the program may go on to change it."""
        source.update(self)
        self._source, self._last_source = source, dict(source)

    @property
    def mirrors(self) -> tuple[dict[str, Any], ...]:
        """The other dicts that hold its settings."""
        return self._source, self._last_source

    def follow_source(self) -> None:
        if self._source != self._last_source:
            last = self._last_source
            self.update({k: v for k, v in self._source.items() if v is not last.get(k)})

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.SETTINGS:
            refuse_unused("Adam", {key: value}, self.SETTINGS)
        elif self.is_in_graph and key == "lr":
            if any(map(is_capturing, self.rates)):
                raise RuntimeError("a graph cannot change lr. Step the scheduler outside it")
            for rate in self.rates.values():
                rate.fill_(value)
        elif self.is_in_graph and value != self[key]:
            warnings.warn(
                f"a graph of this Adam keeps its old {key}. Capture it again, or use "
                "tiny_dpcpp_nn.graphed",
                RuntimeWarning,
                stacklevel=2,
            )
        super().__setitem__(key, value)
        if self._source:
            self._source[key] = self._last_source[key] = value

    def update(self, *others: Any, **settings: Any) -> None:
        for key, value in dict(*others, **settings).items():
            self[key] = value

    def __reduce__(self) -> tuple[Any, ...]:
        self.follow_source()
        return dict, (), None, None, iter(self.items())
