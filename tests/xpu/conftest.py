"""These tests need an xpu device: an Intel GPU, or the stand-in that `make test-xpu` supplies."""

import os

import pytest
import torch


@pytest.fixture(autouse=True)
def _needs_xpu():
    if not torch.xpu.is_available():
        assert "TDNN_STAND_IN_XPU" not in os.environ, "the stand-in did not load"
        pytest.skip("torch finds no xpu device. `make test-xpu` supplies a stand-in")
