"""Times what `tiny-dpcpp-nn run` adds to a program's start, and to each call that it replaces.

Each figure is the least processor time of several tries, on one thread.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import timeit

COMMAND = "from tiny_dpcpp_nn_command import main; main()"
# `device` is "cuda" under the redirect, and x and layer are on it.
CALLS = (
    "x + x",
    "x.device",
    "x.is_cuda",
    "x[index]",
    "torch.zeros(8, device=device)",
    "torch.zeros_like(x)",
    "x.to(torch.float16)",
    "x.to(device)",
    "x.to(x.device)",
    "layer(x)",
    "with torch.autocast(kind): pass",
    "import math",
)


def time_calls(device: str) -> dict[str, float]:
    import tiny_dpcpp_nn as tnn  # isort: skip
    import torch

    layer = tnn.Network(8, 1, {"n_neurons": 16, "n_hidden_layers": 1}, device=device)
    x = torch.ones(1, 8, device=device)
    names = {"torch": torch, "device": device, "kind": device, "x": x, "layer": layer}
    names["index"] = torch.zeros(1, dtype=torch.long, device=device)
    timers = {call: timeit.Timer(call, timer=time.process_time, globals=names) for call in CALLS}
    return {call: min(timer.repeat(9, 1000)) * 1e3 for call, timer in timers.items()}


def time_start(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*command, "-c", "import tiny_dpcpp_nn"], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "xpu"), default="cpu")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(time_calls(args.child)))
        return
    os.environ["OMP_NUM_THREADS"] = "1"
    run = [sys.executable, "-c", COMMAND, "run", "--device", args.device]
    commands = {args.device: [sys.executable], "cuda": [*run, sys.executable]}
    columns = []
    for device, command in commands.items():
        start = {"start, in seconds": min(time_start(command) for _ in range(3))}
        printed = subprocess.check_output([*command, __file__, "--child", device])
        columns.append(start | json.loads(printed))
    print(f"{'Calls in microseconds':<36}{'plain':>8}{'run':>8}")
    for row in columns[0]:
        print(f"{row:<36}{columns[0][row]:8.2f}{columns[1][row]:8.2f}")


if __name__ == "__main__":
    main()
