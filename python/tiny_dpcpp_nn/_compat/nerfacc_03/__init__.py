"""The interface of nerfacc 0.3.5, on `tiny_dpcpp_nn.rays`.

Unlike there, a sample's floats are `[n, 1]` columns, and `packed_info` is int32.
"""

from .compositing import (
    accumulate_along_rays,
    loss_distortion,
    render_transmittance_from_alpha,
    render_transmittance_from_density,
    render_visibility,
    render_weight_from_alpha,
    render_weight_from_density,
    rendering,
)
from .contraction import ContractionType, contract, contract_inv
from .grid import Grid, OccupancyGrid, query_grid
from .marching import ray_aabb_intersect, ray_marching
from .packing import pack_data, pack_info, unpack_data, unpack_info
from .resampling import ray_resampling

__all__ = [
    "ContractionType",
    "Grid",
    "OccupancyGrid",
    "accumulate_along_rays",
    "contract",
    "contract_inv",
    "loss_distortion",
    "pack_data",
    "pack_info",
    "query_grid",
    "ray_aabb_intersect",
    "ray_marching",
    "ray_resampling",
    "render_transmittance_from_alpha",
    "render_transmittance_from_density",
    "render_visibility",
    "render_weight_from_alpha",
    "render_weight_from_density",
    "rendering",
    "unpack_data",
    "unpack_info",
]
