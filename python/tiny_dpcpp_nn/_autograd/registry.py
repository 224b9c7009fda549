"""The executors in use, by name: an operator takes only tensors and constants.

Equal models share an executor, which lasts as long as a module, an autograd node or a traced graph
needs it. Its name is the same in every process, so that compilers' caches hit.
"""

import hashlib
import weakref
from collections.abc import Callable

from .._backends.executor import Executor

_executors: weakref.WeakValueDictionary[str, Executor] = weakref.WeakValueDictionary()
_traced: set[Executor] = set()


class Callee:
    """An executor, and the loss scale that its backward calls get. `key` names the two."""

    def __init__(self, name: str, executor: Executor, loss_scale: float) -> None:
        self.key, self.executor, self.loss_scale = f"{name} {loss_scale!r}", executor, loss_scale

    def keep(self) -> None:
        """For a traced graph, which holds only the key, and may outlive the module."""
        _traced.add(self.executor)


def share(identity: object, make: Callable[[], Executor], loss_scale: float) -> Callee:
    """Calls `make` unless an executor whose `identity` has the same repr is in use."""
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    executor = _executors.get(name) or _executors.setdefault(name, make())
    return Callee(name, executor, loss_scale)


def find(key: str) -> Callee:
    name, _, loss_scale = key.partition(" ")
    executor = _executors.get(name)
    if executor is None:
        raise RuntimeError(
            "this graph calls a tiny_dpcpp_nn module that does not exist in this process. "
            "Export module.to_torch() for a graph that stands alone"
        )
    return Callee(name, executor, float(loss_scale))
