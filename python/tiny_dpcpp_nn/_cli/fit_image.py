"""Learn a picture as a function from pixel position to colour.

Writes a PNG of the target beside the result.
"""

import argparse
import hashlib
import math
from pathlib import Path
from typing import Any

import torch

from .._files.checkpoint import Checkpoint
from .._files.exr import is_exr, write_exr
from .._files.images import over, psnr, read_image, write_side_by_side
from .._training.defaults import adam_with_decay
from ..modules import NetworkWithInputEncoding
from ..trainer import Trainer
from .processes import Team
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
        self, args: argparse.Namespace, device: torch.device, team: Team, saved: Checkpoint | None
    ) -> None:
        super().__init__(args, device, team, saved)
        image = over(read_image(args.image), 1.0)
        self.height, self.width, _ = image.shape
        self.colours = image.flatten(0, 1).to(device)
        self.data_id = (
            f"{self.width}x{self.height} {hashlib.sha256(image.numpy().data).hexdigest()}"
        )
        self.description = f"{args.image.name} ({self.width} x {self.height})"
        self.finest_resolution = max(self.width, self.height) / 2
        self.is_exr = is_exr(args.image)
        if args.steps is None:
            args.steps = 1000
        if args.batch_size is None:
            args.batch_size = 2**14 if device.type == "cpu" else 2**18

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
            "optimizer": adam_with_decay(self.args.steps),
        }

    def build_model(self, config: dict[str, Any]) -> torch.nn.Module:
        return NetworkWithInputEncoding(
            2,
            3,
            config["encoding"],
            config["network"],
            self.args.seed,
            device=self.device,
            output_dtype=torch.float32,
        )

    def positions(self, pixels: torch.Tensor) -> torch.Tensor:
        """The centres, in [0, 1], of the pixels with these indices."""
        x = (pixels % self.width + 0.5) / self.width
        y = (pixels // self.width + 0.5) / self.height
        return torch.stack([x, y], 1)

    def batch(self, step: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (max(self.args.batch_size, self.team.size),)
        pixels = torch.randint(len(self.colours), shape, generator=generator, device=self.device)
        pixels = self.team.share(pixels)
        return self.positions(pixels), self.colours.index_select(0, pixels)

    def report(self, trainer: Trainer) -> None:
        chunks = torch.arange(len(self.colours), device=self.device).split(INFERENCE_ROWS)
        result = torch.cat([trainer.inference(self.positions(pixels)) for pixels in chunks])
        path = self.args.output / "result.png"
        shape = (self.height, self.width, 3)
        write_side_by_side(path, self.colours.view(shape), result.view(shape))
        print(f"PSNR {psnr(result, self.colours):.2f} dB. The target and the result are in {path}")
        if self.is_exr:
            write_exr(path.with_suffix(".exr"), result.view(shape).cpu().numpy())
            print(f"The result in linear light is {path.with_suffix('.exr')}")
