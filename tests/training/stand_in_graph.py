"""Graphs for the CPU, so that `graphed` can be tested with no GPU.

As a GPU's, one holds addresses and numbers, runs no Python when it is replayed, changes nothing
while it is captured, and cannot read a value on the host.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tiny_dpcpp_nn import _torch_internals
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.operation import Operation
from tiny_dpcpp_nn._graphs import devices
from tiny_dpcpp_nn.rays import _arguments, _packing

WAITS = ("_local_scalar_dense", "nonzero", "masked_select")


def address(tensor):
    """The same memory, whatever becomes of the tensor."""
    view = torch.empty(0, dtype=tensor.dtype)
    return view.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


class StandInGraph(TorchDispatchMode):
    capturing = None

    def __init__(self):
        super().__init__()
        self.launches, self.originals = [], {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name in WAITS or (name == "lift_fresh" and args[0].dim()):  # a copy from the host
            raise RuntimeError("called a synchronizing operation")
        if function.is_view or function.namespace == "profiler":
            return function(*args, **kwargs or {})
        return self.record(function, args, kwargs or {})

    def record(self, function, args, kwargs):
        with _disable_current_modes():
            held = tree_map_only(torch.Tensor, address, (args, kwargs))
            for tensor in tree_leaves(held):
                if isinstance(tensor, torch.Tensor):
                    storage = tensor.untyped_storage()
                    if storage.data_ptr() not in self.originals:
                        self.originals[storage.data_ptr()] = storage, storage.clone()
            result = function(*args, **kwargs)
            self.launches.append((function, *held, tree_map_only(torch.Tensor, address, result)))
        return result

    def replay(self):
        for function, args, kwargs, results in self.launches:
            found = tree_leaves(function(*args, **kwargs))
            for kept, new in zip(tree_leaves(results), found, strict=True):
                if isinstance(kept, torch.Tensor):
                    kept.copy_(new)


def capture(device, memory, work, generators):
    graph, random = StandInGraph(), torch.get_rng_state()
    StandInGraph.capturing = graph
    try:
        with graph:
            work()
    finally:
        StandInGraph.capturing = None
        torch.set_rng_state(random)
        for storage, original in graph.originals.values():
            storage.copy_(original)
    return graph


def native_launch(function):
    def launch(*args):
        graph = StandInGraph.capturing
        return function(*args) if graph is None else record(graph, args)

    # Apart from `launch`, which `graphed` observes: there, getattr would make it watch everything.
    def record(graph, args):
        # Whether x requires a gradient decides what forward keeps, and an address does not tell.
        flags = [getattr(each, "requires_grad", False) for each in args]

        def with_flags(*args):
            pairs = zip(args, flags, strict=True)
            return function(*[x.detach().requires_grad_() if flag else x for x, flag in pairs])

        return graph.record(with_flags, args, {})

    return launch


class Capturing:
    """In the place of torch.cuda."""

    @staticmethod
    def is_current_stream_capturing():
        return StandInGraph.capturing is not None


def install(monkeypatch):
    def random_state(device):
        state = torch.get_rng_state()
        return lambda: torch.set_rng_state(state)

    count_modes = _torch_internals._n_dispatch_modes
    replacements = {
        "accelerator": lambda: torch.device("cpu"),
        "has_graphs": lambda device: True,
        "is_trusted": lambda device: True,
        "new_memory": lambda device: object(),
        "random_state": random_state,
        "capture": capture,
    }
    for name, value in replacements.items():
        monkeypatch.setattr(devices, name, value)
    monkeypatch.setitem(_torch_internals.GRAPH_MODULES, "cpu", Capturing)
    monkeypatch.setattr(
        _torch_internals,
        "_n_dispatch_modes",
        lambda: 0 if StandInGraph.capturing else count_modes(),
    )
    for owner, name in (
        (NativeExecutor, "forward"),
        (NativeExecutor, "backward"),
        (Operation, "launch"),
    ):
        monkeypatch.setattr(owner, name, native_launch(getattr(owner, name)))
    # The calls of `rays` check a CPU's indices, which on a GPU they leave to the kernels.
    is_eager = _arguments.is_eager
    monkeypatch.setattr(
        _arguments, "is_eager", lambda *x: not StandInGraph.capturing and is_eager(*x)
    )
    checked = _packing._runs_of
    monkeypatch.setattr(
        _packing,
        "_runs_of",
        lambda *x: (_packing.find_runs_op if StandInGraph.capturing else checked)(*x),
    )
    # torch's optimizers know which devices have graphs.
    for name in ("adam", "rmsprop"):
        module = __import__(f"torch.optim.{name}", fromlist=["_"])
        monkeypatch.setattr(module, "_get_capturable_supported_devices", lambda **_: ["cpu"])
