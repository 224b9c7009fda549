"""Stores this release's pickles and state dicts, which every later release must load.

Run it for each new version or format: PYTHONPATH=tests python tests/stored/record.py
"""

from pathlib import Path

import torch

import tiny_dpcpp_nn as tnn
from support import grid, mlp, randomize, reference_of
from tiny_dpcpp_nn._module.pickles import FORMAT

COMPOSITE = {
    "otype": "Composite",
    "nested": [
        grid(dims_to_encode=[0, 4], bounds=[-1, 1]),
        {"otype": "SphericalHarmonics", "degree": 2, "dims_to_encode": [1, 2, 3]},
    ],
}
ARGUMENTS = {
    "Network": {"n_output_dims": 3, "network_config": mlp(32, 1, "SiLU", "Sigmoid", bias=True)},
    "Encoding": {"encoding_config": COMPOSITE},
    "NetworkWithInputEncoding": {
        "n_output_dims": 2,
        "encoding_config": COMPOSITE,
        "network_config": mlp(32, 2, "Softplus", softplus_beta=3, skip_layers=[1]),
    },
}


def main():
    folder = Path(__file__).with_name(f"{tnn.__version__}-format-{FORMAT}")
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
