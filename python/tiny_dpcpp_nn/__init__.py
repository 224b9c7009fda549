"""Fully-fused MLPs and input encodings for PyTorch, on Intel Arc, NVIDIA and any CPU."""

# First, since under `run` its import ends by importing the redirect, which needs whole modules.
import torch as _torch  # noqa: F401

from . import _stored_names, rays
from ._compat.drop_in import install_as_tinycudann
from ._compat.nerfacc import install_as_nerfacc
from ._graphs import graphed
from ._version import __version__ as __version__
from .amp import GradScaler
from .modules import (
    Encoding,
    Module,
    Network,
    NetworkWithInputEncoding,
    free_temporary_memory,
    supports_jit_fusion,
)
from .optim import Adam
from .trainer import Trainer, create_from_config

__all__ = [
    "Adam",
    "Encoding",
    "GradScaler",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "Trainer",
    "create_from_config",
    "free_temporary_memory",
    "graphed",
    "install_as_nerfacc",
    "install_as_tinycudann",
    "rays",
    "supports_jit_fusion",
]

_stored_names.install()
