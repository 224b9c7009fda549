"""Loss scaling for devices with no float64. Pickles name the class by this file's path."""

from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import OptState

from ._graphs import mark_unusual
from ._torch_internals import is_capturing

__all__ = ["GradScaler"]


class GradScaler(torch.amp.GradScaler):
    """`torch.amp.GradScaler` in float32 alone, so that it also runs on Arc A and Iris Xe.

    The arguments, methods and state dict are torch's. The scale lives where the first loss does,
    whatever `device` says, and only `enabled=False` switches scaling off.
    """

    def __init__(
        self,
        device: str | torch.device = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not isinstance(device, str | torch.device):
            raise TypeError(
                f"device must be a name such as 'xpu', but is {device!r}. "
                "Give the other arguments by keyword"
            )
        # Told of "cuda", torch would switch the scaler off where there is none.
        super().__init__("cpu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)

    def unscale_(self, optimizer: torch.optim.Optimizer) -> None:
        if not self._enabled:
            return
        scale, _ = self._check_scale_growth_tracker("unscale_")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is not OptState.READY:
            return super().unscale_(optimizer)  # which says what was called out of order
        found = self._unscale_grads_(optimizer, scale.reciprocal(), torch.zeros_like(scale), False)
        state.update(found_inf_per_device=found, stage=OptState.UNSCALED)

    def step(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
        # One pass over the gradients. torch would check them, and leave the unscaling for another.
        skips_itself = self._enabled and getattr(optimizer, "_step_supports_amp_scaling", False)
        if skips_itself and self._per_optimizer_states[id(optimizer)]["stage"] is OptState.READY:
            groups = optimizer.param_groups
            if all(x.dtype != torch.float16 for group in groups for x in group["params"]):
                self.unscale_(optimizer)
        return super().step(optimizer, *args, **kwargs)

    def _maybe_opt_step(
        self,
        optimizer: torch.optim.Optimizer,
        optimizer_state: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """For an optimizer that cannot skip its step on the device. A graph takes it back."""
        first, *others = optimizer_state["found_inf_per_device"].values()
        found_inf = sum((flag.to(first.device) for flag in others), first)
        if not is_capturing(found_inf.device):
            if found_inf:
                return mark_unusual()
            return optimizer.step(*args, **kwargs)
        groups = optimizer.param_groups
        tensors = [x for group in groups for x in group["params"] if x.grad is not None]
        tensors += [x for each in optimizer.state.values() for x in each.values()]
        saved = [(x.detach(), x.detach().clone()) for x in tensors if isinstance(x, Tensor)]
        result = optimizer.step(*args, **kwargs)
        is_skipped = found_inf > 0
        for new, old in saved:
            torch.where(is_skipped, old, new, out=new)
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        scale, n_good_steps = self._check_scale_growth_tracker("update")
        if new_scale is None:
            self._adapt(scale, n_good_steps, self._has_overflowed(scale.device))
        else:
            scale.copy_(torch.as_tensor(new_scale, dtype=scale.dtype).detach().reshape(()))
        self._per_optimizer_states.clear()

    def _has_overflowed(self, device: torch.device) -> Tensor:
        states: Any = self._per_optimizer_states.values()
        flags = [flag.to(device) for s in states for flag in s["found_inf_per_device"].values()]
        if not flags:
            raise AssertionError("update() needs a call of step() or unscale_() before it")
        return sum(flags[1:], flags[0]) > 0

    def _adapt(self, scale: Tensor, n_good_steps: Tensor, has_overflowed: Tensor) -> None:
        """Stays on the device, so that nothing waits for it."""
        is_due = n_good_steps.add_(1) == self._growth_interval
        grown = scale * self._growth_factor
        if_good = grown.where(is_due & (grown < torch.inf), scale)
        scale.copy_(torch.where(has_overflowed, scale * self._backoff_factor, if_good))
        n_good_steps.masked_fill_(is_due | has_overflowed, 0)
