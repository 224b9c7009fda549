"""The launcher's path for real GPUs: the SYCL runtime, and Intel's Level Zero driver and compiler.

Beneath them is a mock of Linux's i915 driver, in i915/, which runs no kernel. `make
test-intel-driver` builds it, and sets the two variables.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tiny_dpcpp_nn._backends import launchers

PACKAGES = os.environ.get("TDNN_INTEL_GPU")
MOCK = os.environ.get("TDNN_I915_MOCK")

pytestmark = pytest.mark.skipif(not (PACKAGES and MOCK), reason="runs in `make test-intel-driver`")

# Each has the driver's name for it, its kernels, and MOCK_GPU.
GPUS = {
    "arc-a": ("A770", "xmx8", "0x56a0 8 8 4 16 1"),
    "arc-b": ("B580", "xmx16", "0xe20b 0 5 4 8 1"),
    "meteor-lake": ("Graphics", "plain", "0x7d55 8 2 4 16 0"),
    "lunar-lake": ("Graphics", "xmx16", "0x64a0 4 2 4 8 0"),
    "panther-lake": ("B390", "xmx16", "0xb080 4 2 6 8 0"),
    "arrow-lake-h": ("Graphics", "xmx8", "0x7d51 3 2 4 16 0"),
    "iris-xe": ("Iris", "plain", "0x9a49 1 1 6 16 0"),
}
SAMPLE = ("arc-a", "arc-b", "meteor-lake")


def launch_all(gpu, folder, *arguments, variant=""):
    devices = folder / "by-path"
    devices.mkdir(exist_ok=True)
    (devices / "pci-0000:03:00.0-render").touch()
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),  # with tools/
        "MOCK_GPU": GPUS[gpu][2],
        "MOCK_FOLDER": str(devices),
        "ZE_ENABLE_ALT_DRIVERS": f"{PACKAGES}/libraries/libze_intel_gpu.so.1",
        "ONEAPI_DEVICE_SELECTOR": "level_zero:*",
        "NEO_CACHE_PERSISTENT": "0",
        "NEOReadDebugKeys": "1",
        "EnableDirectSubmission": "0",  # with which the mock would see no work arrive
        "TINY_DPCPP_NN_CACHE_DIR": str(folder),
        "TINY_DPCPP_NN_SYCL_VARIANT": variant,
        "TINY_DPCPP_NN_TRACE": "1",
    }
    program = Path(__file__).parent / "i915" / "launch_all.py"
    command = [f"{PACKAGES}/run", "--preload", MOCK, sys.executable, program, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)


def kinds(kernels):
    return {kernel.partition("<")[0] for kernel in kernels}


def cache_entries(folder):
    return {path: path.stat().st_ino for path in (folder / "kernels").iterdir()}


@pytest.mark.parametrize(
    "gpu", [pytest.param(x, marks=() if x in SAMPLE else pytest.mark.full) for x in GPUS]
)
def test_every_kind_of_kernel_is_launched_and_then_comes_from_the_cache(gpu, tmp_path):
    name, variant, _ = GPUS[gpu]
    shipped = [line.split()[2] for line in (launchers.FOLDER / "kernels.txt").open()]
    entries = []
    for _ in range(2):
        run = launch_all(gpu, tmp_path)
        assert run.returncode == 0, run.stderr
        seen, loaded = json.loads(run.stdout), re.findall("loading (.*)", run.stderr)
        assert re.fullmatch(rf"Intel.*{name}.*, Level Zero [\d.]+, {variant}", seen["device"])
        assert kinds(loaded) == kinds(shipped)
        assert seen["n_launches"] >= len(loaded)
        assert seen["reaches_tensors"]
        assert seen["has_waited"]
        entries.append(cache_entries(tmp_path))
    assert entries[0] == entries[1], "compiled again"
    has_large_registers = [re.search(rb"grf_count: +256", x.read_bytes()) for x in entries[0]]
    assert any(has_large_registers) == (variant != "plain")


def test_one_kernel_is_launched(tmp_path):
    """Short, for each runtime that the wheel serves."""
    run = launch_all("arc-b", tmp_path, "--one")
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["n_launches"] > 0


def test_plain_is_refused_without_sub_groups_of_8(tmp_path):
    run = launch_all("arc-b", tmp_path, variant="plain")
    assert re.search("Unavailable: .*B580.* cannot run .* Unset it, to get xmx16", run.stderr)
