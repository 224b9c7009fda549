"""Learns a scene: all at once, or step by step."""

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import trange

from .. import _backends
from .._files.access import blaming
from .._files.checkpoint import Checkpoint
from .._files.images import psnr
from .._model.config.reader import as_count
from .._training.defaults import (
    SEED,
    Config,
    choose_config,
    file_of,
    require_finite,
    seed_of_step,
)
from ..rays import PixelBatch
from . import _occupancy as occupancy
from . import _stored as stored
from ._batches import Batches
from ._defaults import default_config
from ._depths import Depths, given_depths
from ._evaluation import shortfall, some_pixels
from ._field import is_built_in
from ._model import COMMAND, Model
from ._placement import Placement, place
from ._refinement import TEST_STEPS, refine
from ._scene import Scene
from ._step import Batch, Loss, SceneOptimizer

DISTORTION_RAMP = 500  # steps; before there are surfaces, that loss would push all to the sky
MIN_SAMPLES_PER_RAY = 4
FIRST_HIDING = 320  # the step from which there are surfaces that hide cells
SPARE_ROOM = 1.03  # in a batch's arrays, over the samples expected
# The change in a ray's samples at which batches are resized, and so recorded anew. While fog
# clears, the samples fall too fast to be followed closely.
RESIZE, EARLY_FALL, EARLY_STEPS = 0.06, 0.3, 512
MIN_STEPS_TO_JUDGE = 300
MIN_FIT, MIN_GAIN = 8, 1  # dB by which training and held-out views must beat one flat colour


