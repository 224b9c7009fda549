"""The names by which stored pickles know classes and functions that have since moved."""

import sys
from importlib import import_module
from types import ModuleType

# Each name as a release pickled it, and where it is today. Both are relative to this package.
MOVED = {
    "_plain.PlainActivation": "_module.conversion.TorchActivation",
    "_plain.PlainEncoding": "_module.conversion.TorchEncoding",
    "_training.optimizers._Average": "_training.averages.ExponentialMean",
    "_training.optimizers._average": "_training.averages.stored_mean",
    **{
        f"_training.losses._{name}": f"_reference.losses._{name}"
        for name in ("relative_l1", "relative_l2", "relative_l2_luminance", "mape", "smape")
    },
    "_training.losses._cross_entropy": "_reference.losses._cross_entropy",
    "_training.losses._variance": "_reference.losses._variance",
    "_reference.cameras.Lens": "rays._lenses.Lens",
    "rays._cameras.PixelBatch": "rays._pixels.PixelBatch",
    "rays._cameras.PixelPool": "rays._pixels.PixelPool",
    "rays._courses.CubeSampler": "rays._cube_sampler.CubeSampler",
    "rays._courses.Samples": "rays._cube_steps.Samples",
    "rays._compositing.accumulate_along_rays": "rays._sums.accumulate_along_rays",
    "rays._compositing.accumulate_along_rays_": "rays._sums.accumulate_along_rays_",
    "rays._compositing.distortion": "rays._distortion.distortion",
    **{
        f"rays._compositing.{name}": f"rays._scans.{name}"
        for name in ("inclusive_sum", "exclusive_sum", "inclusive_prod", "exclusive_prod")
    },
    "rays._marching.ray_aabb_intersect": "rays._boxes.ray_aabb_intersect",
}


def install() -> None:
    """Puts each of them where pickle will look for it, in a stand-in if its module is gone."""
    for stored, current in MOVED.items():
        old_module, _, old_name = f"{__package__}.{stored}".rpartition(".")
        module, _, name = f"{__package__}.{current}".rpartition(".")
        value = getattr(import_module(module), name)
        setattr(sys.modules.setdefault(old_module, ModuleType(old_module)), old_name, value)
