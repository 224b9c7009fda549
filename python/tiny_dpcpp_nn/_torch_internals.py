"""The private names of torch that calls use, each with a public route to stand in for it.

The private names answer in nanoseconds, or have no public equal. If a torch lacks one, results stay
the same, calls take longer, and a warning says so. Apart stand `amp`, a subclass of torch's scaler,
the redirect of `run`, which replaces parts of torch, and the dry runs of the tests and tools.
"""

import functools
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.optim import Optimizer

_Step = TypeVar("_Step", bound=Callable[..., Any])
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _private(path: str, public: Callable[..., Any]) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        warnings.warn(
            f"torch {torch.__version__} has no torch.{path}, so tiny_dpcpp_nn takes a slower "
            "route. Upgrade tiny_dpcpp_nn",
            RuntimeWarning,
            stacklevel=2,
        )
        return public


def _raises(function: Callable[..., object], *arguments: object) -> bool:
    try:
        function(*arguments)
    except RuntimeError:
        return True
    return False


class _Untransformable(torch.autograd.Function):
    """torch.func refuses a Function that has no `setup_context`."""

    forward = staticmethod(lambda ctx: None)


is_transforming: Callable[[], bool] = _private(
    "_C._are_functorch_transforms_active", lambda: _raises(_Untransformable.apply)
)
_has_storage: Callable[[Tensor], bool] = _private(
    "_C._has_storage", lambda tensor: not _raises(tensor.untyped_storage)
)
# To assume a mode sends every call through the dispatcher, where any mode sees it.
_n_dispatch_modes: Callable[[], int] = _private("_C._len_torch_dispatch_stack", lambda: 1)
_is_tracing: Callable[[], bool] = _private("_C._is_tracing", torch.jit.is_tracing)
# Negative outside a run of the autograd engine.
engine_run: Callable[[], int] = _private("_C._current_graph_task_id", lambda: -1)
_will_execute = _private("_C._will_engine_execute_node", lambda node: None)
_transforms = _private("_C._functorch.get_interpreter_stack", lambda: None)
# A product whose last step is the ReLU, where the device's library has one.
addmm_relu = _private("_addmm_activation", lambda *args: torch.addmm(*args).relu_())

# These do in one call what takes a loop over the tensors otherwise.
foreach_copy = _private("_foreach_copy_", lambda to, values: list(map(Tensor.copy_, to, values)))
foreach_mul = _private("_foreach_mul_", lambda tensors, factor: [x.mul_(factor) for x in tensors])


def is_recorded() -> bool:
    """Whether a tracer or another dispatch mode must see every operation."""
    return bool(_n_dispatch_modes()) or _is_tracing()


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary tensors, and nothing records or transforms their use."""
    for tensor in tensors:
        if tensor is not None and not (type(tensor) in _PLAIN_TYPES and _has_storage(tensor)):
            return False
    return not (is_transforming() or _n_dispatch_modes() or _is_tracing())


def version_of(tensor: Tensor) -> int:
    """How often it has been written to. Inference mode does not count."""
    return 0 if tensor.is_inference() else tensor._version


def is_batched(tensor: Tensor) -> bool:
    """Whether it is one of `is_grads_batched`, which are no part of torch.func."""
    return type(tensor) is Tensor and tensor.layout == torch.strided and not _has_storage(tensor)


def will_run(node: object) -> bool | None:
    """Whether this run of the autograd engine reaches `node`, or None if torch does not say."""
    try:
        return _will_execute(node)  # type: ignore[no-any-return]
    except RuntimeError:  # a leaf that autograd.grad was asked about
        return None


def needed_inputs(ctx: Any, n_inputs: int) -> list[bool]:
    """Which of a node's first inputs this pass needs: grad(y, x) does not need the parameters'."""
    needed = list(ctx.needs_input_grad[:n_inputs])
    # One is always needed. It is most often x, which thus is spared the cost of an exception.
    for i in reversed(range(n_inputs)):
        if needed[i] and sum(needed) > 1:
            needed[i] = will_run(ctx.next_functions[i][0]) is not False
    return needed


def refuses_functions() -> bool:
    """Whether torch.func is in a state that takes no autograd Function, or may be.

    `functionalize` has no rule for one, and forward mode inside forward mode loses its terms.
    """
    if not is_transforming():
        return False
    if torch.compiler.is_compiling():
        return True
    kinds = [transform.key().name for transform in _transforms() or ()]
    return not kinds or "Functionalize" in kinds or kinds.count("Jvp") > 1


_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_has_global_hooks = _private("nn.modules.module._has_any_global_hook", lambda: True)


def has_hooks(module: torch.nn.Module, params: Tensor) -> bool:
    """Whether a call of `module`, or the gradient of `params`, runs a user's code too."""
    state = vars(module)
    return bool(
        any(state.get(name, True) for name in _HOOKS)
        or state.get("forward")
        or _has_global_hooks()
        or getattr(params, "_backward_hooks", True)
        or getattr(params, "_post_accumulate_grad_hooks", True)
    )


_STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_GLOBAL_STEP_HOOKS = ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks")
HOOKS = (*_HOOKS, *_STEP_HOOKS)


def global_hooks() -> tuple[dict[Any, Any], ...]:
    """The tables of the hooks that all modules or all optimizers run."""
    owners = (vars(sys.modules[kind.__module__]) for kind in (torch.nn.Module, Optimizer))
    names = ((name, value) for owner in owners for name, value in owner.items())
    return tuple(
        value for name, value in names if name.startswith("_global") and isinstance(value, dict)
    )


_is_profiled: Callable[[], bool] = _private("autograd._profiler_enabled", lambda: True)


def _is_watched(optimizer: Optimizer) -> bool:
    own, shared = vars(optimizer), vars(sys.modules[Optimizer.__module__])
    hooks = [own.get(name, True) for name in _STEP_HOOKS]
    hooks += [shared.get(name, True) for name in _GLOBAL_STEP_HOOKS]
    return any(hooks) or _is_profiled()


def wrapped_on_demand(step: _Step) -> _Step:
    """Gives an optimizer's `step` torch's wrapper only for hooks and profilers.

    The wrapper takes the host longer than a launch does. The step runs between compiled graphs.
    """
    wrapped = Optimizer.profile_hook_step(step)

    @functools.wraps(step)
    def either(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(either)(self, *args, **kwargs)
        is_own = type(self).step is either  # a subclass's step has the wrapper already
        return (wrapped if is_own and _is_watched(self) else step)(self, *args, **kwargs)

    vars(either)["hooked"] = True
    return cast(_Step, either)


def _has_dual_level() -> bool:
    return not _raises(forward_ad.make_dual, torch.zeros(()), torch.zeros(()))


_has_level = _private("autograd.forward_ad._current_level", _has_dual_level) is not _has_dual_level


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0 if _has_level else _has_dual_level()


def stream_getter(device: torch.device) -> Callable[[], int]:
    """Gives torch's current CUstream or sycl::queue, without building a `Stream` each time."""
    if device.type == "cpu":
        return int
    handle = "cuda_stream" if device.type == "cuda" else "sycl_queue"
    gpu = torch.get_device_module(device)
    getter = _private(
        f"_C._{device.type}_getCurrentRawStream",
        lambda index: getattr(gpu.current_stream(index), handle),
    )
    return functools.partial(getter, device.index)


def abandon_pool(device: torch.device, pool: object) -> None:
    """After a capture that could not end, which leaves torch's allocator waiting for it to."""
    for name in ("endAllocateToPool", "releasePool"):
        if function := getattr(torch._C, f"_{device.type}_{name}", None):
            _raises(function, device.index, pool)


GRAPH_MODULES: dict[str, Any] = {"cuda": torch.cuda, "xpu": torch.xpu}


def is_capturing(device: torch.device) -> bool:
    """Whether a graph records this device's work. Not every torch has graphs for xpu."""
    ask = getattr(GRAPH_MODULES.get(device.type), "is_current_stream_capturing", None)
    return bool(ask and ask())
