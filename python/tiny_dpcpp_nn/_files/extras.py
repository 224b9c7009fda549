"""The libraries that are installed only on request."""

import importlib
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"pip install 'tiny-dpcpp-nn[{extra}]'"
        raise ValueError(f"{purpose} needs an extra: {advice} ({error})") from None
