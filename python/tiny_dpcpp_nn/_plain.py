"""The names under which stored pickles know the classes of `to_torch()`."""

from ._module.conversion import TorchActivation as PlainActivation
from ._module.conversion import TorchEncoding as PlainEncoding

__all__ = ["PlainActivation", "PlainEncoding"]
