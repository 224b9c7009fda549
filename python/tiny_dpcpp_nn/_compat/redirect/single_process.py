"""A process group of one, for a torch that has no back end for xpu, as on Windows.

Programs start a group even for one GPU. Its collectives leave a tensor as it is, or copy it.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]
from torch.utils._pytree import tree_leaves

NAME = "single"
_KEEPING = ("allreduce", "allreduce_coalesced", "barrier", "broadcast", "reduce")
_COPYING = (
    *("allgather", "alltoall", "gather", "reduce_scatter", "scatter"),
    *("all_gather_single", "all_to_all_single", "reduce_scatter_single"),
    *("_allgather_base", "alltoall_base", "_reduce_scatter_base"),  # their names before torch 2.13
)


def _keep(self: Any, tensors: Any = None, *args: Any, **kwargs: Any) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(tensors)
    return _create_work_from_future(future)


@torch.no_grad()
def _copy(self: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    for output, given in zip(tree_leaves(outputs), tree_leaves(inputs), strict=True):
        output.copy_(given.reshape(output.shape))
    return _keep(self, outputs)


class Group(dist.ProcessGroup):
    def getBackendName(self) -> str:
        return NAME


for _name in _KEEPING + _COPYING:
    setattr(Group, _name, _keep if _name in _KEEPING else _copy)


def _create(store: Any, rank: int, size: int, timeout: Any) -> Group:
    if size > 1:
        raise RuntimeError(
            f"tiny-dpcpp-nn run: torch {torch.__version__} has no XCCL, so it cannot join {size} "
            "processes on xpu. Use one GPU"
        )
    return Group(rank, size)  # type: ignore[call-arg,arg-type]


def register() -> str:
    """Its name as a back end."""
    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, devices=["cpu", "xpu"])
    return NAME
