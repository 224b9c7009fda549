"""Stores this release's pickles and state dicts, which every later release must load.

Run it once for each release: PYTHONPATH=tests python tests/stored/record.py
"""

from pathlib import Path

import torch

import tiny_dpcpp_nn as tnn
from support import grid, mlp, randomize, reference_of

COMPOSITE = {
    "otype": "Composite",
    "nested": [grid(n_dims_to_encode=2), {"otype": "SphericalHarmonics", "degree": 2}],
}
ARGUMENTS = {
    "Network": {"n_output_dims": 3, "network_config": mlp(32, 1, "SiLU", "Sigmoid", bias=True)},
    "Encoding": {"encoding_config": COMPOSITE},
    "NetworkWithInputEncoding": {
        "n_output_dims": 2,
        "encoding_config": COMPOSITE,
        "network_config": mlp(32, 1, "Squareplus"),
    },
}


def main():
    folder = Path(__file__).with_name(tnn.__version__)
    folder.mkdir()
    torch.manual_seed(0)
    modules, cases = {}, {}
    for name, arguments in ARGUMENTS.items():
        arguments = {"n_input_dims": 5, **arguments}
        module = modules[name] = randomize(getattr(tnn, name)(**arguments, device="cpu"))
        x = torch.rand(16, 5)
        y = reference_of(module)(x).detach()
        cases[name] = {"arguments": arguments, "state_dict": module.state_dict(), "x": x, "y": y}
    modules["to_torch"] = modules["NetworkWithInputEncoding"].to_torch()
    torch.save(modules, folder / "modules.pt")
    torch.save(cases, folder / "state_dicts.pt")


if __name__ == "__main__":
    main()
