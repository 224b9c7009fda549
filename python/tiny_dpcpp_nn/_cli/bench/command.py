"""Time this package beside torch, and beside tinycudann if it is installed.

Every library gets the same float32 inputs through its public modules. A cell is the wall time of a
call in milliseconds and, on a GPU, after a slash, the time in which any kernel or copy ran. "infer"
runs under no_grad. "train" is forward and backward, and "train-dx" also asks for the input's
gradient. "step" adds an L2 loss and torch's fused Adam. "eikonal" back-propagates through the input
gradient. On a GPU all give float16 outputs, but for "+default", which is this package with float32
ones. A second table has the calls of `tiny_dpcpp_nn.rays`, beside its reference in torch.
"""

import argparse
import json
import platform
import statistics
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..._files.access import write_atomically
from ..._version import __version__
from ..arguments import add_device_argument, at_least, choose_device
from .libraries import LIBRARIES, OURS, build, default_libraries
from .ray_calls import RAY_WORKLOADS, ray_libraries, time_rays
from .timing import Cell, measure, speed_up
from .workloads import WORKLOADS, Workload, make_call


def _some_of(names: Collection[str], text: str) -> list[str]:
    chosen = [name.strip() for name in text.split(",")]
    if unknown := [name for name in chosen if name not in names]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
    return list(dict.fromkeys(chosen))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_device_argument(parser)
    workloads = [each.name for each in WORKLOADS] + [each.name for each in RAY_WORKLOADS]
    for flag, names in (("--only", workloads), ("--libraries", LIBRARIES)):
        add(flag, type=partial(_some_of, names), metavar="NAME,...", help=", ".join(names))
    add("--rows", type=at_least(1), metavar="N", help="the batch size (default: by workload)")
    add("--json", type=Path, metavar="FILE", help="write the results there too")


def run(args: argparse.Namespace) -> int:
    device = choose_device(args.device)
    if device.type not in ("cpu", "cuda", "xpu"):
        raise ValueError(f"bench can time cpu, cuda and xpu devices, but not {device.type}")
    about = {"device": _device_name(device), "torch": torch.__version__, OURS: __version__}
    report: dict[str, Any] = {"format_version": 1, **about, "results": {}, "rays": {}}
    print(f"{about['device']}, torch {torch.__version__}, {OURS} {__version__}")
    failures: list[tuple[str, str]] = []

    def add_row(table: str, name: str, size: int, time: Callable, by_wall: bool) -> float | None:
        """Times each of the libraries, and gives the speed-up."""
        if not report[table]:
            print()
            _print_row("Workload", "Rays" if table == "rays" else "Rows", "Back end", libraries)
            _print_row("---", "---:", "---", ["---:"] * len(libraries), "---:")
        row = report[table][f"{name} {size}" if table == "rays" else name] = {}
        for library in libraries:
            try:
                row[library] = time(library)
            except Exception as error:  # One library's failure should not cost the whole table.
                row[library] = {"error": f"{type(error).__name__}: {error}"}
                failures.append((library, f"{name} failed with {library}: {row[library]['error']}"))
        ours = row.get(OURS, {})
        ratio = speed_up(ours, [row[lib] for lib in row if not lib.startswith(OURS)], by_wall)
        cells = [_show(cell) for cell in row.values()]
        _print_row(name, size, ours.get("backend", ""), cells, f"{ratio:.2f}" if ratio else "")
        if args.json:
            with write_atomically(args.json) as file:
                file.write(json.dumps(report, indent=1).encode() + b"\n")
        return ratio

    libraries = args.libraries or default_libraries(device)
    speed_ups: dict[str, list[float]] = {}
    for each in (each for each in WORKLOADS if each.name in (args.only or [each.name])):
        n_rows = args.rows or each.n_rows(device)
        inputs = [each.inputs(n_rows, device) for _ in range(3)]
        for mode in each.modes:
            time = partial(_time, workload=each, mode=mode, inputs=inputs)
            ratio = add_row("results", f"{each.name} {mode}", n_rows, time, each.host_bound)
            if ratio and not each.host_bound:
                which = "on clients' shapes" if each.is_client else "small-batch aside"
                speed_ups.setdefault(which, []).append(ratio)
        del inputs, time
    for which, ratios in speed_ups.items():
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean over the fastest peer, {which}: {mean:.2f}")

    libraries = ray_libraries(libraries, device)
    for call in (x for x in RAY_WORKLOADS if libraries and x.name in (args.only or [x.name])):
        for n_rays in [args.rows] if args.rows else call.n_rays(device):
            timer = partial(time_rays, workload=call, n_rays=n_rays, device=device)
            add_row("rays", call.name, n_rays, timer, by_wall=True)
    for _, message in failures:
        print(message)
    return any(library.startswith(OURS) for library, _ in failures)


def _time(library: str, workload: Workload, mode: str, inputs: list[torch.Tensor]) -> Cell:
    model = build(library, workload, inputs[0].device).to(inputs[0].device)
    cell = {"rows": len(inputs[0]), **measure(make_call(model, mode, inputs[0]), inputs)}
    if library.startswith(OURS):
        plans = model._plan.executors[-1].timings if model._plan.executors else None
        cell |= {"backend": model.backend} | ({"plans": plans} if plans else {})
    return cell


def _device_name(device: torch.device) -> str:
    if device.type != "cpu":
        return getattr(torch, device.type).get_device_name(device)
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    name = facts.get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()})"


def _show(cell: Cell) -> str:
    return " / ".join(f"{cell[key]:.4g}" for key in ("ms", "device_ms") if key in cell) or "failed"


def _print_row(name: str, size: object, backend: str, cells: list, ratio: str = "Speed-up") -> None:
    columns = (f"{name:28}", f"{size:>7}", f"{backend:9}", *(f"{cell:>15}" for cell in cells))
    print("|", " | ".join(columns), f"| {ratio:>8} |", flush=True)
