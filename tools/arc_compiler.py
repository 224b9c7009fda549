"""Compiles a SPIR-V module for an Intel GPU, with the compiler that mk/intel_gpu.sh unpacks."""

import hashlib
import os
import resource
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

PACKAGES = Path(os.environ.get("TDNN_INTEL_GPU", ".toolchain/intel-gpu")).absolute()
ENTRY_POINT = "_ZTS11tdnn_kernel"
# What the launcher passes to Level Zero.
OPTIONS = "-ze-opt-greater-than-4GB-buffer-required"
LARGE_REGISTERS = " -ze-opt-large-register-file"
FLOAT64_CAPABILITY = (2 << 16 | 17, 10)


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Binary:
    assembly: Path
    description: dict[str, Any]  # the kernel's entry in .ze_info, and "seconds"

    @property
    def group_size(self) -> list[int]:
        return self.description["user_attributes"]["reqd_work_group_size"]

    def needs(self, name: str) -> int:
        """A figure or a flag that the compiler leaves for the driver, such as spill_size."""
        return self.description["execution_env"].get(name, 0)


def uses_float64(spirv: bytes) -> bool:
    """A module lists its capabilities first, two words each, after a header of five."""
    for pair in struct.iter_unpack("<2I", spirv[20:420].ljust(400, b"\0")):
        if pair[0] != FLOAT64_CAPABILITY[0]:
            break
        if pair == FLOAT64_CAPABILITY:
            return True
    return False


def compile_module(
    module: Path, device: str, constants: Sequence[int], large_registers: bool, folder: Path
) -> Binary:
    """The result is kept in `folder`, and made again only when something in it would change."""
    options = OPTIONS + (LARGE_REGISTERS if large_registers else "")
    inputs = (module.read_bytes(), (PACKAGES / "versions").read_text(), options, list(constants))
    stem = f"{module.stem}.{device}.{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    assembly, description = folder / f"{stem}.asm", folder / f"{stem}.yaml"
    if not description.exists():
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            command = ["compile", "-spirv_input", "-file", str(module), "-options", options]
            if constants:
                lines = [f"{number}: {value % 2**32}\n" for number, value in enumerate(constants)]
                (scratch / "constants").write_text("".join(lines))
                command += ["-spec_const", "constants"]
            seconds = _ocloc(scratch, device, *command, "-output", "kernel", "-output_no_suffix")
            _ocloc(scratch, device, "disasm", "-file", "kernel.bin", "-dump", ".")
            kernels = yaml.safe_load((scratch / ".ze_info").read_text())["kernels"]
            kernel = next(x for x in kernels if x["name"] == ENTRY_POINT)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / f".text.{ENTRY_POINT}.asm", assembly)
            description.write_text(yaml.safe_dump(kernel | {"seconds": seconds}))
    return Binary(assembly, yaml.safe_load(description.read_text()))


def _ocloc(folder: Path, device: str, *arguments: str) -> float:
    """Gives the processor time that it took, which the machine's load hardly changes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [PACKAGES / "run", PACKAGES / "ocloc", *arguments, "-device", device]
    run = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if run.returncode:
        raise CompileError(f"ocloc exited with {run.returncode}: {run.stdout}{run.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
