"""Radiance fields in the style of Instant-NGP, learned from posed pictures. See docs/nerf.md."""

from ._evaluation import Score, evaluate
from ._model import Model, Rendering
from ._readers import load_scene
from ._scene import Scene, Views
from ._stored import load
from ._training import Trainer, train

__all__ = [
    "Model",
    "Rendering",
    "Scene",
    "Score",
    "Trainer",
    "Views",
    "evaluate",
    "load",
    "load_scene",
    "train",
]
