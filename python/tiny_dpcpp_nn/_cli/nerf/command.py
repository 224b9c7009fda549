"""Train an Instant-NGP style radiance field.

Reports PSNR on held-out views, and writes them and a turntable animation.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import torch
from tqdm import trange

from ..._files.images import over, psnr, write_animation, write_side_by_side
from ...trainer import Trainer
from ..arguments import at_least
from ..processes import Team
from ..training import Task, adam_with_decay, add_training_arguments, train
from .cameras import Cameras
from .renderer import Renderer, pack_rays
from .scene import PixelPool, place_scene
from .still_life import render_views
from .transforms import digest_without_lenses, read_views

STEPS_PER_UPDATE = 16  # of the occupancy grid, and of the number of rays in a batch
N_PROBE_RAYS = 1024
MIN_SAMPLES_PER_RAY = 4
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


class Nerf(Task):
    command = "nerf"
    kept_flags = ("downscale", "bounded")

    def __init__(self, args: argparse.Namespace, device: torch.device, team: Team) -> None:
        super().__init__(args, device, team)
        self.on_cpu = device.type == "cpu"
        args.batch_size = args.batch_size or (2**14 if self.on_cpu else 2**18)
        args.downscale = args.downscale or 1
        if args.scene:
            views = read_views(args.scene, args.downscale, args.test_views)
            self.data_id = views[0].digest()
        else:
            views = render_views(args.downscale, args.test_views, device)
            self.data_id = "still life"
        self.scene = place_scene(*views, args.bounded)
        args.bounded = self.scene.bounded
        if args.steps is None:
            args.steps = 1000 * (1 if not args.scene else 4 if self.on_cpu else 8)
        self.pool = PixelPool(self.scene.train, device)
        self.background = self.scene.background.to(device)
        self.has_alpha = args.bounded and bool((self.pool.pixels[:, 3] < 255).any())
        height, width, _ = views[0].images[0].shape
        self.description = (
            f"{args.scene or 'the built-in scene'} ({len(views[0].images)} views of {width} x "
            f"{height}, {'bounded' if args.bounded else 'unbounded'})"
        )

    def has_data(self, data_id: str) -> bool:
        path = self.args.scene
        return super().has_data(data_id) or (
            path is not None and data_id == digest_without_lenses(path, self.scene.train)
        )

    def default_config(self) -> dict[str, Any]:
        # Cells finer than a pixel would only learn noise.
        finest = max(32, int(self.scene.train.cameras.sizes.max()))
        finest *= 1 if self.scene.bounded else 4
        n_levels = 8 if self.on_cpu else 16
        return {
            "encoding": {
                "otype": "HashGrid",
                "n_levels": n_levels,
                "n_features_per_level": 2,
                "log2_hashmap_size": 16 if self.on_cpu else 19,
                "base_resolution": 16,
                "per_level_scale": (finest / 16) ** (1 / (n_levels - 1)),
            },
            "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 1},
            "dir_encoding": {"otype": "SphericalHarmonics", "degree": 4},
            "rgb_network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
            "sampling": {
                "n_samples": 128 if self.on_cpu else 512,
                "occupancy_resolution": 64 if self.on_cpu else 128,
            },
            "loss": {"otype": "L2"},
            "optimizer": adam_with_decay(self.args.steps),
        }

    def build_model(self, config: dict[str, Any]) -> torch.nn.Module:
        self.renderer = Renderer(config, self.scene.bounded, self.args.seed, self.device)
        return self.renderer

    def draw(self, n_rays: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        rays, colours = self.pool.draw(n_rays, generator)
        noise = torch.rand(n_rays, 4, generator=generator, device=self.device)
        # A random background shows through clear pixels, so only empty space can match them.
        background = noise[:, 1:] if self.has_alpha else self.background
        return pack_rays(rays, noise[:, :1], background), over(colours, background)

    def batch(self, step: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        renderer = self.renderer
        if step and step % STEPS_PER_UPDATE == 0:
            renderer.occupancy.update(renderer.field.density, generator)
            probes, _ = self.draw(N_PROBE_RAYS, generator)
            renderer.samples_per_ray.fill_(len(renderer.visible_samples(probes)) / N_PROBE_RAYS)
        n_rays = self.args.batch_size / max(renderer.samples_per_ray.item(), MIN_SAMPLES_PER_RAY)
        rows, colours = self.draw(max(int(n_rays), self.team.size), generator)
        return self.team.share(rows), self.team.share(colours)

    def render(self, trainer: Trainer, cameras: Cameras, index: int) -> torch.Tensor:
        rays = cameras.view_rays(index)
        rows = pack_rays(rays.flatten(0, 1), rays.new_tensor(0.5), self.background)
        rays_at_once = max(1, 2 ** (19 if self.on_cpu else 23) // self.renderer.n_samples)
        colours = [trainer.inference(chunk) for chunk in rows.split(rays_at_once)]
        return torch.cat(colours).view(*rays.shape[:2], 3).cpu()

    def report(self, trainer: Trainer) -> None:
        output, test = self.args.output, self.scene.test
        cameras, scores = test.cameras.to(self.device), []
        for i in trange(len(cameras), desc="Test views", leave=False, disable=None):
            target = over(test.images[i] / 255, self.scene.background)
            result = self.render(trainer, cameras, i)
            scores.append(psnr(result, target))
            write_side_by_side(output / f"test_{i:03}.png", target, result)
        print(
            f"PSNR {statistics.mean(scores):.2f} dB on {len(scores)} held-out views, from "
            f"{min(scores):.2f} to {max(scores):.2f}. Each is beside its target in {output}"
        )
        if self.args.frames:
            circle = self.scene.train.cameras.turntable(
                self.args.frames, 200 if self.on_cpu else 480
            )
            circle = circle.to(self.device)
            indices = trange(len(circle), desc="Turntable", leave=False, disable=None)
            frames = [self.render(trainer, circle, i) for i in indices]
            write_animation(output / "turntable.gif", frames, TURNTABLE_SECONDS)
            print(f"The turntable is {output / 'turntable.gif'}")
