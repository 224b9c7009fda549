"""Stores a pickled trainer for every loss and optimizer that the release has.

Run it when one is added: python tests/stored/record_trainers.py tests/stored/trainers/N.pt
"""

import copy
import re
import sys

import torch

import tiny_dpcpp_nn as tnn

ENCODING = {"otype": "Grid", "n_levels": 1, "base_resolution": 2}
NETWORK = {"n_hidden_layers": 0, "output_activation": "Sigmoid"}
SETTINGS = {
    "ExponentialDecay": {"decay_start": 1, "decay_interval": 1, "decay_base": 0.5},
    "Average": {"n_samples": 2},
    "Batched": {"batch_size_multiplier": 3},
    "Lookahead": {"n_steps": 3},
    "Composite": {"nested": [{"n_params_to_optimize": 9}, {"otype": "SGD"}]},
}


def new_trainer(section, otype):
    part = {"otype": otype, **SETTINGS.get(otype, {})}
    config = {"encoding": ENCODING, "network": NETWORK, section: part}
    return tnn.create_from_config(2, 3, config, device="cpu")


def otypes(section):
    """As the error for an unknown one lists them."""
    try:
        new_trainer(section, "?")
    except ValueError as error:
        return re.search("one of (.*), but", str(error))[1].split(", ")


def main():
    torch.manual_seed(0)
    x, target, cases = torch.rand(8, 2), torch.rand(8, 3), {}
    for section in ("loss", "optimizer"):
        for otype in otypes(section):
            trainer = new_trainer(section, otype)
            for _ in range(2):
                trainer.training_step(x, target)
            later = copy.deepcopy(trainer)
            loss = later.training_step(x, target)
            cases[otype] = (trainer, loss, later.inference_model.params.detach())
    with open(sys.argv[1], "xb") as file:
        torch.save({"x": x, "target": target, "cases": cases}, file)


if __name__ == "__main__":
    main()
