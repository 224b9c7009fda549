"""Float16 networks that are too wide to fuse, on torch's matrix products."""

from .executor import MatmulExecutor

__all__ = ["MatmulExecutor"]
