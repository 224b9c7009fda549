"""Learn a picture as a function from pixel position to colour.

Writes a PNG of the target beside the result.
"""

import argparse
import hashlib
import math
from pathlib import Path
from typing import Any

import torch

from .._files.access import FileError, blaming
from .._files.checkpoint import Checkpoint
from .._files.exr import is_exr, write_exr
from .._files.images import over, psnr, read_image, write_side_by_side
from .._training.defaults import SEED, adam_with_decay, choose_config, seed_of_step
from ..trainer import create_from_config
from .processes import Processes
from .training import Task, add_training_arguments, train

DEFAULT_IMAGE = Path(__file__).parent.parent / "_data" / "astronaut.png"
N_LEVELS = 16
BASE_RESOLUTION = 16
INFERENCE_ROWS = 2**18


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        type=Path,
        default=DEFAULT_IMAGE,
        metavar="IMAGE",
        help="default: NASA's portrait of Eileen Collins",
    )
    add_training_arguments(parser, FitImage.command, "pixels a step")


def run(args: argparse.Namespace) -> None:
    train(FitImage, args)


class FitImage(Task):
    command = "fit-image"

    def __init__(
        self,
        args: argparse.Namespace,
        device: torch.device,
        processes: Processes,
        saved: Checkpoint | None,
    ) -> None:
        self.args, self.device, self.processes = args, device, processes
        for use_profile in (True, False):  # A run that began by ignoring it goes on so.
            image = over(read_image(args.image, use_profile=use_profile), 1.0)
            self.height, self.width, _ = image.shape
            digest = hashlib.sha256(image.numpy().data).hexdigest()
            self.fingerprint = f"{self.width}x{self.height} {digest}"
            if not saved or saved.data == self.fingerprint:
                break
        self.colours, self.is_linear = image.flatten(0, 1).to(device), is_exr(args.image)
        self.description = f"{args.image.name} ({self.width} x {self.height})"
        if saved and saved.data != self.fingerprint:
            raise FileError(saved.path, f"it was trained on other data than {self.description}")
        planned = saved.settings["steps"] if saved else 1000
        self.steps = planned if args.steps is None else args.steps
        base = saved.settings["config"] if saved else self.default_config()
        finest = max(self.width, self.height) / 2
        config = choose_config(base, args.config, finest, saved.format_version if saved else None)
        self.seed = SEED if args.seed is None else args.seed
        self.batch_size = args.batch_size or (2**14 if device.type == "cpu" else 2**18)
        self.settings = {
            "seed": self.seed,
            "batch_size": self.batch_size,
            "deterministic": bool(args.deterministic),
            # A look at the results so far must not shorten the run.
            "steps": max(self.steps, planned if saved else 0),
            "config": config,
        }
        with blaming(args.config):
            self.trainer = create_from_config(
                2, 3, config, self.seed, device=device, process_group=processes.group
            )
        if saved:
            self.trainer.load_state_dict(saved.trainer)
        self.generator = torch.Generator(device)

    def default_config(self) -> dict[str, Any]:
        finest = max(self.width, self.height, BASE_RESOLUTION)
        return {
            "encoding": {
                "otype": "HashGrid",
                "n_levels": N_LEVELS,
                "n_features_per_level": 2,
                "log2_hashmap_size": min(max(round(math.log2(len(self.colours))) - 3, 12), 22),
                "base_resolution": BASE_RESOLUTION,
                "per_level_scale": (finest / BASE_RESOLUTION) ** (1 / (N_LEVELS - 1)),
            },
            "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
            "loss": {"otype": "L2"},
            "optimizer": adam_with_decay(self.steps),
        }

    def positions(self, pixels: torch.Tensor) -> torch.Tensor:
        """The centres, in [0, 1], of the pixels with these indices."""
        x = (pixels % self.width + 0.5) / self.width
        y = (pixels // self.width + 0.5) / self.height
        return torch.stack([x, y], 1)

    def batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        """This process's part of the next step's."""
        self.generator.manual_seed(seed_of_step(self.seed, self.trainer.n_steps))
        shape = (max(self.batch_size, self.processes.size),)
        pixels = torch.randint(
            len(self.colours), shape, generator=self.generator, device=self.device
        )
        pixels = self.processes.share(pixels)
        return self.positions(pixels), self.colours.index_select(0, pixels)

    def step(self) -> None:
        self.trainer.training_step(*self.batch())

    def training_psnr(self) -> float:
        x, target = self.batch()
        return psnr(self.trainer.inference(x), target)

    def save(self, path: Path) -> None:
        step, state = self.trainer.n_steps, self.trainer.state_dict()
        Checkpoint(self.command, self.fingerprint, self.settings, step, state).save(path)

    def report(self) -> None:
        chunks = torch.arange(len(self.colours), device=self.device).split(INFERENCE_ROWS)
        result = torch.cat([self.trainer.inference(self.positions(pixels)) for pixels in chunks])
        path = self.args.output / "result.png"
        shape = (self.height, self.width, 3)
        write_side_by_side(path, self.colours.view(shape), result.view(shape))
        print(f"PSNR {psnr(result, self.colours):.2f} dB. The target and the result are in {path}")
        if self.is_linear:
            write_exr(path.with_suffix(".exr"), result.view(shape).cpu().numpy())
            print(f"The result in linear light is {path.with_suffix('.exr')}")
