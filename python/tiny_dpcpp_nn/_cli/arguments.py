"""Argument types that several commands share."""

import argparse
from collections.abc import Callable

import torch

from .. import _backends


def at_least(low: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} up, not {text!r}")
        return int(text)

    return whole_number


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as xpu, cuda:1 or cpu (default: the best present)")


def choose_device(name: str | None, default_index: int = 0) -> torch.device:
    """Checks that the device exists, and makes it the current one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    n_devices = torch.accelerator.device_count() if accelerator else 0
    kind = accelerator.type if accelerator else "cpu"
    best = _backends.default_device(_backends.requested()).type
    wanted, _, index = (name or best).lower().partition(":")
    if wanted == "cpu":
        return torch.device("cpu")
    present = [f"{kind}:{i}" for i in range(n_devices)]
    if (full_name := f"{wanted}:{index or default_index}") not in present:
        raise ValueError(
            f"there is no device {full_name if index or wanted == kind else wanted}: "
            f"torch {torch.__version__} finds {', '.join([*present, 'cpu'])}"
        )
    device = torch.device(full_name)
    if n_devices > 1:
        torch.accelerator.set_device_index(device)
    return device
