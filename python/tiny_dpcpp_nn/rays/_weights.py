"""Each sample's transmittance, weight and visibility, from its alpha or its density.

`prefix_trans` has a value for each sample: the light that is left after an earlier part of its ray.
"""

from torch import Tensor

from ._arguments import broadcast
from ._capacity import without_spares
from ._compositing import weigh
from ._packing import Where, separate


def _weigh(
    t_starts: Tensor | None,
    t_ends: Tensor | None,
    samples: Tensor,
    where: Where,
    prefix_trans: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    weights, trans, alphas = weigh(t_starts, t_ends, samples, where)
    if prefix_trans is None:
        return weights, trans, alphas
    if isinstance(prefix_trans, Tensor):
        broadcast("prefix_trans", prefix_trans, samples.shape)
    return weights * prefix_trans, trans * prefix_trans, alphas


def _is_visible(
    trans: Tensor, alphas: Tensor, early_stop_eps: float, alpha_thre: float | Tensor
) -> Tensor:
    is_lit = trans >= early_stop_eps
    return (
        is_lit & (alphas >= alpha_thre)
        if isinstance(alpha_thre, Tensor) or alpha_thre > 0
        else is_lit
    )


def render_transmittance_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """`trans`: the product of `1 - alpha` over the earlier samples of each sample's ray."""
    where = separate(alphas, packed_info, ray_indices, n_rays)
    alphas = without_spares(alphas, ray_indices)
    return _weigh(None, None, alphas, where, prefix_trans)[1]


def render_transmittance_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`trans` and `alphas`, which are `1 - exp(-sigma (t_end - t_start))`."""
    where = separate(sigmas, packed_info, ray_indices, n_rays)
    return _weigh(t_starts, t_ends, sigmas, where, prefix_trans)[1:]


def render_weight_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`weights`, which are `trans * alphas`, and `trans`."""
    where = separate(alphas, packed_info, ray_indices, n_rays)
    alphas = without_spares(alphas, ray_indices)
    return _weigh(None, None, alphas, where, prefix_trans)[:2]


def render_weight_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`weights`, `trans` and `alphas`."""
    where = separate(sigmas, packed_info, ray_indices, n_rays)
    return _weigh(t_starts, t_ends, sigmas, where, prefix_trans)


def render_visibility_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float | Tensor = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """Whether each sample has `trans >= early_stop_eps` and `alpha >= alpha_thre`."""
    where = separate(alphas, packed_info, ray_indices, n_rays)
    alphas = without_spares(alphas, ray_indices)
    _, trans, alphas = _weigh(None, None, alphas.detach(), where, prefix_trans)
    return _is_visible(trans, alphas, early_stop_eps, alpha_thre)


def render_visibility_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float | Tensor = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """Whether each sample has `trans >= early_stop_eps` and `alpha >= alpha_thre`."""
    where = separate(sigmas, packed_info, ray_indices, n_rays)
    _, trans, alphas = _weigh(t_starts, t_ends, sigmas.detach(), where, prefix_trans)
    return _is_visible(trans, alphas, early_stop_eps, alpha_thre)
