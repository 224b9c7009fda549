"""Times a step of tiny_dpcpp_nn.Adam beside torch's fused Adam, on Instant-NGP's hash grid."""

import argparse
from collections.abc import Callable

import torch

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._cli.arguments import add_device_argument, choose_device
from tiny_dpcpp_nn._cli.bench.libraries import OURS, build
from tiny_dpcpp_nn._cli.bench.timing import measure
from tiny_dpcpp_nn._cli.bench.workloads import WORKLOADS, torch_adam

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    OURS: tnn.Adam,
    "torch": torch_adam,
}


def time_step(optimizer: torch.optim.Optimizer, params: torch.Tensor) -> str:
    times = measure(lambda _: optimizer.step(), [params])
    return " / ".join(str(times[key]) for key in ("ms", "device_ms") if key in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_device_argument(parser)
    device = choose_device(parser.parse_args().device)
    workload = next(workload for workload in WORKLOADS if workload.name == "nerf-density")
    model = build(OURS, workload, device).to(device)
    print(f"{model.params.numel():,} parameters, back end {model.backend}. Wall / device ms:")
    for n_rows in (2**10, 2**14, 2**18, None):
        if n_rows:
            model.zero_grad()
            model(workload.inputs(n_rows, device)).sum().backward()
        else:
            model.params.grad = torch.randn_like(model.params)
        touched = (model.params.grad != 0).float().mean()
        cells = [
            f"{name} {time_step(make(model.parameters()), model.params)}"
            for name, make in OPTIMIZERS.items()
        ]
        print(f"{n_rows or 'all':>6} rows, {touched:4.0%} touched:", *cells, sep="  ")


if __name__ == "__main__":
    main()
