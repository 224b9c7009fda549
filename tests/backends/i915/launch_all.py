"""Launches each kind of kernel, as on torch's queue, and prints what the mock GPU saw as JSON.

With --one, it takes only the first operation.
"""

import ctypes
import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from dry_run import derivative_passes, passes

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn import _native
from tiny_dpcpp_nn._backends import Backend, ahead, tuning
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.operation import OPERATIONS
from tiny_dpcpp_nn._backends.sycl import cpu_launcher

POOL_BYTES = 1 << 30
GRID = {"otype": "HashGrid", "n_levels": 4, "log2_hashmap_size": 8}
NETWORK = {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 2}
MODULES = [
    tnn.NetworkWithInputEncoding(3, 4, GRID, NETWORK, device="meta"),
    *(tnn.Encoding(3, x, device="meta") for x in (GRID, {"otype": "SphericalHarmonics"})),
    tnn.Encoding(3, {"otype": "Frequency"}, device="meta"),
    tnn.NetworkWithInputEncoding(3, 4, {"otype": "Frequency"}, NETWORK, device="meta"),
]
LARGE_GRID = {**GRID, "log2_hashmap_size": 19, "base_resolution": 128}
LARGE = tnn.Encoding(3, LARGE_GRID, device="meta")._spec
NARROW = tnn.Network(3, 4, NETWORK, device="meta")._spec
WIDE = tnn.Network(3, 4, {**NETWORK, "n_neurons": 256}, device="meta")._spec

mock = ctypes.CDLL(None)
launcher = str(cpu_launcher().path)
torchs = _native.SyclQueue(launcher, cpu=False)
native = _native.SyclQueue(launcher, torchs.address).backend()
backend = Backend("sycl", torch.device("cpu"), None, native, lambda: torchs.address)
other_plans = tuning.with_choices(backend, {"casts_table": True, "local_backward": True})
pool_address, pool_owner = torchs.allocate(POOL_BYTES)
# The driver sees no pointer inside a kernel's arguments, so it must keep all memory in reach.
unnamed_address, unnamed_owner = torchs.allocate(1 << 24)


class InDeviceMemory(torch.overrides.TorchFunctionMode):
    """Gives new tensors an address on the GPU, where the host must not touch them."""

    def __init__(self):
        self.used = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if "empty" not in function.__name__ or not result.numel():
            return result
        size = result.untyped_storage().nbytes()
        memory = (ctypes.c_char * size).from_address(pool_address + self.used)
        self.used += size + -size % 256
        assert self.used <= POOL_BYTES
        flat = torch.frombuffer(memory, dtype=result.dtype)
        return flat.as_strided(result.shape, result.stride())


def launch_with_slopes(spec, n_rows):
    """A large grid keeps them for an x that requires a gradient."""
    executor = NativeExecutor(spec, torch.float16, torch.float16, backend)
    x, params = torch.empty(n_rows, spec.n_inputs).requires_grad_(), torch.empty(spec.n_params)
    y, kept = executor.forward(x, params, True)
    assert kept.private, "this grid keeps no slopes"
    executor.backward(x, params, y, None, kept, (True, False, False))


def launch_all():
    is_short = "--one" in sys.argv
    for module, n_rows in itertools.product([] if is_short else MODULES, (301, 1 << 16)):
        with InDeviceMemory():
            list(passes(native, module._spec, torch.float16, n_rows, torchs.address))
    if not is_short:
        with InDeviceMemory():
            launch_with_slopes(LARGE, 301)
            next(passes(other_plans.native, LARGE, torch.float16, 1 << 19, torchs.address))
            list(passes(other_plans.native, NARROW, torch.float16, 301, torchs.address))
            list(passes(native, WIDE, torch.float16, 301, torchs.address))
            derivative_passes(native, MODULES[0]._spec.network, torch.float16, 301, torchs.address)
    for operation in list(OPERATIONS.values())[: 1 if is_short else None]:
        arguments = operation.example()
        with InDeviceMemory():
            operation.launch(backend, arguments)


if "--one" not in sys.argv:  # The driver compiles these on other threads, beside the launches.
    ahead.start(backend, [])
launch_all()
torchs.wait()
seen = {
    "device": native.description(),
    "n_launches": mock.mock_n_launches(),
    "reaches_tensors": bool(mock.mock_is_resident(ctypes.c_uint64(unnamed_address))),
}

# On a stalled GPU, a launch that waited would never return, and a wait must not.
mock.mock_stall(True)
launch_all()
with ThreadPoolExecutor(1) as pool:
    waiting = pool.submit(torchs.wait)
    seen["has_waited"] = not wait([waiting], timeout=0.2).done
    mock.mock_stall(False)
    waiting.result()

print(json.dumps(seen))
