"""Decides, for each call of a graphed step, between an eager call, a capture and a replay.

A signature's first call is a plain one. The second is observed, which makes a candidate. The third
tries that out, and the fourth captures it. A change of the Python state starts again at the second.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch

from . import devices
from .candidate import Candidate
from .graph import Graph
from .observation import is_library
from .rates import not_capturable
from .values import Arguments

MAX_GRAPHS = 8
_MAX_CANDIDATES = 32
_MAX_SIGNATURES = 64
# A graph makes room for another only after so many calls without use. Otherwise a loop over more
# shapes than there are graphs would do nothing but capture.
_IDLE_CALLS = 32
# Observing and capturing cost as much as several eager calls. A signature gets so many attempts at
# first, and one more for every so many calls.
_FIRST_ATTEMPTS, _CALLS_AN_ATTEMPT = 6, 50

_REMEDIES = (
    "A graph cannot wait for the device, copy from or to the host, or hold a tensor whose size "
    "depends on the data. Return a tensor and read it outside the step, use torch.where in place "
    "of a branch or a mask, make constant tensors before the step, give sampling() a capacity, and "
    "scale a loss with tiny_dpcpp_nn.GradScaler"
)


@dataclasses.dataclass
class _History:
    n_calls: int = 0
    n_attempts: int = 0
    n_unsteady: int = 0


class Cache:
    def __init__(self, step: Callable[..., Any], is_strict: bool) -> None:
        self._step, self.is_strict = step, is_strict
        self._name = getattr(step, "__name__", type(step).__name__)
        self._n_calls = self.n_replays = 0
        self._is_off = self._is_checked = self._uses_gpu = False
        self._candidates: list[Candidate] = []  # the last used comes first
        self._graphs: dict[Candidate, Graph] = {}
        self._histories: dict[Hashable, _History] = {}  # by signature
        self._notices: set[str] = set()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_off:
            return self._step(*args, **kwargs)
        self._n_calls += 1
        arguments = Arguments(args, kwargs)
        history = self._history(arguments.signature)
        candidate, change = self._find(arguments.signature)
        if candidate in self._graphs:
            self.n_replays += 1
            return self._graphs[candidate].replay(arguments.tensors)

        run = functools.partial(self._step, *args, **kwargs)
        if self._n_calls == 1:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This instance was constructed with capturable")
                return run()
        if candidate is None:
            # The second call shows whether the step uses a GPU, even if no signature ever repeats.
            is_due = history.n_calls > 1 or self._n_calls == 2
            if is_due and self._may_attempt(history, change):
                return self._observe(arguments, run, history)
        elif candidate.is_on_gpu and self._is_possible(candidate):
            if not candidate.is_steady:
                return self._try_out(candidate, arguments, run, history)
            if self._has_room(candidate) and self._capture(candidate, arguments):
                return self._first_replay(candidate, arguments, run)
        return run()

    def _notify(self, reason: str, is_fault: bool = False) -> None:
        if self._uses_gpu and (self.is_strict or is_fault) and reason not in self._notices:
            self._notices.add(reason)
            message = f"{self._name} runs eagerly, since {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _give_up(self, reason: str, is_error: bool) -> None:
        if self.is_strict and is_error:
            raise RuntimeError(f"{self._name} cannot be graphed, since {reason}")
        self._is_off, self._candidates, self._graphs = True, [], {}
        self._notify(reason, is_fault=True)

    def _history(self, signature: Hashable) -> _History:
        history = self._histories.get(signature)
        if history is None:
            if len(self._histories) >= _MAX_SIGNATURES:
                kept = [each.signature for each in self._candidates]
                self._histories = {each: self._histories[each] for each in kept}
                self._notify(
                    f"its arguments have had {_MAX_SIGNATURES} shapes or Python values. Pass a "
                    "number that changes often as a tensor, and pad batches to a few sizes"
                )
            history = self._histories[signature] = _History()
        history.n_calls += 1
        return history

    def _find(self, signature: Hashable) -> tuple[Candidate | None, str | None]:
        """The candidate that serves this call, or else what has changed since the last one."""
        found, first_change = None, None
        for each in self._candidates:
            if each.signature != signature:
                continue
            change, graph = each.watch.change(), self._graphs.get(each)
            if not change and graph and not graph.has_its_gradients():
                change = "the set of parameters that have a gradient"
            if not change and graph:
                found = each
                break
            found, first_change = found or (None if change else each), first_change or change
        if found:
            found.last_used = self._n_calls
            self._candidates.remove(found)
            self._candidates.insert(0, found)
        return found, first_change

    def _drop(self, dropped: list[Candidate]) -> None:
        for each in dropped:
            self._candidates.remove(each)
            self._graphs.pop(each, None)

    def _may_attempt(self, history: _History, change: str | None) -> bool:
        if history.n_attempts >= _FIRST_ATTEMPTS + history.n_calls // _CALLS_AN_ATTEMPT:
            if change:
                self._notify(
                    f"{change} changes too often. Keep it in a tensor on the GPU, and change that "
                    "in place"
                )
            return False
        if sys.getprofile():
            self._uses_gpu = True  # for all that can be known
            self._notify("a Python profiler hides it. Start that after the first calls")
            return False
        return True

    def _observe(self, arguments: Arguments, run: Callable[[], Any], history: _History) -> Any:
        candidate = Candidate(arguments.signature, self._n_calls)
        result, is_usual = candidate.observe(self._step, arguments, run)
        if is_usual:
            history.n_attempts += 1
            self._uses_gpu = candidate.is_on_gpu
            waiting = [each for each in self._candidates if each not in self._graphs]
            self._drop([each for each in waiting if each.signature == candidate.signature][1:])
            self._candidates.insert(0, candidate)
            self._drop([x for x in self._candidates[_MAX_CANDIDATES:] if x not in self._graphs])
        return result

    def _is_possible(self, candidate: Candidate) -> bool:
        if not devices.has_graphs(candidate.device):
            reason = f"torch {torch.__version__} has no graphs on {candidate.device.type}"
            self._give_up(reason, is_error=False)
        elif fault := not_capturable(candidate.optimizers):
            self._give_up(fault, is_error=True)
        elif candidate.obstacle:
            self._notify(candidate.obstacle)
        return not (self._is_off or candidate.obstacle)

    def _try_out(
        self, candidate: Candidate, arguments: Arguments, run: Callable[[], Any], history: _History
    ) -> Any:
        result, side_effect = candidate.try_out(arguments, run, may_wait=self.is_strict)
        if side_effect:
            self._drop([candidate])
            history.n_unsteady += 1
            if history.n_unsteady > 2:  # first calls often set things up
                self._notify(side_effect)
        return result

    def _has_room(self, new: Candidate) -> bool:
        # A state that has not come back while this one was tried out has been replaced by it.
        older = [each for each in self._candidates if each.last_used < new.first_used]
        self._drop([x for x in older if x.signature == new.signature and x.watch.change()])
        if len(self._graphs) >= MAX_GRAPHS:
            oldest = min(self._graphs, key=lambda each: each.last_used)
            if self._n_calls - oldest.last_used < _IDLE_CALLS:
                self._notify(f"it has {MAX_GRAPHS} graphs in use, and this call needs another")
                return False
            self._drop([oldest])
        return True

    def _capture(self, candidate: Candidate, arguments: Arguments) -> bool:
        shared = (graph.memory for x, graph in self._graphs.items() if candidate.can_share(x))
        try:
            graph = Graph(self._step, arguments, candidate, next(shared, None))
        except torch.OutOfMemoryError:
            candidate.obstacle = "there is no memory for its graph"
            self._notify(candidate.obstacle, is_fault=True)
        except Exception as error:  # the same call has just run eagerly, so the capture is at fault
            self._give_up(_failure(error), is_error=devices.is_trusted(candidate.device))
        else:
            candidate.watch.accept_new_attributes()
            if candidate.rates.are_set_by_step:
                candidate.obstacle = "it sets a learning rate. Do that outside the step"
            else:
                self._graphs[candidate] = graph
        return candidate in self._graphs

    def _first_replay(
        self, candidate: Candidate, arguments: Arguments, run: Callable[[], Any]
    ) -> Any:
        graph = self._graphs[candidate]
        if self._is_checked or devices.is_trusted(candidate.device):
            self.n_replays += 1
            return graph.replay(arguments.tensors)
        result, self._is_checked = graph.check(arguments.tensors, run)
        if not self._is_checked:
            reason = f"a replay on {candidate.device} did not give an eager call's results"
            self._give_up(reason, is_error=False)
        return result


def _failure(error: BaseException) -> str:
    """Names the program's line that failed, and the library's function that it had called."""
    place = callee = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module.startswith(__package__) or code.co_name.startswith("__torch"):
            continue
        if not is_library(module):
            text = traceback.FrameSummary(code.co_filename, line, code.co_name).line
            place, callee = f"`{text}` ({code.co_filename}, line {line})", ""
        elif code.co_name[0] not in "_<" and not module.startswith("torch._"):
            callee = f", in {code.co_name}()"
    cause = str(error).partition("\n")[0].rstrip(".")
    if not place:
        return f"its capture failed{callee}: {cause}"
    return f"its capture failed at {place}{callee}: {cause}. {_REMEDIES}"
