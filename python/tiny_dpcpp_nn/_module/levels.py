"""The number of a module's grid levels that are active, and its place in a state dict."""

from __future__ import annotations

from typing import Any

import torch

from .._model.config.reader import as_count
from .._model.spec import ModelSpec

_KEY, _BEFORE = "active_levels", "_levels_before_call"


class _ForOneCall:
    """torch.func.functional_call sets a state dict's keys as attributes, and then deletes them."""

    def __get__(self, module: WithLevels | None, _: type) -> Any:
        if module is None:
            return self
        if _KEY not in vars(module):
            raise AttributeError(_KEY)
        return vars(module)[_KEY]

    def __set__(self, module: WithLevels, count: object) -> None:
        if isinstance(count, torch.Tensor):  # Anything else is a subclass's own attribute.
            before, module.n_active_levels = module._n_active_levels, int(count)
            vars(module)[_BEFORE] = before
        vars(module)[_KEY] = count

    def __delete__(self, module: WithLevels) -> None:
        del vars(module)[_KEY]
        module.n_active_levels = vars(module).pop(_BEFORE, module._n_active_levels)


class WithLevels(torch.nn.Module):
    _version = 2  # of the state dict. Version 1 does not say how many levels were active.
    _n_active_levels: int | None = None  # also for pickles that lack it
    _spec: ModelSpec
    active_levels = _ForOneCall()

    def _levels_changed(self) -> None:
        raise NotImplementedError

    @property
    def n_active_levels(self) -> int:
        """A grid's finer levels give 0 and get no gradient. None sets it back to all of them."""
        return self._spec.n_levels if self._n_active_levels is None else self._n_active_levels

    @n_active_levels.setter
    def n_active_levels(self, value: int | None) -> None:
        if value is not None:
            if not self._spec.grids:
                raise ValueError("n_active_levels needs a grid, but this module has none")
            value = as_count("n_active_levels", value, 0, self._spec.n_levels)
        if value != self._n_active_levels:
            self._n_active_levels = value
            self._levels_changed()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        super()._save_to_state_dict(destination, prefix, *args)  # type: ignore[no-untyped-call]
        if self.n_active_levels < self._spec.n_levels:
            destination[prefix + _KEY] = torch.tensor(self.n_active_levels, device="cpu")

    def _load_from_state_dict(  # type: ignore[override]
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        if prefix + _KEY in state:
            try:
                self.n_active_levels = torch.as_tensor(state.pop(prefix + _KEY)).tolist()  # type: ignore[assignment]
            except (TypeError, ValueError) as error:
                error_messages = args[-1]
                error_messages.append(f"{prefix + _KEY} does not suit this module: {error}.")
                return
        elif metadata.get("version") != 1 and any(k.startswith(prefix + "param") for k in state):
            self.n_active_levels = None  # The key is `params`, or longer if they are parametrized.
        super()._load_from_state_dict(state, prefix, metadata, *args)
