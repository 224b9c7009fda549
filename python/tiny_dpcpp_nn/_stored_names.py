"""The names by which stored pickles know classes and functions that have since moved."""

import sys
from importlib import import_module
from types import ModuleType

# Each name as a release pickled it, and where it is today. Both are relative to this package.
MOVED = {
    "_plain.PlainActivation": "_module.conversion.TorchActivation",
    "_plain.PlainEncoding": "_module.conversion.TorchEncoding",
}


def install() -> None:
    """Puts each of them where pickle will look for it, in a stand-in if its module is gone."""
    for stored, current in MOVED.items():
        old_module, _, old_name = f"{__package__}.{stored}".rpartition(".")
        module, _, name = f"{__package__}.{current}".rpartition(".")
        value = getattr(import_module(module), name)
        setattr(sys.modules.setdefault(old_module, ModuleType(old_module)), old_name, value)
