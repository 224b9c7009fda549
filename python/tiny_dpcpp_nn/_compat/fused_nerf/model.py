"""A `nerf.Model` as nerfstudio's viewer, metrics, renderer and exporters call a model."""

import contextlib
import dataclasses
import functools
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.utils import colormaps
from torch import Tensor
from torch.nn.functional import normalize

from ... import nerf
from ..._files.images import over, psnr
from .data import to_cameras

Outputs = dict[str, Tensor]
NORMAL_STEP = 0.01  # of the model's radius, or of a point's distance from its centre


@dataclasses.dataclass
class FusedModelConfig(ModelConfig):
    """The radiance field of tiny-dpcpp-nn."""

    _target: type = dataclasses.field(default_factory=lambda: FusedModel)
    enable_collider: bool = False
    """Whether rays end at collider-params. The model finds the scene's extent by itself."""
    eval_num_rays_per_chunk: int = 2**20
    """The rays that are rendered at once, through a crop or one of nerfstudio's own lenses."""
    config: Path | None = None
    """A JSON file, as for `tiny-dpcpp-nn nerf --config`."""
    bounded: bool | None = None
    """Whether the scene is one object. By default that is found from the pictures."""


class FusedModel(Model):
    """Its state is the bytes of one of this package's checkpoints."""

    def populate_modules(self) -> None:
        super().populate_modules()
        self._held: dict[str, Any] = {}  # A dict keeps torch from taking the model for a part.

    def start_training(
        self, scene: nerf.Scene, steps: int, batch_size: int | None, seed: int
    ) -> nerf.Trainer:
        options = {"config": self.config.config, "bounded": self.config.bounded, "seed": seed}
        with _as_file(self._held.get("state")) as saved:
            trainer = nerf.Trainer(
                scene,
                steps,
                device=self.device,
                batch_size=batch_size,
                resume=saved if saved.exists() else None,
                **options,
            )
        self._held = {"trainer": trainer}
        return trainer

    def get_extra_state(self) -> Tensor:
        if "trainer" not in self._held:
            return self._held.get("state", torch.zeros(0, dtype=torch.uint8))
        with _as_file(None) as path:
            self._held["trainer"].save(path)
            return torch.from_numpy(np.fromfile(path, np.uint8))

    def set_extra_state(self, state: Tensor) -> None:
        with _as_file(state) as path:
            self._held = {"state": state, "model": nerf.load(path, self.device)}

    def get_param_groups(self) -> dict[str, Any]:
        return {}

    def learned(self) -> nerf.Model:
        held = self._held
        return held["trainer"].inference_model if "trainer" in held else held["model"]

    def get_outputs(self, ray_bundle: RayBundle) -> Outputs:
        """With normals, which the exporters ask for."""
        model, outputs = self.learned(), self._trace(ray_bundle)
        points = ray_bundle.origins + ray_bundle.directions * outputs["depth"]
        return outputs | {"normals": (_normals(model, points, ray_bundle.directions) + 1) / 2}

    def get_outputs_for_camera(self, camera: Cameras, obb_box: Any = None) -> Outputs:
        with _uninterrupted():
            if obb_box is None and self.collider is None and (own := to_cameras(camera)):
                model = self.learned()
                return _outputs(model, model.render(own))
            rays = camera.generate_rays(0, keep_shape=True, obb_box=obb_box).to(self.device)
            return self._trace(self.collider(rays) if self.collider else rays)

    def _trace(self, bundle: RayBundle) -> Outputs:
        model, rays = self.learned(), torch.cat([bundle.origins, bundle.directions], -1)
        spans = None if bundle.nears is None else torch.cat([bundle.nears, bundle.fars], -1)
        return _outputs(model, model(rays, spans=spans))

    def get_rgba_image(self, outputs: Outputs, output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        own = outputs[output_name] - (1 - alpha) * _background(self.learned())
        return torch.cat([(own / alpha.clamp(min=1e-6)).clamp(0, 1), alpha], -1)

    def _target_of(self, batch: dict[str, Any]) -> Tensor:
        image = batch["image"].to(self.device)
        return over(image, _background(self.learned())) if image.shape[-1] == 4 else image

    def get_metrics_dict(self, outputs: Outputs, batch: dict[str, Any]) -> dict[str, Any]:
        return {"psnr": psnr(outputs["rgb"], self._target_of(batch))}

    def get_loss_dict(self, outputs: Outputs, batch: dict[str, Any], _: Any = None) -> Outputs:
        return {"rgb_loss": (outputs["rgb"] - self._target_of(batch)).square().mean()}

    def get_image_metrics_and_images(
        self, outputs: Outputs, batch: dict[str, Any]
    ) -> tuple[dict[str, float], Outputs]:
        from torchmetrics.functional.image import structural_similarity_index_measure as ssim

        target, result, alpha = self._target_of(batch), outputs["rgb"], outputs["accumulation"]
        pair = [image.permute(2, 0, 1)[None].clamp(0, 1) for image in (result, target)]
        metrics = {"psnr": psnr(result, target), "ssim": ssim(*pair, data_range=1.0).item()}
        if lpips := _lpips(self.device):
            metrics["lpips"] = lpips(*pair).item()
        return metrics, {
            "img": torch.cat([target, result], 1),
            "accumulation": colormaps.apply_colormap(alpha),
            "depth": colormaps.apply_depth_colormap(outputs["depth"], alpha),
        }


def _background(model: nerf.Model) -> Tensor:
    chosen = renderers.BACKGROUND_COLOR_OVERRIDE
    return (chosen if isinstance(chosen, Tensor) else model.background).to(model.device)


def _outputs(model: nerf.Model, seen: nerf.Rendering) -> Outputs:
    """nerfstudio needs finite depths, so what meets nothing gets the largest one."""
    alpha, depth = seen.opacities[..., None].clamp(0, 1), seen.distances[..., None]
    colours = seen.colours + (1 - alpha) * (_background(model) - model.background.to(alpha))
    depth = depth.where(depth.isfinite(), depth.nan_to_num(0, 0).max())
    return {"rgb": colours.clamp(0, 1), "accumulation": alpha, "depth": depth}


@torch.no_grad()
def _normals(model: nerf.Model, points: Tensor, directions: Tensor) -> Tensor:
    """Down the slope of the density round each point, or else back along its ray."""
    corners = torch.cartesian_prod(*[points.new_tensor([-1, 0, 1])] * 3)
    reaches = (points - model.centre.to(points)).norm(dim=-1).clamp(min=model.radius)
    steps = NORMAL_STEP * reaches[..., None]
    densities = model.density(points[..., None, :] + steps[..., None] * corners)
    opacities = 1 - (-densities * steps).exp()
    return normalize(-opacities @ corners - 1e-3 * directions, dim=-1)


@functools.cache
def _lpips(device: torch.device) -> Any:
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    try:
        return LearnedPerceptualImagePatchSimilarity(normalize=True).to(device)
    except OSError as error:
        warnings.warn(f"LPIPS is left out: its network cannot be fetched ({error})", stacklevel=1)
        return None


@contextlib.contextmanager
def _as_file(state: Tensor | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint.pt")
        if state is not None:
            state.cpu().numpy().tofile(path)
        yield path


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """The viewer cancels a picture by raising an error at any line, as in a first-use check."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
