"""Mip-NeRF 360's sampler, in which small networks propose where the samples go."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._arguments import require_shape
from ._estimator import AbstractEstimator
from ._packing import RayIntervals
from ._resampling import importance_sampling, searchsorted
from ._weights import render_transmittance_from_density


def _distances(sampling_type: str, edges: Tensor, near: float, far: float) -> tuple[Tensor, Tensor]:
    if sampling_type == "uniform":
        t = edges * far + (1 - edges) * near
    else:
        t = 1 / (edges / far + (1 - edges) / near)
    return t[..., :-1], t[..., 1:]


def _cdfs(trans: Tensor) -> Tensor:
    return 1 - pad(trans, (0, 1))


class PropNetEstimator(AbstractEstimator):
    """The optimizer and the scheduler are those of the proposal networks."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer | None = None,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    ) -> None:
        super().__init__()
        self.optimizer, self.scheduler = optimizer, scheduler
        # Each level's intervals and CDFs, then the final intervals, until the loss takes them.
        self.prop_cache: list[tuple[RayIntervals, Tensor | None]] = []

    @torch.no_grad()
    def sampling(
        self,
        prop_sigma_fns: Sequence[Callable[[Tensor, Tensor], Tensor]],
        prop_samples: Sequence[int],
        num_samples: int,
        n_rays: int,
        near_plane: float,
        far_plane: float,
        sampling_type: str = "lindisp",
        stratified: bool = False,
        requires_grad: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """`t_starts` and `t_ends`, `[n_rays, num_samples]`, drawn where the last function is dense.

        Each function takes `(t_starts, t_ends)`, drawn where the one before it is dense. The first
        are spaced evenly in t ("uniform") or in 1/t ("lindisp"). The loss needs `requires_grad`.
        """
        if len(prop_sigma_fns) != len(prop_samples):
            raise ValueError(
                f"there are {len(prop_sigma_fns)} prop_sigma_fns, but {len(prop_samples)} "
                "prop_samples"
            )
        if sampling_type not in ("uniform", "lindisp"):
            raise ValueError(
                f"sampling_type must be 'uniform' or 'lindisp', but is {sampling_type!r}"
            )
        if sampling_type == "lindisp" and not isinstance(near_plane, Tensor) and near_plane <= 0:
            raise ValueError(f"'lindisp' needs a near_plane above 0, but it is {near_plane}")
        cdfs = torch.arange(2, dtype=torch.float32, device=self.device).repeat(n_rays, 1)
        intervals, levels = RayIntervals(cdfs), []
        for function, n_samples in zip(prop_sigma_fns, prop_samples, strict=True):
            intervals, _ = importance_sampling(intervals, cdfs, n_samples, stratified)
            t_starts, t_ends = _distances(sampling_type, intervals.vals, near_plane, far_plane)
            with torch.set_grad_enabled(requires_grad):
                sigmas = function(t_starts, t_ends)
                require_shape("what a proposal function gives", sigmas, t_starts.shape)
                cdfs = _cdfs(render_transmittance_from_density(t_starts, t_ends, sigmas)[0])
            levels.append((intervals, cdfs))
        intervals, _ = importance_sampling(intervals, cdfs, num_samples, stratified)
        if requires_grad:
            self.prop_cache = [*levels, (intervals, None)]
        return _distances(sampling_type, intervals.vals, near_plane, far_plane)

    @torch.enable_grad()
    def compute_loss(self, trans: Tensor, loss_scaler: float = 1.0) -> Tensor:
        """How far the weights that `trans` implies exceed those that the last sampling proposed."""
        loss = torch.zeros((), device=self.device)
        if not self.prop_cache:
            return loss
        *levels, (final, _) = self.prop_cache
        require_shape("trans", trans, final.vals[..., 1:].shape)
        self.prop_cache = []
        weights = _cdfs(trans.detach()).diff()
        for intervals, cdfs in levels:
            assert cdfs is not None
            left, right = searchsorted(intervals, final)
            bounds = cdfs.gather(-1, right[..., 1:]) - cdfs.gather(-1, left[..., :-1])
            terms = (weights - bounds).clamp(min=0) ** 2 / (weights + 1e-7)
            loss = loss + terms.sum() / max(terms.numel(), 1)
        return loss * loss_scaler

    @torch.enable_grad()
    def update_every_n_steps(
        self, trans: Tensor, requires_grad: bool = False, loss_scaler: float = 1.0
    ) -> float:
        """Steps the optimizer on the loss if `requires_grad`, and the scheduler always."""
        loss = 0.0
        if requires_grad:
            if self.optimizer is None or len(self.prop_cache) < 2:
                raise RuntimeError(
                    "an update needs an optimizer, and a sampling with requires_grad=True and at "
                    "least one proposal function before it"
                )
            total = self.compute_loss(trans, loss_scaler)
            self.optimizer.zero_grad()
            total.backward()
            self.optimizer.step()
            loss = total.item()
        if self.scheduler is not None:
            self.scheduler.step()
        return loss


def get_proposal_requires_grad_fn(
    target: float = 5.0, num_steps: int = 1000
) -> Callable[[int], bool]:
    """A function of the step that says when to train the proposals: often at first, then rarely.

    It is true when it last was over `target * min(step / num_steps, 1)` calls ago.
    """
    n_calls = 0

    def requires_grad(step: int) -> bool:
        nonlocal n_calls
        is_due = n_calls > target * min(step / num_steps, 1)
        n_calls = 1 if is_due else n_calls + 1
        return is_due

    return requires_grad
