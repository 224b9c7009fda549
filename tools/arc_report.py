"""Compiles the shipped SYCL kernels for Arc A (dg2-g10) and, in place of Arc B, for Max (pvc).

spill     bytes of spilled registers in a hardware thread
private   bytes a lane of arrays that did not fit in registers
loop      instructions a dpas on a ReLU network's way round the layer loop, in inference
local     the most local memory, in bytes, that the planner asks for over a sweep of models
sample    bytes a sample of the pass's tensors, plus its scratch memory written and read once, at
          2^20 rows. For a network: as wide as the kernel throughout, with 16-bit inputs
"""

import argparse
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from arc_assembly import Assembly, CompileError, compile_module, uses_float64
from arc_plans import Launch, launches

from tiny_dpcpp_nn._backends.launchers import FOLDER

LOCAL_BYTES = {"dg2-g10": 64 << 10, "pvc": 128 << 10}
MAX_LOOP_INSTRUCTIONS = 12  # a dpas, in inference at width 64
NETWORK = re.compile(
    r"Intel(?P<pass>Forward|Backward)<(?P<unit>\w+)<\w+>,(?P<width>\d+),(?P<last>\d)"
)
# Backward kernels that take long to compile, have no target, and differ little from another.
SLOW = re.compile(r"Backward<(Plain<Half>,(128|64,2)|Plain<Bfloat>|Xmx\d+<Bfloat>,(128|\d+,2))")
ROW = "{:<50} {:<8} {:>4} {:>6} {:>7} {:>6} {:>5} {:>5} {:>7} {:>6}"


@dataclass(frozen=True)
class Job:
    kernel: str
    module: Path
    device: str
    launch: Launch | None  # None if no model of the sweep uses the kernel


def list_jobs(only: str) -> list[Job]:
    plans = {"dg2-g10": launches("plain") | launches("xmx8"), "pvc": launches("xmx16")}
    jobs = []
    for line in (FOLDER / "kernels.txt").read_text().splitlines():
        file, _, kernel = line.split()
        if file.endswith(".emulated.spv"):
            continue
        network = NETWORK.search(kernel)
        for device, plan in plans.items():
            is_for_device = not network or (network["unit"] == "Xmx16") == (device == "pvc")
            if is_for_device and re.search(only, f"{kernel} {device}"):
                jobs.append(Job(kernel, FOLDER / file, device, plan.get(kernel)))
    return jobs


def missed_targets(job: Job, assembly: Assembly, loop_instructions: float | None) -> list[str]:
    """Inference, and first-order training up to width 64, must run from registers on XMX."""
    network = NETWORK.search(job.kernel)
    if not network or network["unit"] == "Plain":
        return []
    is_forward, width = network["pass"] == "Forward", int(network["width"])
    missed = []
    if assembly.spill_bytes and (is_forward or (width <= 64 and network["last"] == "1")):
        missed.append("spills")
    is_tight = loop_instructions is not None and loop_instructions <= MAX_LOOP_INSTRUCTIONS
    if is_forward and width == 64 and not is_tight:
        missed.append(f"has no layer loop of at most {MAX_LOOP_INSTRUCTIONS} instructions a dpas")
    return missed


def examine(job: Job, args: argparse.Namespace) -> tuple[str, list[str]]:
    """The kernel's row of the table, and its faults."""
    launch = job.launch or Launch(False, 0, 0)
    try:
        path = compile_module(job.module, job.device, launch.large_registers, args.keep)
    except CompileError as error:
        return job.kernel, [f"does not compile: {error}"]
    assembly = Assembly(path.read_text())
    loop = assembly.layer_loop() if "Forward" in job.kernel else None
    loop_instructions = loop.n_instructions / loop.n_dpas if loop else None
    network = NETWORK.search(job.kernel)
    rules = {
        "uses float64": uses_float64(job.module.read_bytes()),
        "has no dpas": network and network["unit"] != "Plain" and not assembly.n_dpas,
        "asks for too much local memory": launch.local_bytes > LOCAL_BYTES[job.device],
    }
    faults = [fault for fault, is_broken in rules.items() if is_broken]
    if args.targets:
        faults += missed_targets(job, assembly, loop_instructions)
    row = ROW.format(
        job.kernel,
        job.device,
        256 if launch.large_registers else 128,
        assembly.spill_bytes,
        assembly.private_bytes,
        assembly.n_instructions,
        assembly.n_dpas,
        f"{loop_instructions:.1f}" if loop_instructions else "-",
        launch.local_bytes if job.launch else "-",
        round(launch.sample_bytes) if job.launch else "-",
    )
    if args.verbose:
        row += f"\n  {path}" + (f"\n  layer loop: {' '.join(loop.blocks)}" if loop else "")
    return row, faults


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="?", default="", help="a regular expression on 'TYPE DEVICE'")
    parser.add_argument(
        "--keep", type=Path, default=Path("build/arc"), help="the assembly's folder"
    )
    parser.add_argument("--targets", action="store_true", help="fail on a spill or a long loop too")
    parser.add_argument(
        "--sample", action="store_true", help="leave out the slowest kernels' twins"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("-v", "--verbose", action="store_true", help="name files and loops' blocks")
    args = parser.parse_args()
    if not shutil.which("ocloc"):
        sys.exit("ocloc was not found. On Debian 12, install intel-opencl-icd.")
    if not (FOLDER / "kernels.txt").exists():
        sys.exit("This build has no SYCL kernels. Run `make install-all`.")
    jobs = [job for job in list_jobs(args.only) if not (args.sample and SLOW.search(job.kernel))]
    if not jobs:
        sys.exit(f"No kernel in {FOLDER / 'kernels.txt'} matches {args.only!r}.")

    columns = "kernel device GRF spill private length dpas loop local sample"
    print(ROW.format(*columns.split()))
    failures = []
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda job: examine(job, args), jobs)
        for job, (row, faults) in zip(jobs, results, strict=True):
            print(row, flush=True)
            failures += [f"FAILED: {job.kernel} on {job.device} {fault}" for fault in faults]
    print("\n".join(failures) or f"All {len(jobs)} passed.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
