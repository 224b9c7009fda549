"""CUDA graphs, as torch's graphs for xpu. Where there are none, a capture is refused."""

from typing import Any

import torch

from .patching import Function, set_in_cuda, wrapping
from .target import Target

_ERROR_MODES = ("global", "thread_local", "relaxed")


def install(target: Target) -> None:
    has_graphs = not target.is_host and hasattr(torch.xpu, "XPUGraph")
    for name, value in (_on_xpu() if has_graphs else _refusing(target)).items():
        value.__module__, value.__name__, value.__qualname__ = "torch.cuda", name, name
        set_in_cuda(name, value)
    if target.is_host:
        # torch refuses this on the CPU, though all that it asks is that a capture would work.
        @wrapping(torch.optim.Optimizer, "add_param_group")
        def _(add: Function, self: Any, param_group: dict[str, Any]) -> None:
            add(self, param_group)
            if self.param_groups[-1].get("capturable"):
                self.param_groups[-1]["capturable"] = False


def _check_mode(capture_error_mode: str) -> None:
    if capture_error_mode not in _ERROR_MODES:
        raise RuntimeError(
            f"capture_error_mode must be one of {_ERROR_MODES}, but is {capture_error_mode!r}"
        )


def _on_xpu() -> dict[str, Any]:
    """The arguments that only CUDA has choose checks and labels. None changes what is replayed."""

    class CUDAGraph(torch.xpu.XPUGraph):
        def capture_begin(
            self,
            pool: Any = None,
            capture_error_mode: str = "global",
            check_input_liveness: bool = False,
        ) -> None:
            _check_mode(capture_error_mode)
            super().capture_begin(pool)

    class graph(torch.xpu.graph):
        def __init__(
            self,
            cuda_graph: CUDAGraph,
            pool: Any = None,
            stream: Any = None,
            capture_error_mode: str = "global",
            enable_annotations: bool = False,
            check_input_liveness: bool = False,
        ) -> None:
            _check_mode(capture_error_mode)
            super().__init__(cuda_graph, pool, stream)
            self.cuda_graph = cuda_graph

    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": lambda: torch.xpu.graph_pool_handle(),
        "make_graphed_callables": lambda *a, **k: torch.xpu.make_graphed_callables(*a, **k),
    }


def _refusing(target: Target) -> dict[str, Any]:
    """To run the captured code once, and replay nothing, would leave the program stale results."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        what = f"the program uses CUDA graphs, which torch {torch.__version__} lacks there"
        remedy = "Switch them off in its settings, or use tiny_dpcpp_nn.graphed"
        raise RuntimeError(target.refusal(what, remedy))

    class CUDAGraph:
        """A program may make one that it never uses."""

        def __init__(self, keep_graph: bool = False) -> None:
            pass

        capture_begin = capture_end = instantiate = replay = pool = refuse

        def reset(self) -> None:
            pass

    class graph:
        __init__ = refuse

    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": lambda: (0, 0),
        # Called as they are, they give what their graphs would.
        "make_graphed_callables": lambda callables, *args, **kwargs: callables,
    }
