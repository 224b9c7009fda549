"""Wall time, device time and memory of a call."""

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


def measure(
    call: Callable[[Tensor], object], inputs: Sequence[Tensor], on_device: bool = True
) -> dict[str, Any]:
    """Calls take the inputs in turn, so that none stays in a cache."""
    kind = inputs[0].device.type
    runtime = getattr(torch, kind)

    def seconds_per_call(n: int) -> float:
        runtime.synchronize()
        start = time.perf_counter()
        for i in range(n):
            call(inputs[i % len(inputs)])
        runtime.synchronize()
        return (time.perf_counter() - start) / n

    on_device &= kind != "cpu"
    if on_device:
        runtime.reset_peak_memory_stats()
        memory_before = runtime.memory_allocated()
    seconds_per_call(3)
    n = max(2, min(500, int(ROUND_SECONDS / seconds_per_call(2))))
    result = {"ms": round(1e3 * statistics.median(seconds_per_call(n) for _ in range(N_ROUNDS)), 4)}
    if on_device:
        result["torch_peak_mib"] = round((runtime.max_memory_allocated() - memory_before) / 2**20)
        activity = getattr(torch.profiler.ProfilerActivity, kind.upper())
        try:
            with torch.profiler.profile(activities=[activity], acc_events=True) as trace:
                seconds_per_call(N_PROFILED_CALLS)
            result["device_ms"] = round(_busy_microseconds(trace) / 1e3 / N_PROFILED_CALLS, 4)
        except (RuntimeError, AssertionError) as error:
            warnings.warn(f"torch's profiler gives no device times: {error}", stacklevel=1)
    return result


def _busy_microseconds(trace: Any) -> float:
    """Kernels that overlap on several streams count once."""
    spans = sorted(
        (event.time_range.start, event.time_range.end)
        for event in trace.events()
        if event.device_type.name != "CPU" and not event.is_user_annotation
    )
    if not spans:
        raise RuntimeError("it recorded no kernel")
    busy = reached = 0.0
    for start, end in spans:
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy


def speed_up(ours: dict[str, Any], peers: Sequence[dict[str, Any]], by_wall: bool) -> float | None:
    """Over the fastest peer: in device time where all have one, else in wall time."""
    timed = [cell for cell in peers if "error" not in cell]
    by_device = not by_wall and all("device_ms" in cell for cell in (ours, *timed))
    key = "device_ms" if by_device else "ms"
    times = [cell[key] for cell in timed if key in cell]
    return min(times) / ours[key] if times and ours.get(key) else None
