"""Radiance fields in the style of Instant-NGP, learned from posed pictures. See docs/nerf.md."""

from ._evaluation import Score, evaluate
from ._export import CameraPath, read_cameras, write_frames, write_mesh, write_video
from ._model import Model, Rendering
from ._readers import load_scene
from ._scene import Scene, Views
from ._stored import load
from ._training import Trainer, train
from ._viewer import Viewer

__all__ = [
    "CameraPath",
    "Model",
    "Rendering",
    "Scene",
    "Score",
    "Trainer",
    "Viewer",
    "Views",
    "evaluate",
    "load",
    "load_scene",
    "read_cameras",
    "train",
    "write_frames",
    "write_mesh",
    "write_video",
]
