"""Reads a loss's config."""

from typing import Any

from .._model.config.reader import Reader
from .._reference import losses


def parse_loss(config: Any) -> losses.Loss:
    reader = Reader("loss", config)
    loss = reader.choice("otype", "RelativeL2", losses.LOSSES)
    reader.warn_of_near_misses()
    return loss


def __getattr__(name: str) -> Any:
    """Stored trainers name their loss by this file's path."""
    return getattr(losses, name)
