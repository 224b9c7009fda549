"""nerfstudio's loop, viewer, logs and checkpoints round the steps of `nerf.Trainer`."""

import dataclasses
from typing import Any

from nerfstudio.engine.trainer import Trainer
from torch import Tensor

from ..._training.defaults import require_finite

SAMPLES_PER_RAY = 64  # by which a batch that is given in rays is turned into samples


class FusedTrainer(Trainer):
    def setup(self, *arguments: Any, **options: Any) -> None:
        if self.world_size > 1:
            raise ValueError("fused-nerf trains on one device")
        with self.train_lock:  # The viewer starts in here, and must wait for the model.
            super().setup(*arguments, **options)
            manager = self.pipeline.datamanager
            self.steps = self.pipeline.model.start_training(
                manager.read_scene(),
                self._start_step + self.config.max_num_iterations,
                SAMPLES_PER_RAY * manager.config.train_num_rays_per_batch or None,
                self.config.machine.seed,
            )
            colour, model = manager.train_dataparser_outputs.alpha_color, self.steps.model
            # nerfstudio's metrics put clear pictures in front of this colour.
            if colour is not None and self.steps.scene.train.has_clear_pixels():
                model.placement = dataclasses.replace(model.placement, background=colour.float())

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        loss, metrics = self.steps.step(), {}
        self.pipeline.datamanager.rays_a_step = self.steps.n_rays
        if step % (10 * self.config.logging.steps_per_log) == 0:  # It waits for the device.
            metrics["psnr"] = self.steps.training_psnr()
        return loss, {"loss": loss}, metrics

    def save_checkpoint(self, step: int) -> None:
        with self.train_lock:
            require_finite(self.steps.model, step)  # nerfstudio deletes the checkpoint before.
            super().save_checkpoint(step)
            self.steps.inference_model.save(self.base_dir / "model.pt")
        if self.training_state == "completed":
            self.steps.check_fit()
