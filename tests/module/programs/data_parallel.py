"""Two gloo processes must end with the parameters that one process reaches on the whole batch."""

import copy
import os
import sys

import torch
from torch import distributed

import tiny_dpcpp_nn as tnn
from support import assert_close, grid, mlp, randomize


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return torch.cat(list(model.parameters()))


def train_while_changing(model, x, group):
    """A part is unfrozen after the first step, and all are converted after the second."""
    config = {"loss": {"otype": "L2"}, "optimizer": {"otype": "SGD", "learning_rate": 0.1}}
    model = torch.nn.Sequential(copy.deepcopy(model), tnn.Network(3, 1, mlp(16, 1), device="cpu"))
    if group and group.rank():  # the first process's parameters count
        randomize(model[1])
    trainer = tnn.Trainer(model, config, process_group=group)
    for change in (lambda: model[0].requires_grad_(False), model.requires_grad_, model.double):
        change()
        trainer.training_step(x, x)
    return torch.cat(list(model.parameters()))


def worker(rank, folder):
    torch.set_num_threads(1)
    store = distributed.FileStore(f"{folder}/store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    for backend in ("cpu", "reference"):
        os.environ["TINY_DPCPP_NN_BACKEND"] = backend
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            tnn.Encoding(1, {"otype": "Frequency", "n_frequencies": 1}, device="cpu"),
            randomize(tnn.NetworkWithInputEncoding(2, 3, grid(), mlp(16, 1), device="cpu")),
            tnn.Encoding(3, {"otype": "Identity"}, device="cpu"),
        )
        assert {module.backend for module in model} == {backend}
        x = torch.rand(64, 1)
        got = train_while_changing(model, x[rank::2], distributed.group.WORLD)
        assert_close(got, train_while_changing(model, x, None), 1e-5)
        expected = train(copy.deepcopy(model), x)
        got = train(torch.nn.parallel.DistributedDataParallel(model), x[rank::2])
        assert_close(got, expected, 1e-5)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(worker, (sys.argv[1],), 2, start_method="fork")
    print("done")
