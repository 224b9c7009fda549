"""An Instant-NGP style radiance field, built on the public modules."""

from ._readers import load_scene
from ._scene import Scene, Views

__all__ = ["Scene", "Views", "load_scene"]
