"""Opens the GPU back ends, with the libraries that belong to the installed torch."""

from .cuda import open_cuda
from .sycl import open_sycl

__all__ = ["open_cuda", "open_sycl"]
