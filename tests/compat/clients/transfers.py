"""Moves between host and device, which copy exactly where CUDA's do.

tests/compat/test_run.py runs these tests under `tiny-dpcpp-nn run`. They hold on CUDA too.
"""

import copy

import numpy as np
import pytest
import tinycudann as tcnn
import torch
from torch import nn

NETWORK = {"n_neurons": 16, "n_hidden_layers": 1}


def on_device():
    return torch.ones(4, device="cuda")


def by_default(make):
    with torch.device("cuda"):
        return make()


HOST_TENSORS = {
    "made": lambda: torch.ones(4),
    "computed": lambda: torch.ones(4) * 1,
    "view": lambda: torch.ones(2, 4)[1],
    "numpy": lambda: torch.from_numpy(np.ones(4, np.float32)),
    "returned": lambda: on_device().cpu(),
    "pinned": lambda: torch.ones(4).pin_memory(),
}
DEVICE_TENSORS = {
    "made": on_device,
    "moved": lambda: torch.ones(4).cuda(),
    "view": lambda: torch.ones(2, 4).cuda()[1].detach(),
    "like": lambda: torch.ones_like(on_device()),
    "new": lambda: on_device().new_ones(4),
    "beside": lambda: torch.ones(4, device=on_device().device),
    "typed": lambda: torch.cuda.FloatTensor([1] * 4),
}
UNTRACED_DEVICE_TENSORS = {
    "computed": lambda: on_device() * 1,
    "copied": lambda: copy.deepcopy(on_device()),
    "by default": lambda: by_default(lambda: torch.ones(4)),
}
TO_DEVICE = {
    "cuda": lambda x: x.cuda(),
    "name": lambda x: x.to("cuda"),
    "keyword": lambda x: x.to(device=torch.device("cuda:0"), non_blocking=True),
    "number": lambda x: x.to(0, torch.float32),
    "its device": lambda x: x.to(on_device().device),
    "a result's device": lambda x: x.to((on_device() * 1).device),
    "tensor": lambda x: x.to(on_device()),
    "type_as": lambda x: x.type_as(on_device()),
    "type": lambda x: x.type(torch.cuda.FloatTensor),
    "as_tensor": lambda x: torch.as_tensor(x, device="cuda"),
    "asarray": lambda x: torch.asarray(x, device="cuda"),
}
TO_HOST = {
    "cpu": lambda x: x.cpu(),
    "name": lambda x: x.to("cpu"),
    "keyword": lambda x: x.to(device=torch.device("cpu")),
    "an array's device": lambda x: x.to(torch.from_numpy(np.ones(1)).device),
    "its device": lambda x: x.to(torch.ones(1).device),
    "tensor": lambda x: x.to(torch.ones(1)),
    "type": lambda x: x.type(torch.FloatTensor),
    "as_tensor": lambda x: torch.as_tensor(x, device="cpu"),
    "numpy": lambda x: x.detach().cpu().numpy(),
    "forced": lambda x: x.numpy(force=True),
}


def is_shared(make, move):
    x = make()
    moved = move(x)
    moved /= 2
    x += 2
    assert (x.tolist(), moved.tolist()) in (([3] * 4, [0.5] * 4), ([2.5] * 4, [2.5] * 4))
    return x.tolist() == moved.tolist()


@pytest.mark.parametrize("move", TO_DEVICE)
def test_a_move_to_the_device_copies(move):
    assert [name for name, make in HOST_TENSORS.items() if is_shared(make, TO_DEVICE[move])] == []


@pytest.mark.parametrize("move", TO_HOST)
def test_a_move_to_the_host_copies(move):
    tensors = DEVICE_TENSORS | UNTRACED_DEVICE_TENSORS
    assert [name for name, make in tensors.items() if is_shared(make, TO_HOST[move])] == []


@pytest.mark.parametrize("move", TO_DEVICE)
def test_what_is_on_the_device_stays(move):
    shared = [name for name, make in DEVICE_TENSORS.items() if is_shared(make, TO_DEVICE[move])]
    assert shared == list(DEVICE_TENSORS)


@pytest.mark.parametrize("move", TO_HOST)
def test_what_is_on_the_host_stays(move):
    for name in ("made", "view", "numpy", "returned"):
        assert is_shared(HOST_TENSORS[name], TO_HOST[move]), name


def test_a_program_is_told_where_a_tensor_is():
    for x in (torch.ones(1), on_device().cpu(), torch.ones(1).new_ones(1)):
        assert (x.is_cuda, x.get_device(), x.type()) == (False, -1, "torch.FloatTensor")
    assert all(make().is_cuda for make in (DEVICE_TENSORS | UNTRACED_DEVICE_TENSORS).values())


def test_arrays_and_pinned_memory_are_copied():
    array = np.ones(2, np.float32)
    torch.as_tensor(array, device="cuda").zero_()
    by_default(lambda: torch.as_tensor(array)).zero_()
    torch.cuda.FloatTensor(array).zero_()
    torch.from_numpy(array).pin_memory().zero_()
    torch.from_numpy(array).untyped_storage().cuda().fill_(0)
    assert array.tolist() == [1, 1]
    torch.as_tensor(array).zero_()
    assert array.tolist() == [0, 0]


MODELS = {
    "moved": lambda: nn.Linear(2, 1).cuda(),
    "to": lambda: nn.Linear(2, 1).to(on_device().device),
    "made there": lambda: nn.Linear(2, 1, device="cuda"),
    "copied": lambda: copy.deepcopy(nn.Linear(2, 1).cuda()),
    "tinycudann": lambda: tcnn.Network(2, 1, NETWORK),
}


def train(model, optimizer):
    model(torch.ones(3, 2).cuda()).float().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("name", MODELS)
def test_a_snapshot_does_not_follow_the_training(name):
    model = MODELS[name]()
    parameter = next(model.parameters())
    optimizer = torch.optim.SGD([p.cuda() for p in model.parameters()], 0.1)
    before = parameter.tolist()
    snapshots = [next(v.cpu() for v in model.state_dict().values()), parameter.to("cpu")]
    train(model.cuda(), optimizer)
    assert parameter.tolist() != before
    assert [snapshot.tolist() for snapshot in snapshots] == [before, before]


def test_a_module_takes_copies_both_ways():
    data, model = torch.ones(1, 2), nn.Linear(2, 1)
    model.weight = nn.Parameter(data)
    optimizer = torch.optim.Adam(model.parameters(), 0.5)
    train(model.cuda(), optimizer)
    live = model.state_dict()["weight"]
    train(model.to("cuda"), optimizer)
    model.cpu().weight.data.fill_(7)
    assert data.tolist() == [[1, 1]]
    assert live.tolist()[0] == pytest.approx([0, 0], abs=0.05)


def test_an_optimizer_copies_the_state_that_it_loads():
    model = nn.Linear(2, 1, bias=False).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    stored = optimizer.state_dict() | {"state": {0: {"momentum_buffer": torch.ones(1, 2)}}}
    optimizer.load_state_dict(stored)
    train(model, optimizer)
    assert stored["state"][0]["momentum_buffer"].tolist() == [[1, 1]]


def test_gradients_cross_a_move():
    x = torch.ones(2, requires_grad=True)
    moved = x.cuda()
    moved *= 3
    moved.cpu().sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1], [3, 3])


def test_a_default_device_copies_what_is_converted():
    host = torch.ones(4)
    by_default(lambda: torch.as_tensor(host)).div_(2)
    assert host.tolist() == [1] * 4
