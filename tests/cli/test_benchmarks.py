"""That the benchmarks run and count rightly. Nothing here depends on how fast they are."""

import json
import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tiny_dpcpp_nn._backends import launchers
from tiny_dpcpp_nn._backends.cuda import find_nvrtc
from tiny_dpcpp_nn._cli.bench import timing
from tiny_dpcpp_nn._cli.bench.libraries import build
from tiny_dpcpp_nn._cli.bench.timing import speed_up
from tiny_dpcpp_nn._cli.bench.workloads import WORKLOADS

ROOT = Path(__file__).parents[2]


@pytest.fixture
def program():
    if not (folder := os.environ.get("TDNN_BENCHMARKS")):
        pytest.skip("TDNN_BENCHMARKS does not name the programs' folder, as it does in `make test`")
    if not Path(folder, "benchmark-inference").exists():
        pytest.skip("the programs were not built, for they need CLI11")

    def run(mode, *arguments, status=0):
        command = [Path(folder, f"benchmark-{mode}"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def backend_flags(backend):
    if backend.name == "cuda":
        return ["--backend", "cuda", "--nvrtc", find_nvrtc(), "--type", "half"]
    if backend.name == "sycl":
        name = "sycl-cpu" if backend.is_emulated else "sycl"
        return ["--backend", name, "--launcher", launchers.installed()[0].path, "--type", "half"]
    return ["--backend", "cpu"]


@pytest.mark.parametrize(("mode", "passes"), [("inference", 1), ("training", 3)])
def test_programs_verify_and_count(backend, program, tmp_path, mode, passes):
    flags = ["--width=32", "--depth", 2, "--batch", 2500, "--iterations", 3]
    printed = program(mode, *backend_flags(backend), *flags, "--json", tmp_path / "a.json")
    report = json.loads((tmp_path / "a.json").read_text())
    (case,) = report["cases"]
    assert report["backend"].startswith(backend.name) and report["device"] in printed
    assert case["verified"] and case["relative_error"] > 0
    assert (case["batch"], case["iterations"]) == (2500, 3)
    operations = passes * 2 * 2500 * 32**2 * 3
    assert case["gflops_per_s"] * case["ms"] * 1e6 == pytest.approx(operations, rel=1e-4)


def test_default_sweep_is_scaled_down_to_the_budget(program):
    printed = program("training", "--backend", "cpu", "--seconds", 1e-9)
    assert printed.count("Scaled down") == printed.count("verified") == 4


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--batch", "2^38"], 1, "MiB that are free"),
        (["--width", "16,40"], 2, '--width must be a multiple of 16, but is "40"'),
        (["--type", "half"], 2, "float32 on the cpu back end"),
        (["--depth"], 2, "--depth must be"),
    ],
)
def test_programs_refuse_what_cannot_run(program, flags, status, cause):
    assert cause in program("inference", "--backend", "cpu", *flags, status=status)


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_libraries_get_the_same_shapes(workload):
    x = workload.inputs(100, torch.device("cpu"))
    for library in ("tiny_dpcpp_nn", "torch"):
        assert build(library, workload).cpu()(x).shape == (100, workload.n_outputs)


def test_speed_up_is_over_the_fastest_peer_that_ran():
    ours = {"ms": 2, "device_ms": 1}
    peers = [{"ms": 6, "device_ms": 5}, {"ms": 8, "device_ms": 4}, {"error": "none"}]
    assert (speed_up(ours, peers, False), speed_up(ours, peers, True)) == (4, 3)
    assert speed_up(ours, peers[2:], False) is None


def test_bench_times_the_ray_calls(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "N_ROUNDS", 1)
    names = ["march", "march-cone", "composite", "resample"]
    printed = cli("bench", "--only", ",".join(names), "--rows", 16, "--json", tmp_path / "a.json")
    results = json.loads((tmp_path / "a.json").read_text())["rays"]
    assert list(results) == [f"{name} 16" for name in names] and "| march-cone " in printed
    for row in results.values():
        assert row["torch"]["ms"] > 0 and row["tiny_dpcpp_nn"]["backend"] != "reference"


def test_bench_prints_a_table_that_can_be_plotted(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "N_ROUNDS", 1)
    printed = cli("bench", "--only", "image,sdf", "--rows", 64, "--json", tmp_path / "a.json")
    results = json.loads((tmp_path / "a.json").read_text())["results"]
    assert list(results) == ["image infer", "image train", "image step", "sdf eikonal"]
    for name, row in results.items():
        assert f"| {name} " in printed
        assert row["torch"]["ms"] > 0 and row["tiny_dpcpp_nn"]["backend"] != "reference"

    pytest.importorskip("matplotlib")
    plot = runpy.run_path(str(ROOT / "benchmarks" / "plot.py"))
    (axes,) = plot["draw"](*plot["read_results"]([tmp_path / "a.json"])).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(results)


def test_a_profile_of_copies_alone_gives_no_device_time():
    def trace(*names):
        span, device = SimpleNamespace(start=0, end=2), SimpleNamespace(name="XPU")
        shared = {"time_range": span, "device_type": device, "is_user_annotation": False}
        return SimpleNamespace(events=lambda: [SimpleNamespace(name=x, **shared) for x in names])

    assert timing._busy_microseconds(trace("Memset (Device)", "tdnn_kernel")) == 2
    with pytest.raises(RuntimeError, match="no kernel"):
        timing._busy_microseconds(
            trace("Memset (Device)", "Memcpy M2D (MEMORY(Unknown) -> DEVICE)")
        )
    by_events = {"ms": 6, "device_ms": 5, "timed_by": "events"}
    assert speed_up({"ms": 2, "device_ms": 0.01}, [by_events], False) == 3
