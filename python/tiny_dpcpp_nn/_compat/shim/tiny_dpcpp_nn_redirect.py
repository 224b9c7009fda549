"""torch calls `start` as it is imported, because the metadata beside this file asks it to."""

import importlib.util
import os
import sys
import warnings


def start() -> None:
    if not (kind := os.environ.get("TINY_DPCPP_NN_REDIRECT")):
        return
    if not importlib.util.find_spec("tiny_dpcpp_nn"):
        warnings.warn(
            f"tiny-dpcpp-nn run: CUDA calls are not redirected in {sys.executable}, which does not "
            "have tiny_dpcpp_nn installed",
            stacklevel=1,
        )
        return
    from tiny_dpcpp_nn._compat import redirect

    redirect.install(kind)
