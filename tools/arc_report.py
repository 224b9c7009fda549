"""Compiles the shipped SYCL kernels for Intel's GPUs, as the planner would ask for them.

model    the first that uses the kernel: inputs-width x hidden layers-outputs, with 16-bit rows
GRF      registers of a hardware thread
spill    bytes of spilled registers in a hardware thread
private  bytes of arrays that did not fit in registers
length   instructions in the kernel
loop     instructions that one more hidden layer costs, for each useful dpas in it
slots    issue slots a row, once the kernel is under way
local    bytes of local memory of a work-group
groups   work-groups for 2^20 rows, on an A770, a B580 or a Meteor Lake
seconds  processor time of the compile

loop and slots are counted by following one thread through the assembly.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import arc_plans
from arc_assembly import Assembly
from arc_compiler import PACKAGES, Binary, CompileError, compile_module, uses_float64
from arc_plans import Launch, Model
from arc_registers import UnknownInstructionError
from arc_targets import DEVICES, NETWORK, Device, Figures, missed_targets
from arc_thread import Counts, Thread

from tiny_dpcpp_nn._backends.launchers import FOLDER

ROW = "{:<46} {:<7} {:<19} {:>3} {:>6} {:>7} {:>6} {:>5} {:>6} {:>6} {:>6} {:>7}"
COLUMNS = "kernel device model GRF spill private length loop slots local groups seconds"


@dataclass(frozen=True)
class Job:
    module: Path
    device: Device
    launch: Launch
    model: Model | None  # None if no model of the sweep uses the kernel

    def __str__(self) -> str:
        return f"{self.launch.kernel} {self.device.name} {self.model or '-'}"


def list_jobs(variant: str) -> Iterator[Job]:
    """A network's kernel has a job for each featured model, and any other kernel has one."""
    index = [line.split() for line in (FOLDER / "kernels.txt").read_text().splitlines()]
    modules = {kernel: FOLDER / file for file, _, kernel in index if ".emulated." not in file}
    devices = [device for device in DEVICES if device.variant == variant]
    unused = dict(modules)
    for model in (
        *arc_plans.FEATURED,
        *(x for x in arc_plans.sweep() if x not in arc_plans.FEATURED),
    ):
        for kernel, launch in arc_plans.launches(variant, model).items():
            is_featured = model in arc_plans.FEATURED and NETWORK.search(kernel)
            if unused.pop(kernel, None) or (is_featured and kernel in modules):
                yield from (Job(modules[kernel], device, launch, model) for device in devices)
    for model in arc_plans.VARIANTS:
        for kernel, launch in arc_plans.launches(variant, model).items():
            is_varied = not model.is_local and (model.encoding or NETWORK.search(kernel))
            if unused.pop(kernel, None) or (is_varied and kernel in modules):
                yield from (Job(modules[kernel], device, launch, model) for device in devices)
    for kernel, module in unused.items():
        unit = re.search(r"(Xmx\d+|Plain)<", kernel)
        if not unit or unit[1].lower() == variant:
            yield from (Job(module, device, Launch(kernel), None) for device in devices)


def sample(jobs: list[Job]) -> list[Job]:
    """The networks' float16 kernels for Arc A and B, and every seventh of the others."""
    wanted = re.compile(r"(<Half>,(16|32|64|128,1)\b|(Wide|Record).*<Half>).* (dg2-g10|bmg-g21) ")
    return [job for i, job in enumerate(jobs) if wanted.search(str(job)) or i % 7 == 0]


def count(job: Job, binary: Binary, assembly: Assembly) -> tuple[float | None, float | None, str]:
    """The loop's and the slots' figures, and which instructions take the slots."""
    variant, model, kernel = job.device.variant, job.model, job.launch.kernel
    assert model
    n_rows = arc_plans.rows_of_a_group(variant, model, kernel)

    def steady_counts(which: Model) -> Counts | None:
        """Of a second round, since the first also sets up. None if that takes another kernel."""
        launch = arc_plans.launches(variant, which, n_rows).get(kernel)
        if not launch or launch.constants != job.launch.constants:
            return None
        one, two = (
            Thread(binary, assembly, job.device.register_bytes, args).run()
            for args in (launch.args, arc_plans.with_more_rows(launch.args, n_rows, 2 * n_rows))
        )
        return two - one

    steady = steady_counts(model)
    if not steady:
        return None, None, ""
    loop = None
    if "Forward" in kernel and steady.n_dpas and (deeper := steady_counts(model.deeper())):
        loop = (deeper - steady).n_instructions / (deeper - steady).n_dpas
    share = binary.group_size[0] / binary.needs("simd_size") / n_rows
    names = ", ".join(f"{name} {n * share:.1f}" for name, n in steady.by_name.most_common(24))
    totals = f"{steady.n_instructions * share:.0f} instructions, {steady.n_dpas * share:.1f} useful"
    return loop, steady.n_slots * share, f"{totals} dpas; slots: {names}"


