"""Marching, resampling and compositing along rays, with the interface of nerfacc 0.5.

docs/rays.md and docs/scenes.md describe it. Each file holds a kernel's reference in plain torch,
its declaration as an operation, and the calls that use it.
"""

from ._boxes import ray_aabb_intersect
from ._cameras import Cameras
from ._compositing import Rendered, composite, rendering
from ._cube_sampler import CubeSampler
from ._cube_steps import Samples
from ._distortion import distortion
from ._estimator import AbstractEstimator
from ._features import join_features
from ._lenses import Lens
from ._loss import ray_loss
from ._marching import traverse_grids
from ._occupancy import OccGridEstimator
from ._packing import RayIntervals, RaySamples, pack_info
from ._pixels import PixelBatch, PixelPool
from ._proposals import PropNetEstimator, get_proposal_requires_grad_fn
from ._resampling import importance_sampling, searchsorted
from ._scans import exclusive_prod, exclusive_sum, inclusive_prod, inclusive_sum
from ._sums import accumulate_along_rays, accumulate_along_rays_
from ._weights import (
    render_transmittance_from_alpha,
    render_transmittance_from_density,
    render_visibility_from_alpha,
    render_visibility_from_density,
    render_weight_from_alpha,
    render_weight_from_density,
)

__all__ = [
    "AbstractEstimator",
    "Cameras",
    "CubeSampler",
    "Lens",
    "OccGridEstimator",
    "PixelBatch",
    "PixelPool",
    "PropNetEstimator",
    "RayIntervals",
    "RaySamples",
    "Rendered",
    "Samples",
    "accumulate_along_rays",
    "accumulate_along_rays_",
    "composite",
    "distortion",
    "exclusive_prod",
    "exclusive_sum",
    "get_proposal_requires_grad_fn",
    "importance_sampling",
    "inclusive_prod",
    "inclusive_sum",
    "join_features",
    "pack_info",
    "ray_aabb_intersect",
    "ray_loss",
    "render_transmittance_from_alpha",
    "render_transmittance_from_density",
    "render_visibility_from_alpha",
    "render_visibility_from_density",
    "render_weight_from_alpha",
    "render_weight_from_density",
    "rendering",
    "searchsorted",
    "traverse_grids",
]
