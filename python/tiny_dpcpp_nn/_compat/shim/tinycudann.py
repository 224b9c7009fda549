"""Stands in for tinycudann in programs that `tiny-dpcpp-nn run` starts."""

import sys

import tiny_dpcpp_nn

del sys.modules[__name__]
tiny_dpcpp_nn.install_as_tinycudann()
