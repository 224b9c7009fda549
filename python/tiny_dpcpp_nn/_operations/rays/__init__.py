"""The kernels of `tiny_dpcpp_nn.rays`."""

from . import compositing, marching

__all__ = ["compositing", "marching"]
