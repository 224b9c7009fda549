"""Gives a CPU build of torch an xpu device, in every Python that has this folder on its path.

torch.xpu stays torch's own code. This supplies the native functions that it calls, over the library
that TDNN_STAND_IN_XPU names. The device has no float64, and its queue is the SYCL CPU device's.
"""

import ctypes
import functools
import importlib.util
import os
import re
import sys
import types
from pathlib import Path

N_BYTES = 8 << 30
# sycl::queue::wait, which the library calls without the GIL.
WAIT = "_ZN4sycl3_V15queue10wait_proxyERKNS0_6detail13code_locationE"
# torch.xpu names these as it loads. The stand-in has no graphs and no memory pools.
IMPORTED_ONLY = ("_XPUGraph", "_XPUMemPool", "_xpu_XPUAllocator", "_xpu_graph_pool_handle")


@functools.cache
def library():
    loaded = ctypes.CDLL(os.environ["TDNN_STAND_IN_XPU"])
    loaded.stand_in_bytes_in_use.restype = ctypes.c_int64
    return loaded


def runtime():
    """The year, release and ABI of the runtime that the package has a launcher for."""
    (package,) = importlib.util.find_spec("tiny_dpcpp_nn").submodule_search_locations
    launcher = min(Path(package, "_sycl").glob("launcher-*"))
    return tuple(map(int, re.findall(r"\d+", launcher.name)))


@functools.cache
def queue():
    from tiny_dpcpp_nn._backends.sycl import open_cpu_queue

    opened = open_cpu_queue()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(opened))  # Tensors are freed to the very end.
    wait = getattr(ctypes.CDLL(f"libsycl.so.{runtime()[2]}"), WAIT)
    library().stand_in_use_queue(ctypes.c_void_p(opened.address), wait)
    os.register_at_fork(after_in_child=lambda: library().stand_in_use_queue(None, None))
    return opened


def memory_stats(_):
    in_use = library().stand_in_bytes_in_use()
    counts = {"all": {"current": in_use, "peak": in_use}}
    return {"allocated_bytes": counts, "reserved_bytes": counts}


def supply_native_functions(torch):
    native = torch._C

    class Stream(native.Stream):
        sycl_queue = property(lambda _: queue().address)

        def __new__(cls, priority=0, **identity):
            return super().__new__(cls, **(identity or {"device": "xpu", "priority": priority}))

    class Event:
        def __new__(cls, enable_timing):
            self = super().__new__(cls)
            self.generic = native.Event("xpu", enable_timing=enable_timing)
            return self

        def record(self, stream):
            self.generic.record()

        def elapsed_time(self, end):
            return self.generic.elapsed_time(end.generic)

        # Recording has waited for the queue.
        wait = synchronize = lambda *_: None
        query = lambda _: True  # noqa: E731

    def check_index(index):
        if index > 0:
            raise RuntimeError(f"The device index is out of range: {index}")
        return 0

    def properties(index):
        check_index(index)
        return types.SimpleNamespace(
            name="Stand-in xpu", total_memory=N_BYTES, has_fp64=False, gpu_subslice_count=2
        )

    def initialise():
        torch.xpu._get_device_properties = properties
        torch.xpu.default_generators = (torch.default_generator,)

    def current_stream(_):
        stream = native._accelerator_getStream(0)
        return stream.stream_id, stream.device_index, stream.device_type

    functions = {
        "init": initialise,
        "getDeviceCount": lambda: 1,
        "getDevice": lambda: 0,
        "setDevice": check_index,
        "exchangeDevice": check_index,
        "maybeExchangeDevice": check_index,
        "getArchFlags": lambda: None,
        "getCurrentStream": current_stream,
        "getCurrentRawStream": lambda _: queue().address,
        "setStream": lambda **identity: native._accelerator_setStream(native.Stream(**identity)),
        "isCurrentStreamCapturing": lambda: False,
        "synchronize": lambda index: native._accelerator_synchronizeDevice(check_index(index)),
        "emptyCache": lambda: None,
        "memoryStats": memory_stats,
        "resetPeakMemoryStats": check_index,
        "resetAccumulatedMemoryStats": check_index,
        "getMemoryInfo": lambda _: (N_BYTES - library().stand_in_bytes_in_use(), N_BYTES),
    }
    vars(native).update({f"_xpu_{name}": function for name, function in functions.items()})
    vars(native).update(dict.fromkeys(IMPORTED_ONLY, object))
    vars(native).update(_XpuStreamBase=Stream, _XpuEventBase=Event)
    vars(native).update(_has_xpu=True, _XpuDeviceProperties=types.SimpleNamespace)
    torch.version.xpu = "{}{:02}00".format(*runtime())


class BeforeImport:
    """Finds no module, but acts when torch is about to need the device."""

    @staticmethod
    def find_spec(name, *_):
        if name == "torch._C":
            library()
        elif name == "torch.xpu":
            supply_native_functions(sys.modules["torch"])


sys.meta_path.insert(0, BeforeImport)
