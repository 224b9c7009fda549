"""Stands in for tinycudann in programs that `tiny-dpcpp-nn run` starts."""

import tiny_dpcpp_nn

tiny_dpcpp_nn.install_as_tinycudann()
