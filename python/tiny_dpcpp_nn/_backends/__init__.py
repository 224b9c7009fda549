"""Chooses, opens and checks a native back end, and calls it on plain tensors."""

from .choice import VARIABLE, Backend, default_device, requested, select

__all__ = ["VARIABLE", "Backend", "default_device", "requested", "select"]
