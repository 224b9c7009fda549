"""Decides, for each call of a graphed step, between an eager call, a capture and a replay."""

from __future__ import annotations

import collections
import functools
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from . import devices
from .candidate import Candidate, host_random_state
from .context import Call, is_graphed, is_in_foreign_graph, running
from .graph import Graph
from .observation import is_library
from .rates import not_capturable
from .values import map_tensors, signature

P = ParamSpec("P")
R = TypeVar("R")

MAX_GRAPHS = 8
_MAX_CANDIDATES = 32
_MAX_SIGNATURES = 64
# A graph makes room for another only after so many calls without use, so that none is captured
# over and over.
_IDLE_CALLS = 32
# Observing and capturing cost several eager calls. A signature gets so many attempts, and one more
# for every so many calls.
_FIRST_ATTEMPTS, _CALLS_AN_ATTEMPT = 6, 50

_REMEDIES = (
    "A graph cannot wait for the device, copy from or to the host, or hold a tensor whose size "
    "depends on the data. Return a tensor and read it outside the step, use torch.where in place "
    "of a branch or a mask, make constant tensors before the step, give sampling() a capacity, and "
    "scale a loss with tiny_dpcpp_nn.GradScaler"
)


def graphed(step: Callable[P, R]) -> Graphed[P, R]:
    """Makes a whole training step one launch on a GPU. On the CPU it just calls `step`.

    The first three calls with each signature run eagerly. Tensor arguments are copied in, and
    results are copied out. A graph is replayed only while the Python values that the step reads
    are as they were, and learning rates may change freely.
    """
    return Graphed(step)


def _modes(kind: str) -> Hashable:
    autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast, is_deterministic


def _failure(error: BaseException) -> str:
    """Names the program's line that failed, and the function of ours that it called."""
    place = "its end"
    for frame, line in traceback.walk_tb(error.__traceback__):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if not is_library(module) and not code.co_name.startswith("__torch"):
            text = traceback.FrameSummary(code.co_filename, line, code.co_name).line
            place = f"`{text}` ({code.co_filename}, line {line})"
        elif not (module.startswith(__package__) or code.co_name[0] in "_<"):
            place = f"{place.partition(', in ')[0]}, in {code.co_name}()"
    cause = str(error).partition("\n")[0].rstrip(".")
    return f"its capture failed at {place}: {cause}. {_REMEDIES}"


class Graphed(Generic[P, R]):
    """Unless it is `strict`, a step that cannot be captured runs eagerly, with a warning, and
    arguments or state that change too often get none.
    """

    __slots__ = ("__dict__", "__weakref__", "_cache")

    def __init__(self, step: Callable[P, R], strict: bool = True) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function, but is a {type(step).__name__}")
        functools.update_wrapper(self, step, updated=())
        self.step = step
        self._cache = _Cache(getattr(step, "__qualname__", type(step).__name__), strict)

    @property
    def n_replays(self) -> int:
        """How many calls have been one launch."""
        return self._cache.n_replays

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling() or is_graphed():
            return self.step(*args, **kwargs)
        if devices.accelerator() is None or is_in_foreign_graph():
            return self.step(*args, **kwargs)
        return self._cache.call(self.step, args, kwargs)  # type: ignore[no-any-return]

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphed, (self.step, self._cache.is_strict)


