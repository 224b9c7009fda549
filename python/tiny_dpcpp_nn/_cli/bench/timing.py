"""Wall time, device time and memory of a call."""

import re
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

N_ROUNDS = 5
ROUND_SECONDS = 0.05
N_PROFILED_CALLS = 6
Cell = dict[str, Any]


def measure(
    call: Callable[[Tensor], object], inputs: Sequence[Tensor], on_device: bool = True
) -> Cell:
    """Calls take the inputs in turn, so that none stays in a cache."""
    kind = inputs[0].device.type
    runtime = getattr(torch, kind)

    def seconds_per_call(n: int, last: Callable[[], object] = tuple) -> float:
        runtime.synchronize()
        start = time.perf_counter()
        for i in range(n):
            call(inputs[i % len(inputs)])
        last()
        runtime.synchronize()
        return (time.perf_counter() - start) / n

    on_device &= kind != "cpu"
    if on_device:
        runtime.reset_peak_memory_stats()
        memory_before = runtime.memory_allocated()
    seconds_per_call(3)
    n = max(2, min(500, int(ROUND_SECONDS / seconds_per_call(2))))
    seconds = statistics.median(seconds_per_call(n) for _ in range(N_ROUNDS))
    result: Cell = {"ms": round(1e3 * seconds, 4)}
    if on_device:
        result["torch_peak_mib"] = round((runtime.max_memory_allocated() - memory_before) / 2**20)
        activity = getattr(torch.profiler.ProfilerActivity, kind.upper())
        try:
            with torch.profiler.profile(activities=[activity], acc_events=True) as trace:
                seconds_per_call(N_PROFILED_CALLS)
            result["device_ms"] = round(_busy_microseconds(trace) / 1e3 / N_PROFILED_CALLS, 4)
        except (RuntimeError, AssertionError) as error:
            warnings.warn(f"timing with events, as torch's profiler failed: {error}", stacklevel=1)
            start, end = (runtime.Event(enable_timing=True) for _ in range(2))
            start.record()
            seconds_per_call(n, end.record)
            result |= {"device_ms": round(start.elapsed_time(end) / n, 4), "timed_by": "events"}
    return result


def _busy_microseconds(trace: Any) -> float:
    """Kernels that overlap on several streams count once."""
    events = [e for e in trace.events() if e.device_type.name != "CPU" and not e.is_user_annotation]
    if all(re.search("memcpy|memset|memory ?(copy|fill)", e.name, re.I) for e in events):
        raise RuntimeError("it recorded no kernel")  # as on some of Arc B's drivers
    busy = reached = 0.0
    for start, end in sorted((e.time_range.start, e.time_range.end) for e in events):
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy


def speed_up(ours: Cell, peers: Sequence[Cell], by_wall: bool) -> float | None:
    """Over the fastest peer: in device time where all have one of a kind, else in wall time."""
    timed = [cell for cell in peers if "error" not in cell]
    kinds = {("device_ms" in cell, cell.get("timed_by")) for cell in (ours, *timed)}
    by_device = not by_wall and len(kinds) == 1 and "device_ms" in ours
    key = "device_ms" if by_device else "ms"
    times = [cell[key] for cell in timed if key in cell]
    return min(times) / ours[key] if times and ours.get(key) else None
