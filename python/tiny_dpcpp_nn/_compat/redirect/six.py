"""Stands in for `torch._six`, which torch 2.0 removed and sdfstudio and others still import."""

from math import inf, nan

__all__ = ["inf", "nan", "string_classes"]

string_classes = (str, bytes)
