"""Times Trainer and its optimizers beside a plain torch loop on the same model."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import torch

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._cli.arguments import add_device_argument, choose_device
from tiny_dpcpp_nn._cli.bench.timing import measure
from tiny_dpcpp_nn._cli.bench.workloads import torch_adam

GRID = {"otype": "HashGrid", "log2_hashmap_size": 15, "per_level_scale": 1.5}
NETWORK = {"n_neurons": 64, "n_hidden_layers": 2}
DECAY = {"otype": "ExponentialDecay", "decay_start": 10, "decay_interval": 10, "decay_base": 0.99}
OPTIMIZERS: dict[str, Any] = {
    "Adam": {},
    "EMA+decay": {"otype": "EMA", "nested": DECAY},
    **{name: {"otype": name} for name in ("SGD", "Batched", "Lookahead", "Novograd", "Shampoo")},
}


def layers(depth: int, width: int) -> torch.nn.Module:
    sizes = [2, *[width] * depth, 3]
    linears = [torch.nn.Linear(sizes[i], sizes[i + 1]) for i in range(depth + 1)]
    return torch.nn.Sequential(*[x for each in linears for x in (each, torch.nn.ReLU())][:-1])


MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "grid": lambda: tnn.NetworkWithInputEncoding(2, 3, GRID, NETWORK),
    "torch 8 x 64": functools.partial(layers, 8, 64),
}


def milliseconds(function: Callable[[], object], x: torch.Tensor) -> str:
    times = measure(lambda _: function(), [x])
    return " / ".join(str(times[key]) for key in ("ms", "device_ms") if key in times)


def time_steps(name: str, x: torch.Tensor, target: torch.Tensor, optimizers: list[str]) -> None:
    model = MODELS[name]().to(x.device)
    adam = torch_adam(model.parameters())

    def torch_step() -> None:
        adam.zero_grad()
        torch.nn.functional.mse_loss(model(x), target).backward()
        adam.step()

    cells = [f"torch's loop {milliseconds(torch_step, x)}"]
    for key in optimizers:
        config = {"loss": {"otype": "L2"}, "optimizer": OPTIMIZERS[key]}
        step = functools.partial(tnn.Trainer(model, config).training_step, x, target)
        for _ in range(12):
            step()
        cells.append(f"{key} {milliseconds(step, x)}")
    print(f"{name}, {len(x)} rows:", *cells, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_device_argument(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[2**8, 2**18])
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=list(OPTIMIZERS))
    args = parser.parse_args()
    device = choose_device(args.device)
    print("Wall / device ms a step")
    for name in MODELS:
        for n_rows in args.rows:
            x, target = (torch.rand(n_rows, n, device=device) for n in (2, 3))
            time_steps(name, x, target, args.optimizers)


if __name__ == "__main__":
    main()
