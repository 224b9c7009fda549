"""Train an Instant-NGP style radiance field.

Reports PSNR on held-out views, and writes them, a turntable animation and the model.
"""

import argparse
import contextlib
import math
import statistics
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from tqdm import tqdm, trange

from .. import nerf
from .._files.checkpoint import Checkpoint
from .._files.extras import import_extra
from .._files.images import write_animation, write_side_by_side
from .arguments import at_least
from .processes import Processes
from .training import Task, add_training_arguments, train
from .view import add_address_arguments

TURNTABLE_SECONDS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scene",
        nargs="?",
        type=Path,
        metavar="SCENE",
        help="transforms.json, a COLMAP folder, photographs or a video (default: built in)",
    )
    add_training_arguments(parser, Nerf.command, "samples a step")
    add("--downscale", type=at_least(1), metavar="N", help="shrink the pictures N times")
    add(
        "--bounded",
        action=argparse.BooleanOptionalAction,
        help="whether the scene is one object (default: if it is, on a plain or clear background)",
    )
    add(
        "--test-views",
        type=at_least(0),
        metavar="N",
        help="to score, at most; 0 trains on all the pictures (default: 8)",
    )
    add("--frames", type=at_least(0), default=40, metavar="N", help="of turntable (default: 40)")
    add("--view", action="store_true", help="show the scene in a browser while it is learned")
    add_address_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.view:
        import_extra("viser", "view", "--view")
    with contextlib.ExitStack() as args.cleanup:
        train(Nerf, args)


class Nerf(Task):
    command = "nerf"
    kept_flags = ("downscale", "bounded")
    trainer: nerf.Trainer

    def __init__(
        self,
        args: argparse.Namespace,
        device: torch.device,
        processes: Processes,
        saved: Checkpoint | None,
    ) -> None:
        self.args = args
        if args.test_views is None:
            args.test_views = 0 if saved and saved.settings.get("all_views") else 8
        self.scene = scene = nerf.load_scene(args.scene, args.downscale or 1, args.test_views)
        self.trainer = nerf.Trainer(
            scene,
            1000 if args.steps is None and not (args.scene or saved) else args.steps,
            config=args.config,
            device=device,
            seed=args.seed,
            batch_size=args.batch_size,
            bounded=args.bounded,
            resume=saved,
            process_group=processes.group,
        )
        self.steps, self.viewer = self.trainer.steps, None
        if args.view and processes.leads:
            self.viewer = args.cleanup.enter_context(
                nerf.Viewer(self.trainer, args.host, args.port)
            )
            print(f"The viewer is at {self.viewer.url}  (until training ends)", flush=True)
        height, width, _ = scene.train.images[0].shape
        self.description = (
            f"{scene.name} ({len(scene.train.images)} views of {width} x {height}, "
            f"{'bounded' if self.trainer.model.bounded else 'unbounded'})"
        )

    def step(self) -> None:
        self.trainer.step()
        if self.viewer:
            self.viewer.update()

    def training_psnr(self) -> float:
        return self.trainer.training_psnr()

    def save(self, path: Path) -> None:
        self.trainer.save(path)

    def report(self) -> None:
        model, output = self.trainer.inference_model, self.args.output
        self.trainer.check_fit()
        model.save(output / "model.pt")
        if self.scene.test:
            self._report_test_views(model, self.scene.test)
        else:
            print(f"PSNR {self.training_psnr():.2f} dB on the training views. None is held out")
        print(f"The model, without its optimizer, is {output / 'model.pt'}")
        if self.args.frames:
            tour = model.turntable(self.args.frames, 200 if model.device.type == "cpu" else 480)
            indices = trange(len(tour), desc="Turntable", leave=False, disable=None)
            frames = [
                model.render(tour, i, gains=model.gains.mean(0)).colours.cpu() for i in indices
            ]
            write_animation(output / "turntable.gif", frames, TURNTABLE_SECONDS)
            print(f"The turntable is {output / 'turntable.gif'}")

    def _report_test_views(self, model: nerf.Model, views: nerf.Views) -> None:
        def progress(scores: Iterable[nerf.Score], title: str) -> Iterable[nerf.Score]:
            return tqdm(scores, title, len(views.images), leave=False, disable=None)

        def write(i: int, score: nerf.Score) -> None:
            write_side_by_side(output / f"test_{i:03}.png", score.target / 255, score.picture / 255)

        output = self.args.output
        scores = list(progress(nerf.evaluate(model, views), "Test views"))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(write, range(len(scores)), scores))
        height, width, _ = views.images[0].shape
        seconds = statistics.median_low(score.seconds for score in scores)
        print(f"A frame of {width} x {height} took {1000 * seconds:.1f} ms")
        values = _finite(scores)
        print(
            f"PSNR {statistics.mean(values):.2f} dB on {len(values)} held-out views, from "
            f"{min(values):.2f} to {max(values):.2f}. Each is beside its target in {output}"
        )
        if refined := " and ".join(model.refined):
            values = _finite(progress(nerf.evaluate(model, views, align=True), "Aligning"))
            print(
                f"Training corrected the views' {refined}. With the held-out views' own aligned to "
                f"the model too, they have {statistics.mean(values):.2f} dB"
            )


def _finite(scores: Iterable[nerf.Score]) -> list[float]:
    """A view that is masked all over has no score."""
    return [score.psnr for score in scores if not math.isnan(score.psnr)]
