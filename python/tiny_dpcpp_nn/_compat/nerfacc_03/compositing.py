"""Weights and sums along rays. The formulas are those of nerfacc 0.5."""

from collections.abc import Callable

from torch import Tensor

from ... import rays
from .packing import flat

Field = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def _where(
    packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None
) -> tuple[Tensor | None, Tensor | None, int | None]:
    if ray_indices is not None:
        return None, ray_indices.long(), n_rays
    if packed_info is None:  # `rays` would take all the samples for one ray
        raise ValueError("either packed_info or ray_indices must be given")
    return packed_info.long(), None, None


def _bounds(t_starts: Tensor, t_ends: Tensor) -> tuple[Tensor, Tensor]:
    return flat("t_starts", t_starts), flat("t_ends", t_ends)


def render_weight_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    *,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """Each sample's transmittance times its alpha."""
    samples = *_bounds(t_starts, t_ends), flat("sigmas", sigmas)
    where = _where(packed_info, ray_indices, n_rays)
    return rays.render_weight_from_density(*samples, *where)[0].unsqueeze(1)


def render_transmittance_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    *,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """The light that is left before each sample."""
    samples = *_bounds(t_starts, t_ends), flat("sigmas", sigmas)
    where = _where(packed_info, ray_indices, n_rays)
    return rays.render_transmittance_from_density(*samples, *where)[0].unsqueeze(1)


def render_weight_from_alpha(
    alphas: Tensor,
    *,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """Each sample's transmittance times its alpha."""
    alphas, where = flat("alphas", alphas), _where(packed_info, ray_indices, n_rays)
    return rays.render_weight_from_alpha(alphas, *where)[0].unsqueeze(1)


def render_transmittance_from_alpha(
    alphas: Tensor,
    *,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """The light that is left before each sample."""
    alphas, where = flat("alphas", alphas), _where(packed_info, ray_indices, n_rays)
    return rays.render_transmittance_from_alpha(alphas, *where).unsqueeze(1)


def render_visibility(
    alphas: Tensor,
    *,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
) -> Tensor:
    """Whether each sample has `trans >= early_stop_eps` and `alpha >= alpha_thre`, as `[n]`."""
    rule = *_where(packed_info, ray_indices, n_rays), early_stop_eps, alpha_thre
    return rays.render_visibility_from_alpha(flat("alphas", alphas), *rule)


def accumulate_along_rays(
    weights: Tensor,
    ray_indices: Tensor | None = None,
    values: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """Each ray's sum of `weights` times `values`, `[n_rays, channels]`. No values count as ones."""
    weights = flat("weights", weights)
    if ray_indices is None:
        raise TypeError("accumulate_along_rays needs ray_indices")
    return rays.accumulate_along_rays(weights, values, ray_indices.long(), n_rays)


def rendering(
    t_starts: Tensor,
    t_ends: Tensor,
    ray_indices: Tensor,
    n_rays: int,
    rgb_sigma_fn: Field | None = None,
    rgb_alpha_fn: Field | None = None,
    render_bkgd: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The colours, opacities and depths of a field. A depth is not divided by the opacity."""

    def flattening(field: Field | None) -> Callable[..., tuple[Tensor, Tensor]] | None:
        def call(*_: object) -> tuple[Tensor, Tensor]:
            assert field is not None
            rgbs, values = field(t_starts, t_ends, ray_indices)
            return rgbs, flat("the field's second result", values)

        return None if field is None else call

    samples = *_bounds(t_starts, t_ends), ray_indices.long(), n_rays
    fields = flattening(rgb_sigma_fn), flattening(rgb_alpha_fn)
    return rays.rendering(*samples, *fields, render_bkgd, expected_depths=False)[:3]


def loss_distortion(
    packed_info: Tensor, weights: Tensor, t_starts: Tensor, t_ends: Tensor
) -> Tensor:
    """Mip-NeRF 360's loss for each ray, `[n_rays]`."""
    bounds = _bounds(t_starts, t_ends)
    return rays.distortion(weights.flatten(), *bounds, packed_info=packed_info.long()).squeeze(1)
