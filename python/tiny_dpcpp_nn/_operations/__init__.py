"""The kernels that are not part of a model, as functions of tensors. Autograd is dealt with above.

Importing this package declares them all, so that `OPERATIONS` is whole.
"""

from .._backends.operation import OPERATIONS
from . import adam, cameras, courses, features, loss, rays

__all__ = ["OPERATIONS", "adam", "cameras", "courses", "features", "loss", "rays"]
