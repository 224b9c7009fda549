"""The executors in use, by key: an operator takes only tensors and constants.

Equal models share an executor, which lasts as long as a module, an autograd node or a traced graph
needs it. Its key is the same in every process, so that compilers' caches hit.
"""

import hashlib
import weakref
from collections.abc import Callable

from .._backends.executor import Executor

_executors: weakref.WeakValueDictionary[str, Executor] = weakref.WeakValueDictionary()
_traced: set[Executor] = set()


def share(identity: object, make: Callable[[], Executor]) -> Executor:
    """Calls `make` unless an executor whose `identity` has the same repr is in use."""
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    executor = _executors.get(key) or _executors.setdefault(key, make())
    executor.key = key
    return executor


def keep(executor: Executor) -> None:
    """For a traced graph, which holds only the key, and may outlive the module."""
    _traced.add(executor)


def find(key: str) -> Executor:
    executor = _executors.get(key)
    if executor is None:
        raise RuntimeError(
            "this graph calls a tiny_dpcpp_nn module that does not exist in this process. "
            "Export module.to_torch() for a graph that stands alone"
        )
    return executor
