"""The functions and classes of torch.cuda, answered by torch.xpu or by the host."""

import functools
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from . import host
from .patching import Function, is_program_asking, look_alike, set_in_cuda, wrap
from .target import Target

_SAME_NAMES = """
    current_device current_stream device_of empty_cache get_device_name get_rng_state
    get_rng_state_all init initial_seed is_bf16_supported is_current_stream_capturing manual_seed
    manual_seed_all
    max_memory_allocated max_memory_reserved mem_get_info memory_allocated memory_reserved
    memory_stats reset_accumulated_memory_stats reset_peak_memory_stats seed seed_all set_device
    set_per_process_memory_fraction set_rng_state set_rng_state_all set_stream stream synchronize
"""
# These go to NVIDIA's monitor or CUDA's allocator, and never pass the refusal at CUDA's start.
_REFUSED_NAMES = """
    _record_memory_history clock_rate get_allocator_backend memory_snapshot memory_usage power_draw
    temperature utilization
"""
_OTHER_NAMES = {
    "default_stream": "current_stream",
    "max_memory_cached": "max_memory_reserved",
    "memory_cached": "memory_reserved",
    "reset_max_memory_allocated": "reset_peak_memory_stats",
    "reset_max_memory_cached": "reset_peak_memory_stats",
}
# The functions of torch.accelerator, and their names in torch.cuda.
_ACCELERATOR_NAMES = {name: name for name in _SAME_NAMES.split()} | {
    "current_device_index": "current_device",
    "device_count": "device_count",
    "device_index": "device",
    "get_memory_info": "mem_get_info",
    "set_device_index": "set_device",
}
_CLASSES = ("device", "Stream", "StreamContext")
# Programs ask in order to learn whether float16 and bfloat16 are there.
_CAPABILITY = (8, 0)


def _replace(name: str, function: Function) -> None:
    wrap(torch.cuda, name, lambda _: function)
    set_in_cuda(name, getattr(torch.cuda, name))


def install(target: Target) -> None:
    device_module: Any = host if target.is_host else torch.xpu
    _forward(device_module, target)
    _describe(device_module, target)
    for name in ("mark", "range_push", "range_pop", "range_start", "range_end"):
        setattr(torch.cuda.nvtx, name, lambda *args, **kwargs: 0)
    _replace("ipc_collect", lambda: None)
    vars(torch._C)["_cuda_clearCublasWorkspaces"] = lambda: None  # Lightning, before 2.1
    _refuse_the_rest(target)
    if target.is_host:
        _present_the_host_as_accelerator()


def _present_the_host_as_accelerator() -> None:
    """To the program, for Accelerate asks there. torch and this package are told of none.

    Otherwise a module that is made with no device would go to any GPU present.
    """

    def either(for_program: Function, for_others: Function) -> Function:
        return lambda *a, **k: (for_program if is_program_asking() else for_others)(*a, **k)

    accelerator = vars(torch.accelerator)
    for name, other in _ACCELERATOR_NAMES.items():
        if name in accelerator:
            accelerator[name] = either(getattr(host, other), accelerator[name])
    accelerator["is_available"] = lambda: is_program_asking()
    accelerator["current_accelerator"] = lambda check_available=False: (
        torch.device("cuda") if is_program_asking() else None
    )


def _forward(device_module: Any, target: Target) -> None:
    def renaming(function: Function) -> Function:
        return lambda *args, **kwargs: function(
            *map(target.rename, args), **{key: target.rename(v) for key, v in kwargs.items()}
        )

    for name, other in ({name: name for name in _SAME_NAMES.split()} | _OTHER_NAMES).items():
        if hasattr(device_module, other) and hasattr(torch.cuda, name):
            set_in_cuda(name, renaming(getattr(device_module, other)))
    for name in _CLASSES:
        real = getattr(device_module, name)
        set_in_cuda(name, look_alike(f"torch.cuda.{name}", renaming(real), real))

    def event(enable_timing: bool = False, *args: Any, **kwargs: Any) -> Any:
        return device_module.Event(enable_timing)

    set_in_cuda("Event", look_alike("torch.cuda.Event", event, device_module.Event))

    class Generators:
        def __getitem__(self, index: int) -> torch.Generator:
            device_module.init()
            return device_module.default_generators[index]  # type: ignore[no-any-return]

        def __len__(self) -> int:
            return int(device_module.device_count())

    set_in_cuda("default_generators", Generators())


def _describe(device_module: Any, target: Target) -> None:
    def properties(device: Any = None) -> SimpleNamespace:
        found = device_module.get_device_properties(target.rename(device))
        return SimpleNamespace(
            name=found.name,
            total_memory=found.total_memory,
            multi_processor_count=getattr(found, "gpu_subslice_count", torch.get_num_threads()),
            major=_CAPABILITY[0],
            minor=_CAPABILITY[1],
        )

    def summary(device: Any = None, abbreviated: bool = False) -> str:
        now, most = torch.cuda.memory_allocated(device), torch.cuda.max_memory_allocated(device)
        return f"{target.kind}: {now >> 20} MiB in use, and {most >> 20} MiB at most"

    def memory_used(device: Any = None) -> int:
        free, total = torch.cuda.mem_get_info(device)
        return total - free

    _replace("is_available", lambda: is_program_asking())
    _replace("is_initialized", lambda: is_program_asking() and device_module.is_initialized())
    _replace("device_count", lambda: device_module.device_count() if is_program_asking() else 0)
    _replace("get_device_capability", lambda device=None: _CAPABILITY)
    _replace("get_device_properties", properties)
    _replace("memory_summary", summary)
    _replace("device_memory_used", memory_used)


def _refuse_the_rest(target: Target) -> None:
    def refuse(what: str, /, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(target.refusal(f"{what} needs CUDA itself"))

    def start_cuda() -> None:
        """Whatever was not redirected comes here, from Python or from C++."""
        folder = Path(torch.cuda.__file__).parent
        for frame in traceback.extract_stack():
            if (file := Path(frame.filename)).parent == folder:
                refuse(f"torch.cuda.{file.stem}.{frame.name}".replace(".__init__", ""))
        refuse("this call")

    set_in_cuda("_lazy_init", start_cuda)
    for name in _REFUSED_NAMES.split():
        set_in_cuda(name, functools.partial(refuse, f"torch.cuda's {name}"))
