"""Time this package beside torch, and beside tinycudann if it is installed.

Every library gets the same float32 inputs through its public modules. A cell is the wall time of a
call in milliseconds and, on a GPU, after a slash, the time in which any kernel or copy ran. "infer"
runs under no_grad. "train" is forward and backward, and "train-dx" also asks for the input's
gradient. "step" adds an L2 loss and torch's fused Adam. "eikonal" back-propagates through the input
gradient. On a GPU all give float16 outputs, but for "+default", which is this package with its usual
float32 ones. A second table has the calls of `tiny_dpcpp_nn.rays`, beside its reference in torch.
"""

import argparse
import json
import platform
import statistics
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch

from ..._files.access import write_atomically
from ..._version import __version__
from ..arguments import add_device_argument, at_least, choose_device
from .libraries import LIBRARIES, OUR_DEFAULT, OURS, build, default_libraries
from .ray_calls import RAY_WORKLOADS, ray_libraries, time_rays
from .timing import measure, speed_up
from .workloads import WORKLOADS, Workload, make_call

FORMAT_VERSION = 1

Rows = Iterator[tuple[str, dict[str, Any]]]  # a name, and a cell for each library


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [name.strip() for name in text.split(",")]
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return list(dict.fromkeys(chosen))

    return parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = [each.name for each in WORKLOADS] + [each.name for each in RAY_WORKLOADS]
    add_device_argument(parser)
    add("--only", type=_some_of(names), default=names, metavar="NAME,...", help=", ".join(names))
    add("--libraries", type=_some_of(LIBRARIES), metavar="NAME,...", help=", ".join(LIBRARIES))
    add("--rows", type=at_least(1), metavar="N", help="the batch size (default: by workload)")
    add("--json", type=Path, metavar="FILE", help="write the results there too")


def run(args: argparse.Namespace) -> int:
    device = choose_device(args.device)
    if device.type not in ("cpu", "cuda", "xpu"):
        raise ValueError(f"bench can time cpu, cuda and xpu devices, but not {device.type}")
    libraries = args.libraries or default_libraries(device)
    results: dict[str, dict[str, Any]] = {}
    ray_results: dict[str, dict[str, Any]] = {}
    report = {
        "format_version": FORMAT_VERSION,
        "device": _device_name(device),
        "torch": torch.__version__,
        OURS: __version__,
        "results": results,
        "rays": ray_results,
    }

    def save() -> None:
        if args.json:
            with write_atomically(args.json) as file:
                file.write(json.dumps(report, indent=1).encode() + b"\n")

    print(f"{report['device']}, torch {torch.__version__}, {OURS} {__version__}")
    for name, row in _model_rows(args, device, libraries):
        results[name] = row
        save()
    for name, row in _ray_rows(args, device, ray_libraries(libraries, device)):
        ray_results[name] = row
        save()
    rows = results | ray_results
    for name, row in rows.items():
        for library in (library for library in row if "error" in row[library]):
            print(f"{name} failed with {library}: {row[library]['error']}")
    return any(
        "error" in row.get(ours, {}) for row in rows.values() for ours in (OURS, OUR_DEFAULT)
    )


def _model_rows(args: argparse.Namespace, device: torch.device, libraries: list[str]) -> Rows:
    chosen = [workload for workload in WORKLOADS if workload.name in args.only]
    if chosen:
        _print_head("Rows", libraries)
    speed_ups: dict[bool, list[float]] = {False: [], True: []}
    for workload in chosen:
        n_rows = args.rows or workload.n_rows(device)
        inputs = [workload.inputs(n_rows, device) for _ in range(3)]
        for mode in workload.modes:
            name = f"{workload.name} {mode}"
            row = {lib: _attempt(_time, lib, workload, mode, inputs) for lib in libraries}
            ratio = _print_result(name, n_rows, row, workload.host_bound)
            speed_ups[workload.is_client] += [ratio] if ratio and not workload.host_bound else []
            yield name, row
        del inputs
    for is_client, ratios in speed_ups.items():
        if ratios:
            which = "on clients' shapes" if is_client else "small-batch aside"
            mean = statistics.geometric_mean(ratios)
            print(f"\nGeometric mean over the fastest peer, {which}: {mean:.2f}")


def _ray_rows(args: argparse.Namespace, device: torch.device, libraries: list[str]) -> Rows:
    chosen = [workload for workload in RAY_WORKLOADS if workload.name in args.only and libraries]
    if chosen:
        _print_head("Rays", libraries)
    for workload in chosen:
        for n_rays in [args.rows] if args.rows else workload.n_rays(device):
            row = {lib: _attempt(time_rays, lib, workload, n_rays, device) for lib in libraries}
            _print_result(workload.name, n_rays, row, by_wall=True)
            yield f"{workload.name} {n_rays}", row


def _attempt(time: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    try:
        return time(*arguments)
    except Exception as error:  # One library's failure should not cost the rest of the table.
        return {"error": f"{type(error).__name__}: {error}"}


def _time(
    library: str, workload: Workload, mode: str, inputs: list[torch.Tensor]
) -> dict[str, Any]:
    model = build(library, workload, inputs[0].device).to(inputs[0].device)
    cell = {"rows": len(inputs[0]), **measure(make_call(model, mode, inputs[0]), inputs)}
    return {**cell, "backend": model.backend} if library.startswith(OURS) else cell


def _device_name(device: torch.device) -> str:
    if device.type != "cpu":
        return getattr(torch, device.type).get_device_name(device)
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    name = facts.get("cpu_name") or platform.machine()
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({capability}, threads: {torch.get_num_threads()})"


def _show(cell: dict[str, Any]) -> str:
    return " / ".join(f"{cell[key]:.4g}" for key in ("ms", "device_ms") if key in cell) or "failed"


def _print_head(size: str, libraries: list[str]) -> None:
    print()
    _print_row("Workload", size, "Back end", libraries, "Speed-up")
    _print_row("---", "---:", "---", ["---:"] * len(libraries), "---:")


def _print_result(name: str, size: int, row: dict[str, Any], by_wall: bool) -> float | None:
    """Gives the speed-up."""
    ours = row.get(OURS, {})
    ratio = speed_up(ours, [row[lib] for lib in row if not lib.startswith(OURS)], by_wall)
    cells = [_show(cell) for cell in row.values()]
    _print_row(name, size, ours.get("backend", ""), cells, f"{ratio:.2f}" if ratio else "")
    return ratio


def _print_row(name: str, n_rows: object, backend: str, cells: list[str], ratio: str) -> None:
    columns = (f"{name:28}", f"{n_rows:>7}", f"{backend:9}", *(f"{cell:>15}" for cell in cells))
    print("|", " | ".join(columns), f"| {ratio:>8} |", flush=True)
