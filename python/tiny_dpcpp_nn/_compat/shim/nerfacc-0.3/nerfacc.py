"""Stands in for nerfacc 0.3 in programs that `tiny-dpcpp-nn run` starts."""

import tiny_dpcpp_nn

tiny_dpcpp_nn.install_as_nerfacc("0.3")
