"""Compares a model's pictures with photographs."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._files.images import over, psnr, to_bytes
from . import _alignment as alignment
from ._depths import as_float
from ._model import Model
from ._scene import Views

# Of a picture's side. Wide slopes come first, to catch poses that are far off.
REACHES = (1 / 100, 1 / 100, 1 / 200, 1 / 200, 1 / 400, 1 / 400, 1 / 800, 1 / 800, 1 / 800)
GOOD_PSNR = 25  # is never too little, however plain the pictures


class Score(NamedTuple):
    psnr: float  # in dB, over the pixels that no mask hides. NaN if there are none.
    picture: Tensor  # [height, width, 3] bytes, on the host
    target: Tensor  # the same, of the photograph
    seconds: float  # that the picture took


def evaluate(model: Model, views: Views, *, align: bool = False) -> Iterator[Score]:
    """Scores each view. `align` first fits its pose and exposure to the unchanged model."""
    placement, device = model.placement, model.device
    cameras, background = views.scene_cameras, model.background.to(device)
    placed = placement.cameras_to_model(cameras)
    gains = placement.gains_at(placed.poses[:, :, 3], views.exposures)
    if align:
        for i, reach in enumerate(REACHES):
            pixels = alignment.draw_pixels(views, 2048 if device.type == "cpu" else 8192, i, device)
            corrections = alignment.measure(model, placed, gains, pixels, reach)
            rate = 1 / max(1, i + 4 - len(REACHES))  # The last three average their noise away.
            placed = alignment.move(placed, rate * corrections.motions)
            gains *= (rate * corrections.log_gains).exp()
        cameras = placement.cameras_to_scene(placed)

    for i, image in enumerate(views.images):
        start = time.perf_counter()
        colours = to_bytes(model.render(cameras, i, gains=gains[i]).colours)
        # A copy that does not block goes to pinned memory, which is several times as fast.
        picture = colours.to("cpu", non_blocking=True)
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        seconds = time.perf_counter() - start
        target, usable = over(as_float(image.to(device)), background), views.usable(i).to(device)
        errors = (colours / 255 - target.clamp(0, 1)).square().mean(2)
        decibels = -10 * ((errors * usable).sum() / usable.sum()).log10()
        yield Score(float(decibels), picture, to_bytes(target).cpu(), seconds)


def some_pixels(model: Model, views: Views) -> tuple[Tensor, Tensor]:
    """The model's colours and the pictures', at a few pixels of each view."""
    pixels = alignment.draw_pixels(views, 256, 0, torch.device("cpu"))
    rays = alignment.rays_through(model.placement.cameras_to_model(views.scene_cameras), pixels)
    is_usable = pixels.weights.flatten() > 0
    colours = model.trace(rays.to(model.device)).colours.cpu()
    return colours[is_usable], over(pixels.rgba.flatten(0, 1), model.background)[is_usable]


def shortfall(fault: str, colours: Tensor, targets: Tensor, margin: float) -> str | None:
    """The fault with its figures, unless the colours beat one flat colour by `margin` dB."""
    fit, flat = psnr(colours, targets), psnr(targets.mean(0), targets)
    is_short = fit < min(flat + margin, GOOD_PSNR)
    return f"{fault}: {fit:.1f} dB, where one flat colour gives {flat:.1f}" if is_short else None
