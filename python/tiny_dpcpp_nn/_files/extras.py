"""The libraries that are installed only on request."""

import importlib
from typing import Any


def missing_extra(extra: str, purpose: str) -> ValueError:
    return ValueError(f"{purpose} needs an extra: pip install 'tiny-dpcpp-nn[{extra}]'")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error
