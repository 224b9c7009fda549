"""Draws the speed-ups in the JSON of `tiny-dpcpp-nn bench`. Needs matplotlib.

    python benchmarks/plot.py bench.json benchmarks/results/h100-peers.json --output speed.png

Several files must be of one device. Where two have a time for the same cell, the first counts.
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tiny_dpcpp_nn._cli.bench.libraries import OURS
from tiny_dpcpp_nn._cli.bench.timing import speed_up
from tiny_dpcpp_nn._cli.bench.workloads import WORKLOADS
from tiny_dpcpp_nn._files.json_files import read_json_object

# A peer is the faster of its modes.
PEERS = {"tinycudann": ("tiny-cuda-nn", "#0b6fb8"), "torch": ("PyTorch", "#b9bec4")}


def read_results(paths: list[Path]) -> tuple[str, dict[str, dict[str, Any]]]:
    reports = [read_json_object(path) for path in paths]
    merged: dict[str, dict[str, Any]] = {}
    for path, report in zip(paths, reports, strict=True):
        if not {"device", "results"} <= report.keys():
            raise ValueError(f"{path} is not from `tiny-dpcpp-nn bench --json`")
        if report["device"] != reports[0]["device"]:
            raise ValueError(f"{path} is of {report['device']}, not {reports[0]['device']}")
        for name, row in report["results"].items():
            merged[name] = {**row, **merged.get(name, {})}
    return reports[0]["device"], {name: row for name, row in merged.items() if OURS in row}


def speed_ups(results: dict[str, dict[str, Any]], peer: str) -> dict[str, float]:
    host_bound = {workload.name for workload in WORKLOADS if workload.host_bound}
    ratios = {}
    for name, row in results.items():
        cells = [cell for library, cell in row.items() if library.startswith(peer)]
        cells = [cell for cell in cells if cell.get("rows") == row[OURS].get("rows")]
        if ratio := speed_up(row[OURS], cells, name.split()[0] in host_bound):
            ratios[name] = ratio
    return ratios


def draw(device: str, results: dict[str, dict[str, Any]]) -> Figure:
    series = {peer: ratios for peer in PEERS if (ratios := speed_ups(results, peer))}
    if not series:
        raise ValueError(f"no workload has times for both {OURS} and a peer")
    names = [name for name in results if any(name in ratios for ratios in series.values())]
    figure = Figure(figsize=(8, 1.3 + 0.17 * len(names) * (1 + len(series) / 2)), layout="tight")
    axes = figure.subplots()
    thickness = 0.8 / len(series)
    for i, (peer, ratios) in enumerate(series.items()):
        label, colour = PEERS[peer]
        places = [names.index(name) - 0.4 + (i + 0.5) * thickness for name in ratios]
        lengths = [ratio - 1 for ratio in ratios.values()]
        bars = axes.barh(places, lengths, thickness, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2, fontsize=7)
    axes.set_xscale("log")
    axes.use_sticky_edges = False
    axes.margins(x=0.07)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.set(ylim=(len(names) - 0.4, -0.6), title=device, xlabel=f"The peer's time over {OURS}'s")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--output", type=Path, required=True, help="a .png or an .svg")
    args = parser.parse_args()
    try:
        draw(*read_results(args.results)).savefig(args.output, dpi=110)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
