"""Times networks in bfloat16 on the CPU, beside torch's layers under autocast."""

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import tiny_dpcpp_nn as tnn


def make_call(model: nn.Module, x: Tensor, trains: bool) -> Callable[[], None]:
    dy = torch.randn(x.shape, dtype=torch.bfloat16)

    def call() -> None:
        with torch.set_grad_enabled(trains), torch.autocast("cpu", torch.bfloat16):
            y = model(x)
        if trains:
            model.zero_grad()
            y.backward(dy)

    return call


def best_times(calls: list[Callable[[], None]], n_rounds: int) -> list[float]:
    """In ms. The calls take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(n_rounds):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], 1e3 * (time.perf_counter() - start))
    return best


def plain_layers(width: int, depth: int) -> nn.Module:
    pairs = [(nn.Linear(width, width, bias=False), nn.ReLU()) for _ in range(depth + 1)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["64x4", "128x4", "256x8"], metavar="WxD")
    parser.add_argument("--rows", nargs="+", type=int, default=[2**13, 2**16])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for shape in args.shapes:
        width, depth = map(int, shape.split("x"))
        config = {"n_neurons": width, "n_hidden_layers": depth}
        ours = tnn.Network(width, width, config, device="cpu", dtype=torch.bfloat16)
        models = [ours, plain_layers(width, depth)]
        for n_rows in args.rows:
            x = torch.rand(n_rows, width)
            for mode in ("infer", "train"):
                calls = [make_call(model, x, mode == "train") for model in models]
                ms, peer = best_times(calls, args.rounds)
                cells = f"{ours.backend} {ms:.3g} ms  torch {peer:.3g} ms ({peer / ms:.2f}x)"
                print(f"{shape:8}{n_rows:7} rows  {mode}  {cells}", flush=True)


if __name__ == "__main__":
    main()
