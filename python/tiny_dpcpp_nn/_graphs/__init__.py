"""Replays a whole training step as one launch, with torch's graphs."""

from .context import is_graphed, is_in_foreign_graph, mark_unusual, on_host, once_a_step
from .step import Graphed, graphed

__all__ = [
    "Graphed",
    "graphed",
    "is_graphed",
    "is_in_foreign_graph",
    "mark_unusual",
    "on_host",
    "once_a_step",
]
