"""Time what the host adds to a small training call, and to a step of the trainer."""

import argparse
import statistics
from typing import Any

import torch
from torch import Tensor

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._cli.arguments import add_device_argument, choose_device
from tiny_dpcpp_nn._cli.bench.libraries import OURS, build
from tiny_dpcpp_nn._cli.bench.timing import measure
from tiny_dpcpp_nn._cli.bench.workloads import WORKLOADS, make_call

N_ROUNDS = 3


class _Allocate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, params: Tensor, n_outputs: int, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(x, params)
        return x.new_empty((len(x), n_outputs), dtype=dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return None, torch.empty_like(ctx.saved_tensors[1]), None, None


class _Launch(torch.autograd.Function):
    """As many launches as a module's call has, with next to no work."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        return _Allocate.forward(ctx, *arguments).zero_()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return None, torch.empty_like(ctx.saved_tensors[1]).zero_().zero_(), None, None


class Floor(torch.nn.Module):
    """What torch itself costs: an autograd function in the module's place."""

    def __init__(self, module: tnn.Module, function: Any) -> None:
        super().__init__()
        self.function = function
        self.params, self.output = module.params, (module.n_output_dims, module.output_dtype)

    def forward(self, x: Tensor) -> Any:
        return self.function.apply(x, self.params, *self.output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_device_argument(parser)
    device = choose_device(parser.parse_args().device)
    workloads = {workload.name: workload for workload in WORKLOADS}

    small = workloads["small-batch"]
    # On a CPU the host does the arithmetic too, so there is next to none.
    inputs = [small.inputs(1 if device.type == "cpu" else small.n_rows(device), device)]
    module = build(OURS, small, device).to(device)
    models = (module, Floor(module, _Allocate), Floor(module, _Launch))
    calls = [make_call(model, "train", inputs[0]) for model in models]
    rounds = [[measure(call, inputs, False)["ms"] for call in calls] for _ in range(N_ROUNDS)]
    ours, floor, launches = map(statistics.median, zip(*rounds, strict=True))
    print(f"small-batch train on {module.backend}: {ours} ms")
    print(f"  {ours / floor:.2f} times the {floor} ms of a function that only allocates")
    print(f"  {ours / launches:.2f} times the {launches} ms of one that also fills three times")

    image = workloads["image"]
    config = {"encoding": image.encoding, "network": image.network, "loss": {"otype": "L2"}}
    trainer = tnn.create_from_config(image.n_inputs, image.n_outputs, config, device=device)
    inputs = [image.inputs(image.n_rows(device), device) for _ in range(3)]
    target = torch.rand(len(inputs[0]), image.n_outputs, device=device)
    print(
        "Trainer.training_step on image:",
        measure(lambda x: trainer.training_step(x, target), inputs),
    )


if __name__ == "__main__":
    main()