class Trainer:
    """Learns `scene`, one `step()` at a time. docs/nerf.md describes the options."""

    def __init__(
        self,
        scene: Scene,
        steps: int | None = None,
        *,
        config: Config | None = None,
        device: torch.device | str | None = None,
        seed: int | None = None,
        batch_size: int | None = None,
        bounded: bool | None = None,
        field: torch.nn.Module | None = None,
        loss: Loss | None = None,
        replay: bool | None = None,
        resume: str | os.PathLike[str] | Checkpoint | None = None,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        if not isinstance(scene, Scene):
            raise TypeError(f"scene must be a Scene, as load_scene gives, but is {scene!r:.80}")
        device = torch.device(device or _backends.default_device(_backends.requested()))
        self.scene, self._group, self._on_cpu = scene, process_group, device.type == "cpu"
        saved = None if resume is None else stored.to_resume(resume, scene)
        options: dict[str, Any] = {"seed": seed, "batch_size": batch_size, "bounded": bounded}
        seed, batch_size, bounded = (saved.kept(options) if saved else options).values()
        self.seed = as_count("seed", SEED if seed is None else seed, 0, 2**63)
        batch_size = (2**14 if self._on_cpu else 2**18) if batch_size is None else batch_size
        self.batch_size = as_count("batch_size", batch_size, 1, 2**31)
        usual_steps = saved.settings["steps"] if saved else 4000 if self._on_cpu else 8000
        self.steps = as_count("steps", usual_steps if steps is None else steps, 0, 2**63)

        depths = given_depths(scene.train)
        if saved:  # The model stays in the space in which it was learned.
            placement, base = Placement.from_dict(saved.extras), saved.settings["config"]
        else:
            placement, pixel_width = self._from_first_process(place(scene, depths, bounded))
            base = default_config(pixel_width, placement.bounded, self._on_cpu, self.steps)
        version = saved.format_version if saved else None
        self.config = choose_config(base, config, 2048 * scene.aabb_scale, version)
        with blaming(file_of(config)):
            self.model = Model(
                self.config,
                placement,
                device,
                downscale=scene.downscale,
                seed=self.seed,
                field=field,
                for_training=True,
            )
            self._optimizer = SceneOptimizer(self.model, self.config, loss, process_group)
        depths = depths if self._optimizer.options.depth_weight else Depths.join([])
        self._batches = Batches(scene.train, depths, placement, device)
        if replay is None:  # A user's code may do what a graph cannot record.
            replay = field is None and loss is None and process_group is None
        self._optimizer.replay = replay
        self._inference_model: Model | None = None
        # A look at the results so far must not shorten the run.
        self._planned_steps = max(self.steps, saved.settings["steps"] if saved else 0)
        self._fingerprint = saved.data if saved else scene.fingerprint
        if saved:
            self._optimizer.load_state_dict(saved.trainer)
        else:
            occupancy.exclude_unseen(self.model.occupancy, placement)

    def _from_first_process(self, value: Any) -> Any:
        values = [value]
        if self._group is not None:
            dist.broadcast_object_list(values, group=self._group, group_src=0)
        return values[0]

    @property
    def n_steps(self) -> int:
        """The steps taken."""
        return self._optimizer.n_steps

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self._optimizer.optimizer

    @property
    def inference_model(self) -> Model:
        """What has been learned by now, averaged if the config says so, and quick to render."""
        source = self._optimizer.inference_model
        assert isinstance(source, Model)
        if not self._on_cpu and is_built_in(source.field):
            self._inference_model = self._inference_model or Model(
                self.config, source.placement, source.device, downscale=source.downscale
            )
            self._inference_model.load_state_dict(source.state_dict())
            source = self._inference_model
        source.placement = self.model.placement
        return source

    def step(self) -> Tensor:
        """Returns the loss before the step, as a tensor, so that nothing waits for the device."""
        model, step, options = self.model, self.n_steps, self._optimizer.options
        seed = seed_of_step(self.seed, step) % 2**62
        if placement := refine(model, self.scene.train, options, step, seed):
            self._adopt(self._from_first_process(placement))
        # The occupancy grid is updated less often as the scene settles.
        if step and step % (16 if step < 512 else 32 if step < 1536 else 64) == 0:
            occupancy.update(model.occupancy, model.field, seed)
            if step >= FIRST_HIDING:
                probes = self._batches.draw(2**12 if self._on_cpu else 2**16, seed + 2)
                occupancy.note_reached(model, probes.rays)
            self._count_samples(self._batches.draw(512 if self._on_cpu else 4096, seed + 1))
        ramp = min(1, step / DISTORTION_RAMP) ** 2
        self._optimizer.distortion_weight.fill_(model.distortion_weight * ramp)
        # At first, view-dependent colours would excuse wrong surfaces.
        if is_built_in(model.field) and (delay := options.view_delay) and step <= 2 * delay:
            model.field.view_scale.fill_(max(0, step / delay - 1))
        return self._optimizer.take_step(self._draw(seed))

    def _adopt(self, placement: Placement) -> None:
        self.model.placement = placement
        self._batches.follow(placement)

    def _count_samples(self, probes: PixelBatch) -> None:
        """This waits for the device."""
        model = self.model
        probes, visible = self._optimizer.visible_samples(Batch(probes))
        candidates = model.sampler.sample(probes.rays, model.training_cells, probes.offsets)
        means = model.samples_per_ray, model.candidates_per_ray
        counts = [len(samples.lengths) / len(probes.rays) for samples in (visible, candidates)]
        pairs = list(zip(means, counts, strict=True))
        fall = EARLY_FALL if self.n_steps < EARLY_STEPS and not self._on_cpu else RESIZE
        if any(
            not 1 - fall <= count / max(mean.item(), 1e-9) <= 1 + RESIZE for mean, count in pairs
        ):
            for mean, count in pairs:
                mean.fill_(count)

    @property
    def n_rays(self) -> int:
        """In a step: for about `batch_size` samples, as far as the hidden ones stay affordable."""
        hidden = self.model.candidates_per_ray.item() / (8 if self._on_cpu else 16)
        visible = self.model.samples_per_ray.item()
        return int(self.batch_size / max(visible, hidden, MIN_SAMPLES_PER_RAY))

    def _draw(self, seed: int) -> Batch:
        means = self.model.samples_per_ray.item(), self.model.candidates_per_ray.item()
        rank, size = (self._group.rank(), self._group.size()) if self._group else (0, 1)
        pixels = self._batches.draw(max(self.n_rays, size), seed)
        if size > 1:
            pixels = PixelBatch._make(
                x if x is None else x[rank::size].contiguous() for x in pixels
            )
        batch = Batch(pixels, self._gains_of(pixels))
        if self._on_cpu:  # There, waiting for a count costs nothing.
            return batch
        room, spare = len(pixels.rays) * SPARE_ROOM, self.model.sampler.n_steps
        samples, candidates = (math.ceil(room * mean) + spare for mean in means)
        return batch._replace(capacities=(samples, candidates))

    def _gains_of(self, pixels: PixelBatch) -> Tensor | None:
        """Until refinement begins, gains only make room for values above white, and are phased in.

        The field's first colours are near 1/2. Far brighter than the pictures, they would make
        training empty the scene.
        """
        gains, progress = self._batches.gains_of(pixels), self.n_steps / TEST_STEPS[0]
        if gains is None or progress >= 1:
            return gains
        fitting = gains.minimum(2 * pixels.colours.mean()).clamp(min=1)
        return fitting * (gains / fitting) ** progress

    def training_psnr(self) -> float:
        """On some pixels of the training views, each with its refined pose and exposure."""
        return psnr(*self._some_pixels())

    def _some_pixels(self) -> tuple[Tensor, Tensor]:
        pixels = self._batches.draw_plain(512 if self._on_cpu else 4096, self.model.background)
        seen = self.model.trace(pixels.rays, gains=self._batches.gains_of(pixels))
        return seen.colours, pixels.colours

    def check_fit(self) -> None:
        """Warns, with the likely causes, if the model has not learned the scene."""
        if self.n_steps < MIN_STEPS_TO_JUDGE:
            return
        fault = shortfall("cannot fit its own training views", *self._some_pixels(), MIN_FIT)
        if (
            not fault and self.scene.test
        ):  # A few views can be learned by heart, whatever the poses.
            pixels = some_pixels(self.model, self.scene.test)
            fault = shortfall("fits its training views, but no held-out ones", *pixels, MIN_GAIN)
        if fault:
            warnings.warn(
                f"the model {fault}. The likely causes are poses in another convention (a camera "
                "must look along its -z with y up, unlike OpenCV's and COLMAP's, and a pose map it "
                "to the world), a wrong focal length or lens, poses that belong to other pictures, "
                "a scene that moved, or too few views or steps",
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any]:
        return {**self._optimizer.state_dict(), "placement": self.model.placement.to_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes the state of a trainer that was made with the same scene and options."""
        state = dict(state_dict)
        placement = Placement.from_dict(state.pop("placement"))
        self._optimizer.load_state_dict(state)
        self._adopt(dataclasses.replace(placement, cameras=placement.cameras.to("cpu")))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, for `load` or for `Trainer(scene, resume=path)`."""
        require_finite(self.model, self.n_steps)
        settings = {
            "seed": self.seed,
            "batch_size": self.batch_size,
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "downscale": self.scene.downscale,
            "all_views": self.scene.test is None,
            "bounded": self.model.bounded,
            "steps": max(self._planned_steps, self.n_steps),
            "config": self.config,
        }
        state, extras = self._optimizer.state_dict(), self.model.placement.to_dict()
        Checkpoint(COMMAND, self._fingerprint, settings, self.n_steps, state, extras).save(
            Path(path)
        )


def train(
    scene: Scene, steps: int | None = None, *, progress: bool | None = None, **options: Any
) -> Model:
    """Takes all the steps of `Trainer(scene, steps, **options)`. A terminal gets a progress bar."""
    trainer = Trainer(scene, steps, **options)
    is_hidden = None if progress is None else not progress
    for _ in trange(trainer.n_steps, trainer.steps, unit="step", disable=is_hidden):
        trainer.step()
    require_finite(trainer.model, trainer.n_steps)
    trainer.check_fit()
    return trainer.inference_model.eval()
