"""Against nerfacc 0.5.3 on an H100.

A march is compared through sums along each ray, to 2%, since rounding moves single samples across
cell walls; with a cone to 4%, since how steps grow in empty cells is left open. The proposal loss
gets 2%, and all else 0.02%.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from ray_cases import CASES, Draw

from support import assert_close
from tiny_dpcpp_nn import rays

RECORDED = dict(np.load(Path(__file__).parents[1] / "recorded" / "rays.npz"))


@pytest.mark.parametrize("name", CASES)
def test_case_gives_what_nerfacc_gave(device, name):
    results = CASES[name](rays, Draw(int(RECORDED["seed"]), device))
    assert {f"{name}/{key}" for key in results} == {k for k in RECORDED if k.startswith(f"{name}/")}
    for key, got in results.items():
        tolerance = 0.04 if name == "march_cone" else 0.02 if key.startswith("march_") else 2e-4
        assert_close(got, torch.as_tensor(RECORDED[f"{name}/{key}"]), tolerance, key)
