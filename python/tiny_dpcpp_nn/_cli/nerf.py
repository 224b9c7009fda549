"""Train an Instant-NGP style radiance field.

Reports PSNR on held-out views, and writes them and a turntable animation.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import torch
from tqdm import trange

from .._files.access import blaming
from .._files.checkpoint import Checkpoint
from .._files.images import over, psnr, write_animation, write_side_by_side
from ..nerf import _format_1 as format_1
from ..nerf import _layout as layout
from ..nerf._defaults import default_config
from ..nerf._model import SceneModel
from ..nerf._readers import camera_keys, load_views, read_capture
from ..nerf._scene import Stage, set_stage
from ..nerf._step import SceneTrainer
from ..nerf._synthetic import render_views
from ..rays import PixelBatch, PixelPool
from ..trainer import Trainer
from .arguments import at_least
from .processes import Team
from .training import Task, add_training_arguments, train

BUILT_IN = "still life"
TURNTABLE_SECONDS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scene",
        nargs="?",
        type=Path,
        metavar="SCENE",
        help="a transforms.json, or its folder (default: a built-in still life)",
    )
    add_training_arguments(parser, Nerf.command, "samples a step")
    add("--downscale", type=at_least(1), metavar="N", help="shrink the pictures N times")
    add(
        "--bounded",
        action=argparse.BooleanOptionalAction,
        help="whether the scene is one object (default: if its background is plain or clear)",
    )
    add("--test-views", type=at_least(1), default=8, metavar="N", help="at most (default: 8)")
    add("--frames", type=at_least(0), default=40, metavar="N", help="of turntable (default: 40)")


def run(args: argparse.Namespace) -> None:
    train(Nerf, args)


def _is_time_to_survey(step: int) -> bool:
    """Every 16 steps at first, and less often as the scene settles."""
    return step > 0 and step % (16 if step < 512 else 32 if step < 1536 else 64) == 0


class Nerf(Task):
    command = "nerf"
    trainer_type = SceneTrainer
    kept_flags = ("downscale", "bounded")

    def __init__(
        self, args: argparse.Namespace, device: torch.device, team: Team, saved: Checkpoint | None
    ) -> None:
        super().__init__(args, device, team, saved)
        self.on_cpu = device.type == "cpu"
        args.batch_size = args.batch_size or (2**14 if self.on_cpu else 2**18)
        args.downscale = args.downscale or 1
        capture = read_capture(args.scene, args.downscale) if args.scene else None
        self.finest_resolution = 2048
        if capture:
            views, test = load_views(capture, args.downscale, args.test_views)
            self.test = test or views
            self.data_id = views.digest()
            with blaming(capture.path):
                self.finest_resolution *= max(
                    camera_keys.positive(frame.keys, "aabb_scale", 1)
                    for frame in capture.train + capture.test
                )
        else:
            views, self.test = render_views(args.downscale, args.test_views, device)
            self.data_id = BUILT_IN
        if saved:
            format_1.upgrade_state(saved.trainer)
            if capture and saved.data != self.data_id:
                format_1.upgrade_data(saved, capture, self.data_id)
        if saved and saved.extras:  # The model stays in the space in which it was learned.
            self.stage = Stage.from_dict(saved.extras).with_views(views)
        else:
            self.stage = set_stage(views, args.bounded)
        args.bounded = self.stage.bounded
        if args.steps is None:
            args.steps = 1000 * (1 if not args.scene else 4 if self.on_cpu else 8)
        self.pool = PixelPool(self.stage.cameras.to(device), views.images, views.masks)
        self.background = self.stage.background.to(device)
        self.has_alpha = args.bounded and views.has_clear_pixels()
        height, width, _ = views.images[0].shape
        self.description = (
            f"{args.scene or 'the built-in scene'} ({len(views.images)} views of {width} x "
            f"{height}, {'bounded' if args.bounded else 'unbounded'})"
        )

    def extras(self) -> dict[str, Any]:
        return self.stage.to_dict()

    def default_config(self) -> dict[str, Any]:
        longest_side = int(self.stage.cameras.sizes.max())
        return default_config(longest_side, self.stage.bounded, self.on_cpu, self.args.steps)

    def build_model(self, config: dict[str, Any]) -> torch.nn.Module:
        self.config = config
        self.model = SceneModel(config, self.stage.bounded, self.args.seed, self.device)
        return self.model

    def draw(self, n_rays: int, seed: int) -> PixelBatch:
        # A random background shows through clear pixels, so only empty space can match them.
        return self.pool.draw(n_rays, seed, None if self.has_alpha else self.background)

    def batch(self, step: int, generator: torch.Generator) -> tuple[PixelBatch, torch.Tensor]:
        seed = generator.initial_seed()
        if _is_time_to_survey(step):
            self.model.survey(self.draw(512 if self.on_cpu else 4096, seed + 1), seed)
        batch = self.draw(max(self.model.rays_for(self.args.batch_size), self.team.size), seed)
        if self.team.size > 1:
            batch = PixelBatch(*map(self.team.share, batch[:4]))
        return batch, batch.colours

    def report(self, trainer: Trainer) -> None:
        model = SceneModel(self.config, self.stage.bounded, 0, self.device, for_training=False)
        model.load_state_dict(trainer.inference_model.state_dict())
        self._report_test_views(model)
        if self.args.frames:
            side = 200 if self.on_cpu else 480
            tour = layout.turntable(self.stage.cameras, self.args.frames, side)
            tour, path = tour.to(self.device), self.args.output / "turntable.gif"
            indices = trange(len(tour), desc="Turntable", leave=False, disable=None)
            frames = [model.picture(tour, i, self.background).colours / 255 for i in indices]
            write_animation(path, frames, TURNTABLE_SECONDS)
            print(f"The turntable is {path}")

    def _report_test_views(self, model: SceneModel) -> None:
        output, test = self.args.output, self.test
        cameras = self.stage.place(test.cameras, test.origin).to(self.device)
        scores, seconds = [], []
        for i in trange(len(cameras), desc="Test views", leave=False, disable=None):
            picture = model.picture(cameras, i, self.background)
            seconds.append(picture.seconds)
            result, target = (
                picture.colours / 255,
                over(test.images[i] / 255, self.stage.background),
            )
            if (usable := test.usable(i)).any():
                scores.append(psnr(result[usable], target[usable]))
            write_side_by_side(output / f"test_{i:03}.png", target, result)
        height, width, _ = test.images[0].shape
        print(f"A frame of {width} x {height} took {1000 * statistics.median_low(seconds):.1f} ms")
        print(
            f"PSNR {statistics.mean(scores):.2f} dB on {len(scores)} held-out views, from "
            f"{min(scores):.2f} to {max(scores):.2f}. Each is beside its target in {output}"
        )
