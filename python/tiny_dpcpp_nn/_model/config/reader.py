"""Reads values out of a loose config, with errors that name the key, the value and the rule."""

from __future__ import annotations

import difflib
import numbers
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_FLOAT32_MAX = 3.4028234e38
_MAX_COPY_DEPTH = 64


def canonical(name: str) -> str:
    """The spelling under which "Leaky ReLU", "leaky_relu" and "LeakyReLU" are one name."""
    return re.sub(r"[\s_-]", "", name).lower()


def closest(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    spellings = {canonical(candidate): candidate for candidate in candidates}
    name = canonical(name)[:100]
    matches = difflib.get_close_matches(name, spellings, 1, cutoff)
    matches += [spelling for spelling in spellings if sorted(spelling) == sorted(name)]
    matches += [spelling for spelling in spellings if spelling.replace("ies", "y") == name]
    return spellings[matches[0]] if matches else None


def _scalar(value: Any) -> Any:
    """Unwraps numpy scalars and tensors of no dimensions."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _unwrapped(value: Any) -> Any:
    """An array or a tensor as Python's lists and scalars."""
    return value.tolist() if hasattr(value, "ndim") and hasattr(value, "tolist") else value


def plain_copy(value: Any, depth: int = 0) -> Any:
    """A copy made of dicts, lists and Python scalars, as far as the values allow."""
    if depth > _MAX_COPY_DEPTH:
        raise ValueError(f"a config may be {_MAX_COPY_DEPTH} containers deep, but this is deeper")
    if isinstance(value, Mapping):
        return {key: plain_copy(item, depth + 1) for key, item in value.items()}
    if is_list(value):
        items = [plain_copy(item, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return _unwrapped(value)


def _real(name: str, value: Any, rule: str) -> Any:
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {rule}, but is {value!r}")
    return value


def as_count(name: str, value: Any, low: int, high: int) -> int:
    rule = f"an integer from {low} to {high}"
    value = _real(name, value, rule)
    if not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be {rule}, but is {value!r}")
    return int(value)


def as_number(name: str, value: Any, positive: bool = False) -> float:
    rule = f"a {'positive ' if positive else ''}finite float32 number"
    value = _real(name, value, rule)
    if not (1 / _FLOAT32_MAX if positive else -_FLOAT32_MAX) <= value <= _FLOAT32_MAX:
        raise ValueError(f"{name} must be {rule}, but is {value!r}")
    return float(value)


def as_list(name: str, value: Any, rule: str, length: int | None = None) -> list[Any]:
    items = _unwrapped(value)
    if not is_list(items) or length not in (None, len(items)):
        raise ValueError(f"{name} must be {rule}, but is {value!r}")
    return list(items)


def as_flag(name: str, value: Any) -> bool:
    value = _scalar(value)
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not isinstance(value, numbers.Real) or value not in (0, 1):
        raise ValueError(f"{name} must be true or false, but is {value!r}")
    return bool(value)


def as_choice(name: str, value: Any, choices: Mapping[str, T]) -> T:
    text = str(value)
    for choice, meaning in choices.items():
        if canonical(choice) == canonical(text):
            return meaning
    guess = closest(text, choices)
    hint = f". Did you mean {guess!r}?" if guess else ""
    raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}{hint}")


class Noted(dict[str, Any]):
    """A mapping of a config, in which a reader notes each default that it uses."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        super().__init__(items)
        self.defaults: dict[str, Any] = {}


class Reader:
    """One mapping of a config. `path` is how errors name it, and `asked` the keys looked for."""

    def __init__(self, path: str, config: Any) -> None:
        if not isinstance(config, Mapping):
            raise TypeError(f"{path} must be a mapping such as a dict, but is {config!r}")
        self.path = path
        self.config = config
        self.asked: set[str] = set()

    def __contains__(self, key: str) -> bool:
        self.asked.add(key)
        return key in self.config

    def name(self, key: str) -> str:
        return f"{self.path}[{key!r}]"

    def get(self, key: str, default: Any = None) -> Any:
        if key in self:
            return self.config[key]
        if isinstance(self.config, Noted) and default is not None:
            self.config.defaults[key] = default
        return default

    def count(self, key: str, default: int, low: int, high: int) -> int:
        return as_count(self.name(key), self.get(key, default), low, high)

    def number(self, key: str, default: float, positive: bool = False) -> float:
        return as_number(self.name(key), self.get(key, default), positive)

    def flag(self, key: str, default: bool) -> bool:
        return as_flag(self.name(key), self.get(key, default))

    def choice(self, key: str, default: str, choices: Mapping[str, T]) -> T:
        return as_choice(self.name(key), self.get(key, default), choices)

    def warn_of_near_misses(self, known: Collection[str] = ()) -> None:
        """Clients add keys of their own, so only one that resembles a key we read is suspect."""
        for key in self.config:
            if not isinstance(key, str) or key in self.asked or key in known:
                continue
            if guess := closest(key, sorted(self.asked), cutoff=0.85):
                warnings.warn(f"{self.name(key)} is ignored. Did you mean {guess!r}?", stacklevel=2)
