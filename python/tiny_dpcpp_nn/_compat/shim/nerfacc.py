"""Stands in for nerfacc in programs that `tiny-dpcpp-nn run` starts."""

import importlib.util
import sys

import tiny_dpcpp_nn
from tiny_dpcpp_nn._compat.drop_in import find_installed

del sys.modules[__name__]
tiny_dpcpp_nn.install_as_nerfacc()

# An old nerfacc was left in place, and this file is in front of it on the path.
if __name__ not in sys.modules and (spec := find_installed(__name__)) and spec.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
