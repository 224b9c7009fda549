"""DataParallel, DistributedDataParallel and process groups, which programs set up for CUDA."""

import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from .patching import Function, wrap
from .target import Target


def install(target: Target) -> None:
    _use_one_device()
    if dist.is_available():
        _redirect_process_groups(target)


def _use_one_device() -> None:
    """torch can scatter a batch among CUDA devices alone."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, (args, kwargs))
        return self.module(*args, **kwargs)

    def init(self: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        torch.nn.Module.__init__(self)
        self.module, self.device_ids, self.output_device, self.dim = module.cuda(), [0], 0, 0

    wrap(torch.nn.DataParallel, "__init__", lambda _: init)
    wrap(torch.nn.DataParallel, "forward", lambda _: forward)


def _redirect_process_groups(target: Target) -> None:
    def backend(name: Any) -> Any:
        if "nccl" not in str(name).lower():
            return name
        if target.is_host or dist.is_xccl_available():
            return dist.get_default_backend_for_device(target.kind)
        from . import single_process  # which needs torch.distributed

        return single_process.register()

    # On the CPU, torch wants no device named.
    def device(value: Any) -> Any:
        return None if target.is_host else target.device(value)

    def devices(values: Any) -> Any:
        return None if target.is_host or values is None else list(map(device, values))

    rules = {
        "backend": backend,
        "device_id": device,
        "output_device": device,
        "device_ids": devices,
    }

    def translating(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(function).bind(*args, **kwargs)
            for name in rules.keys() & bound.arguments.keys():
                bound.arguments[name] = rules[name](bound.arguments[name])
            return function(*bound.args, **bound.kwargs)

        return call

    for name in ("init_process_group", "new_group", "barrier"):
        wrap(dist, name, translating)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", translating)
