"""Lets a module's two autograd nodes share one kernel call.

A loss on both y and dy/dx, such as an SDF's, reaches x and the parameters through two nodes: that
of the forward pass, and that of the backward pass which gave dy/dx. Each would scatter a whole
gradient of the table, for autograd to add up. So whichever node runs first leaves its work to the
other. Both have the same edges, so only a hook on one of the nodes themselves can tell.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from torch import Tensor

from .._backends.executor import Saved
from .._torch_internals import engine_run, will_run


class Term(NamedTuple):
    """What one node differentiates: <dy, y> or, given v, <dy, J v>."""

    x: Tensor
    params: Tensor
    dy: Tensor
    v: Tensor | None
    saved: Saved


class Pair:
    def __init__(self, forward: Any, backward: Any) -> None:
        self._nodes = (weakref.ref(forward), weakref.ref(backward))
        self._left: dict[int, list[Term]] = {}  # for each run of the autograd engine

    @staticmethod
    def join(forward: Any, backward: Any) -> None:
        """Gives both nodes a `pair`, if x and the parameters are all that either leads to."""
        if not hasattr(backward, "pair"):
            return
        if backward.needs_input_grad[2] or forward.next_functions != backward.next_functions[:2]:
            return
        forward.pair = backward.pair = Pair(forward, backward)

    def share(self, terms: list[Term]) -> list[Term]:
        """Takes a node's own terms, and returns those that it must compute."""
        run = engine_run()
        if run < 0 or not all(self._will_run(node()) for node in self._nodes):
            return terms
        # One step, since a node that has no gradient may run on another thread.
        if self._left.setdefault(run, terms) is terms:
            return []
        return self._left.pop(run) + terms

    @staticmethod
    def _will_run(node: Any) -> bool:
        return node is not None and bool(will_run(node))