class _Cache:
    """A candidate is observed in one call, seen to be steady in the next, and then captured."""

    def __init__(self, name: str, is_strict: bool) -> None:
        self.name, self.is_strict = name, is_strict
        self.n_calls = self.n_replays = 0
        self.is_off = self.is_checked = False
        self.candidates: list[Candidate] = []  # the last used first
        self.graphs: dict[Candidate, Graph] = {}
        self.counts: dict[Hashable, collections.Counter[str]] = {}  # by signature
        self.notices: set[str] = set()

    def call(self, step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_off:
            return step(*args, **kwargs)
        self.n_calls += 1
        tensors: list[Tensor] = []
        objects: list[Any] = []
        given = signature((args, kwargs), tensors, objects)
        key = given, _modes(devices.accelerator().type)  # type: ignore[union-attr]
        counts = self._count(key)
        candidate, change = self._find(key)
        if candidate in self.graphs:
            self.n_replays += 1
            return self.graphs[candidate].replay(tensors)

        run = functools.partial(step, *args, **kwargs)
        if candidate is None:
            if counts["calls"] > 1 and self._may_attempt(counts, change):
                roots = {self.name: step} | {type(each).__name__: each for each in objects}
                return self._observe(key, run, {**roots, "arguments": objects}, tensors)
        elif candidate.device and self._is_possible(candidate):
            if not candidate.is_steady:
                return self._try_out(candidate, run, counts, (args, kwargs))
            if self._has_room(candidate) and self._capture(
                candidate, step, (args, kwargs), tensors
            ):
                return self._first_replay(candidate, run, tensors)
        if counts["calls"] > 1:
            return run()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            return run()

    def _notify(self, reason: str, is_expected: bool = False) -> None:
        if reason not in self.notices and (self.is_strict or not is_expected):
            self.notices.add(reason)
            warnings.warn(f"{self.name} runs eagerly, since {reason}", RuntimeWarning, stacklevel=5)

    def _give_up(self, reason: str, error: BaseException | None = None) -> None:
        if self.is_strict and error:
            raise RuntimeError(f"{self.name} cannot be graphed, since {reason}") from error
        self.is_off = True
        self.candidates, self.graphs = [], {}
        self._notify(reason)

    def _count(self, key: Hashable) -> collections.Counter[str]:
        counts = self.counts.get(key)
        if counts is None:
            if len(self.counts) >= _MAX_SIGNATURES:
                self.counts = {each.key: self.counts[each.key] for each in self.candidates}
                if any(each.device for each in self.candidates) or not self.candidates:
                    self._notify(
                        f"its arguments have had {_MAX_SIGNATURES} shapes or Python values. Pass a "
                        "number that changes often as a tensor, and pad batches to a few sizes",
                        is_expected=True,
                    )
            counts = self.counts[key] = collections.Counter()
        counts["calls"] += 1
        return counts

    def _find(self, key: Hashable) -> tuple[Candidate | None, str | None]:
        """The candidate that serves this call, or else what has changed since the last one."""
        found, first_change = None, None
        for each in self.candidates:
            if each.key == key:
                change, graph = each.watch.change(), self.graphs.get(each)
                if not change and graph and not graph.has_its_gradients():
                    change = "the gradient that a parameter has before the step"
                if not change and (graph or found is None):
                    found = each
                    if graph:
                        break
                if each.device:
                    first_change = first_change or change
        if found:
            found.last_used = self.n_calls
            self.candidates.remove(found)
            self.candidates.insert(0, found)
        return found, first_change

    def _drop(self, *dropped: Candidate) -> None:
        for each in dropped:
            self.candidates.remove(each)
            self.graphs.pop(each, None)

    def _may_attempt(self, counts: collections.Counter[str], change: str | None) -> bool:
        if counts["attempts"] >= _FIRST_ATTEMPTS + counts["calls"] // _CALLS_AN_ATTEMPT:
            if change:
                self._notify(
                    f"{change} changes too often. Keep it in a tensor on the GPU, and change that "
                    "in place",
                    is_expected=True,
                )
            return False
        if sys.getprofile():
            self._notify("a Python profiler is active. Start it later", is_expected=True)
            return False
        counts["attempts"] += 1
        return True

    def _observe(
        self, key: Hashable, run: Callable[[], Any], roots: dict[str, Any], tensors: list[Tensor]
    ) -> Any:
        candidate = Candidate(key, self.n_calls)
        result, is_usual = candidate.observe(run, roots, tensors)
        if not is_usual:
            self.counts[key]["attempts"] -= 1
            return result
        waiting = [each for each in self.candidates if each not in self.graphs]
        self._drop(*[each for each in waiting if each.key == key][1:])
        self.candidates.insert(0, candidate)
        self._drop(*[x for x in self.candidates[_MAX_CANDIDATES:] if x not in self.graphs])
        return result

    def _is_possible(self, candidate: Candidate) -> bool:
        assert candidate.device
        if not devices.has_graphs(candidate.device):
            self._give_up(f"torch {torch.__version__} has no graphs on {candidate.device.type}")
        elif reason := not_capturable(candidate.optimizers):
            self._give_up(
                reason, ValueError(reason) if devices.is_trusted(candidate.device) else None
            )
        elif candidate.obstacle:
            self._notify(candidate.obstacle, is_expected=True)
        return not (self.is_off or candidate.obstacle)

    def _try_out(
        self,
        candidate: Candidate,
        run: Callable[[], Any],
        counts: collections.Counter[str],
        arguments: object,
    ) -> Any:
        """An eager call, which must leave all Python state as it was."""
        assert candidate.device

        def state() -> tuple[bytes, Hashable]:
            return host_random_state(candidate.device), signature(_hollow(arguments), [], [])

        before, gradients = state(), [each.grad for each in candidate.parameters]
        with running(Call()):
            result = run()
        after = state()
        if before[0] != after[0]:
            reason = "it draws random numbers on the host. Draw them on the GPU, or pass them in"
        elif before[1] != after[1]:
            reason = "it changes a list or dict that it is given. Return the values instead"
        elif change := candidate.watch.change():
            reason = (
                f"it changes {change}, which a replay would not. Do that outside the step, or "
                "change a tensor on the GPU in place"
            )
        else:
            candidate.is_steady = True
            pairs = zip(candidate.parameters, gradients, strict=True)
            candidate.replaces_gradients = all(
                x.grad is None or x.grad is not old for x, old in pairs
            )
            return result
        self._drop(candidate)
        counts["unsteady"] += 1
        if counts["unsteady"] > 2:  # a module's first calls do more than its later ones
            self._notify(reason, is_expected=True)
        return result

    def _has_room(self, new: Candidate) -> bool:
        # A state that has not come back while this one was tried out has been replaced by it.
        older = [x for x in self.candidates if x.key == new.key and x.last_used < new.first_used]
        self._drop(*[each for each in older if each.watch.change()])
        if len(self.graphs) >= MAX_GRAPHS:
            oldest = min(self.graphs, key=lambda each: each.last_used)
            if self.n_calls - oldest.last_used < _IDLE_CALLS:
                reason = f"it has {MAX_GRAPHS} graphs in use, and this call would need another"
                self._notify(reason, is_expected=True)
                return False
            self._drop(oldest)
        return True

    def _capture(
        self,
        candidate: Candidate,
        step: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        tensors: Sequence[Tensor],
    ) -> bool:
        assert candidate.device
        shared = (graph.memory for x, graph in self.graphs.items() if candidate.can_share_memory(x))
        try:
            self.graphs[candidate] = Graph(step, arguments, tensors, candidate, next(shared, None))
            candidate.watch.accept_new_attributes()
        except torch.OutOfMemoryError:
            candidate.obstacle = "there is no memory for its graph"
            self._notify(candidate.obstacle)
        except RuntimeError as error:
            self._give_up(_failure(error), error if devices.is_trusted(candidate.device) else None)
        return candidate in self.graphs

    def _first_replay(
        self, candidate: Candidate, run: Callable[[], Any], tensors: Sequence[Tensor]
    ) -> Any:
        assert candidate.device
        graph = self.graphs[candidate]
        if self.is_checked or devices.is_trusted(candidate.device):
            self.n_replays += 1
            return graph.replay(tensors)
        result, self.is_checked = graph.check(tensors, run)
        if not self.is_checked:
            self._give_up(f"a replay on {candidate.device} did not give an eager call's results")
        return result


def _hollow(arguments: object) -> object:
    """Without their tensors, which a step may change."""
    return map_tensors(lambda _: None, arguments)  # type: ignore[arg-type,return-value]
