"""From a batch of pixels to the optimizer's step."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._reference.losses import LOSSES
from .._training.direct import DirectCall, is_direct
from ..rays import PixelBatch, Rendered, Samples, composite, ray_loss
from ..rays._features import join_features_backward_op, join_features_op
from ..trainer import Trainer
from ._defaults import CaptureOptions
from ._field import N_GEOMETRY_FEATURES, RadianceField, along, densities_at, is_built_in
from ._model import Model
from ._sky import likelihood

Loss = Callable[[Rendered, PixelBatch], Tensor]

FAR_STEPS = 1 / 3  # of a ray's, which lie beyond the model's finest part

_NAMES = {loss: name for name, loss in LOSSES.items()}


class Batch(NamedTuple):
    pixels: PixelBatch
    gains: Tensor | None = None  # [rays, 3]
    # Of the samples, and of the candidates. With these nothing waits for the device.
    capacities: tuple[int, int] | tuple[None, None] = (None, None)


class SceneOptimizer(Trainer):
    """Its input is a `Batch`, which holds the target too."""

    model: Model

    def __init__(
        self,
        model: Model,
        config: Mapping[str, Any],
        loss: Loss | None = None,
        group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__(model, {name: config.get(name, {}) for name in ("loss", "optimizer")})
        self.options = CaptureOptions.read(config["capture"], model.bounded)
        self._own_loss, self._group = loss, group
        # On the device, so that a replayed step follows it.
        self.distortion_weight = torch.zeros((), device=model.device)
        # Copied, since a replayed step is recorded anew whenever something that it reads changes.
        self._near, self._advance = model.placement.near, model.placement.advance
        has_sky = self.options.sky_weight and model.placement.has_sky and not model.bounded
        self._up = model.up.to(model.device) if has_sky else None

    def take_step(self, batch: Any) -> Tensor:
        # Handing a backward pass to torch's device thread costs a third of a millisecond.
        with torch.autograd.set_multithreading_enabled(False):
            return self.training_step(batch, batch.pixels.colours)

    def visible_samples(self, batch: Batch) -> tuple[PixelBatch, Samples]:
        """Also gives the pixels, with their rays and depths as the samples count from them."""
        model, pixels = self.model, batch.pixels
        rays, skipped = self._advance(pixels.rays)
        if skipped is not None:
            depths = None if pixels.depths is None else (pixels.depths - skipped).clamp(min=0)
            pixels = pixels._replace(rays=rays, depths=depths)
        return pixels, model.sampler.sample(
            rays,
            model.training_cells,
            pixels.offsets,
            capacity=batch.capacities[0],
            density_fn=lambda positions: densities_at(model.field, positions),
            density_capacity=batch.capacities[1],
            early_stop_eps=model.min_light,
            alpha_thre=model.min_opacity,
            may_drop=True,  # The rays are random, so the last few may be left out.
        )

    def _backward(self, model: torch.nn.Module, x: Any, target: Tensor) -> Tensor:
        field, (pixels, samples) = self.model.field, self.visible_samples(x)
        # Rays crowd together near a camera, so that floaters would grow there first.
        nearness = samples.distances / self._near if self.model.sampler.contracted else None
        if self._own_loss is None and is_built_in(field) and _needs_no_autograd(field):
            loss = self._backward_directly(field, pixels, x.gains, samples, nearness)
        else:
            loss = self._backward_by_autograd(pixels, x.gains, samples, nearness)
        if self._group is not None:
            for params in self.model.parameters():
                if params.grad is not None:
                    dist.all_reduce(params.grad.div_(self._group.size()), group=self._group)
        return loss

    def _backward_directly(
        self,
        field: RadianceField,
        pixels: PixelBatch,
        gains: Tensor | None,
        samples: Samples,
        nearness: Tensor | None,
    ) -> Tensor:
        """The same kernels with less Python and fewer copies."""
        geometry = DirectCall(field.geometry, samples.positions)
        views = field.view_features(pixels.rays[:, 3:])
        densities, joined = join_features_op(geometry.y, views, samples.ray_indices)
        colour = DirectCall(field.colour, joined)
        loss, d_densities, d_colours = self._ray_loss(
            samples, densities, colour.y, pixels, gains, nearness
        )
        d_joined = colour.backward(d_colours, wants_dx=True)
        assert d_joined is not None
        d_own = d_joined[:, :N_GEOMETRY_FEATURES]
        geometry.backward(join_features_backward_op(densities, d_densities, d_own, nearness))
        return loss

    @torch.enable_grad()
    def _backward_by_autograd(
        self, pixels: PixelBatch, gains: Tensor | None, samples: Samples, nearness: Tensor | None
    ) -> Tensor:
        self.optimizer.zero_grad()
        values = densities, colours = along(self.model.field, pixels.rays)(samples, nearness)
        own = densities.new_zeros(())
        if self._own_loss is not None:
            if gains is not None:
                colours = colours * gains.index_select(0, samples.ray_indices)
            # `composite` takes lengths and depths from the same two arrays, but here they differ.
            steps = samples.distances - 0.5, samples.distances + 0.5
            thicknesses, where = densities * samples.lengths, samples.packed_info
            rendered = composite(*steps, thicknesses, colours, where, background=pixels.backgrounds)
            own = self._own_loss(rendered, pixels)
            # With all in black, the built-in loss keeps only its terms for the geometry.
            gains = torch.zeros_like(pixels.colours)
            pixels = pixels._replace(backgrounds=gains, colours=gains)
        loss, *gradients = self._ray_loss(
            samples, densities.detach(), values[1].detach(), pixels, gains, nearness
        )
        (own + sum((x * dx).sum() for x, dx in zip(values, gradients, strict=True))).backward()
        return loss + own.detach()

    def _ray_loss(
        self,
        samples: Samples,
        densities: Tensor,
        colours: Tensor,
        pixels: PixelBatch,
        gains: Tensor | None,
        nearness: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        shares, d_densities, d_colours, *_ = ray_loss(
            samples,
            densities,
            colours,
            pixels,
            _NAMES[self._loss],
            self.distortion_weight,
            depth_weight=0.0 if pixels.depths is None else self.options.depth_weight,
            gains=gains,
            penalties=None if nearness is None else self._penalties(samples, pixels, nearness),
        )
        return shares.sum(), d_densities, d_colours

    def _penalties(self, samples: Samples, pixels: PixelBatch, nearness: Tensor) -> Tensor | None:
        """What light costs for stopping at each sample. It decides where the pictures cannot."""
        if not (self.options.near_weight or self._up is not None):
            return None
        penalties = (1 - nearness).clamp_(min=0).mul_(self.options.near_weight)
        if self._up is not None:  # A sky's light costs less and less towards its ray's end.
            assert samples.fractions is not None
            skies = likelihood(pixels.rays[:, 3:], pixels.colours, self._up)
            left = (1 - samples.fractions).clamp_(max=FAR_STEPS)
            weight = self.options.sky_weight / FAR_STEPS
            penalties.addcmul_(skies.index_select(0, samples.ray_indices), left, value=weight)
        return penalties


def _needs_no_autograd(field: RadianceField) -> bool:
    return (
        field.has_sigmoid
        and not field.directions.params.requires_grad
        and is_direct(field.geometry, torch.float32)
        and is_direct(field.colour, torch.float32)
    )