def examine(job: Job, args: argparse.Namespace) -> tuple[str, list[str]]:
    """The kernel's row of the table, and its faults."""
    launch, device = job.launch, job.device
    try:
        binary = compile_module(
            job.module, device.name, launch.constants, launch.large_registers, args.keep
        )
    except CompileError as error:
        return str(job), [f"does not compile: {error}"]
    assembly = Assembly(binary.assembly.read_text())
    has_dpas = any(x.is_useful_dpas for x in assembly.instructions)
    rules = {
        "uses float64": uses_float64(job.module.read_bytes()),
        "has no dpas": NETWORK.search(launch.kernel) and "Xmx" in launch.kernel and not has_dpas,
        # Two fused threads run each other's branches, and dpas ignores the mask that hides them.
        "has dpas, but leaves EU fusion on": device.fuses_threads
        and has_dpas
        and not binary.needs("require_disable_eufusion"),
    }
    faults = [fault for fault, is_broken in rules.items() if is_broken]
    loop, slots, details = None, None, ""
    if (
        NETWORK.search(launch.kernel)
        and "Record" not in launch.kernel  # whose work-groups share the rows
        and job.model
        and (args.verbose or job.model in arc_plans.FEATURED)
    ):
        try:
            loop, slots, details = count(job, binary, assembly)
        except UnknownInstructionError as error:
            faults.append(f"cannot be followed through {error}")
    sizes = binary.needs("spill_size"), binary.needs("private_size")
    figures = Figures(*sizes, loop, slots, binary.description["seconds"])
    if args.targets:
        faults += missed_targets(launch.kernel, device, str(job.model), figures)
    row = ROW.format(
        launch.kernel,
        device.name,
        str(job.model or "-"),
        binary.needs("grf_count"),
        figures.spill_bytes,
        figures.private_bytes,
        len(assembly.instructions),
        f"{loop:.1f}" if loop else "-",
        f"{slots:.0f}" if slots else "-",
        launch.local_bytes if job.model else "-",
        launch.n_groups or "-",
        f"{figures.seconds:.1f}",
    )
    if args.verbose:
        row += f"\n  {binary.assembly}" + (f"\n  a row: {details}" if details else "")
    return row, faults


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("only", nargs="?", default="", help="a regular expression on 'KERNEL DEVICE MODEL'")
    add("--keep", type=Path, default=Path("build/arc"), help="the assembly's folder")
    add("--targets", action="store_true", help="fail on a missed target too")
    add("--sample", action="store_true", help="take the chief kernels, and some of the others")
    add("--jobs", type=int, default=os.cpu_count())
    add("-v", "--verbose", action="store_true", help="name the files, and what takes the slots")
    args = parser.parse_args()
    if not (PACKAGES / "versions").exists():
        sys.exit(f"Intel's GPU compiler is not in {PACKAGES}. `make arc-report` fetches it.")
    if not (FOLDER / "kernels.txt").exists():
        sys.exit("This build has no SYCL kernels. Run `make install-all`.")
    jobs = [job for name in dict.fromkeys(x.variant for x in DEVICES) for job in list_jobs(name)]
    jobs = [
        job for job in (sample(jobs) if args.sample else jobs) if re.search(args.only, str(job))
    ]
    if not jobs:
        sys.exit(f"No kernel in {FOLDER / 'kernels.txt'} matches {args.only!r}.")

    print(", ".join((PACKAGES / "versions").read_text().splitlines()))
    print(ROW.format(*COLUMNS.split()), flush=True)
    failures = []
    with ProcessPoolExecutor(min(args.jobs, len(jobs))) as pool:
        for job, (row, faults) in zip(jobs, pool.map(examine, jobs, repeat(args)), strict=True):
            print(row, flush=True)
            failures += [f"FAILED: {job} {fault}" for fault in faults]
    print("\n".join(failures) or f"All {len(jobs)} passed.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
