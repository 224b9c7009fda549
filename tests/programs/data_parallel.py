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
        expected = train(copy.deepcopy(model), x)
        got = train(torch.nn.parallel.DistributedDataParallel(model), x[rank::2])
        assert_close(got, expected, 1e-5)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(worker, (sys.argv[1],), 2, start_method="fork")
    print("done")
