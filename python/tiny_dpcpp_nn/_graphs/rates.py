"""Feeds optimizers' learning rates to a graph through tensors, so that they may change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Optimizer

from .._torch_internals import version_of


def _own_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    """A wrapper has none: the optimizers inside it are seen by themselves."""
    return vars(optimizer).get("param_groups", [])  # type: ignore[no-any-return]


def not_capturable(optimizers: Sequence[Optimizer]) -> str | None:
    for optimizer in optimizers:
        if not all(group.get("capturable", True) for group in _own_groups(optimizer)):
            return (
                f"its {type(optimizer).__name__} optimizer is not capturable. Make it with "
                "capturable=True, or use tiny_dpcpp_nn.Adam"
            )
    return None


def _form_that_does_not_wait(optimizer: Optimizer, group: dict[str, Any]) -> dict[str, bool]:
    """torch's other forms of a step read the rate's tensor on the host."""
    if isinstance(optimizer, SGD):
        return {"fused": True, "foreach": False}
    return {"foreach": True} if "foreach" in group and not group.get("fused") else {}


class Rates:
    """Of the groups that can take a tensor for their rate, and have a number."""

    are_set_by_step = False  # known after the capture

    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self._places = [
            (optimizer, i)
            for optimizer in optimizers
            for i, group in enumerate(_own_groups(optimizer))
            if isinstance(group.get("lr"), int | float)
            and (isinstance(optimizer, SGD) or "capturable" in group or hasattr(group, "rates"))
        ]
        self._tensors: list[Tensor] = []
        self._values: list[Any] = []

    @property
    def groups(self) -> list[dict[str, Any]]:
        """Each with what the program has set in its own dict."""
        groups = [optimizer.param_groups[i] for optimizer, i in self._places]
        for group in groups:
            if hasattr(group, "follow_source"):
                group.follow_source()
        return groups

    @property
    def holders(self) -> list[dict[str, Any]]:
        """All the dicts in which these rates stand."""
        return [each for group in self.groups for each in (group, *getattr(group, "mirrors", ()))]

    @contextlib.contextmanager
    def as_tensors(self, device: torch.device) -> Iterator[None]:
        """For the capture."""
        groups = self.groups
        self._tensors = [torch.zeros((), dtype=torch.float32, device=device) for _ in groups]
        self._values = [0] * len(groups)
        saved = []
        for (optimizer, _), group, rate in zip(self._places, groups, self._tensors, strict=True):
            changes = _form_that_does_not_wait(optimizer, group)
            saved.append({key: group[key] for key in ("lr", *changes)})
            dict.update(group, changes, lr=rate)
        versions = list(map(version_of, self._tensors))
        try:
            yield
            self.are_set_by_step = any(
                group["lr"] is not rate or version_of(rate) != version
                for group, rate, version in zip(groups, self._tensors, versions, strict=True)
            )
        finally:
            for group, values in zip(groups, saved, strict=True):
                dict.update(group, values)

    def send(self) -> None:
        """Before each replay."""
        for i, group in enumerate(self.groups):
            rate = group["lr"]
            if isinstance(rate, Tensor) or rate != self._values[i]:
                self._tensors[i].fill_(rate)
                self._values[i] = None if isinstance(rate, Tensor) else rate
