"""Compiles a SPIR-V module for an Intel GPU with ocloc, and measures the assembly."""

import hashlib
import heapq
import os
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# What the launcher passes to Level Zero.
OPTIONS = "-ze-opt-greater-than-4GB-buffer-required"
LARGE_REGISTERS = " -ze-opt-large-register-file"
FLOAT64_CAPABILITY = (2 << 16 | 17, 10)


class CompileError(Exception):
    pass


def uses_float64(spirv: bytes) -> bool:
    """A module lists its capabilities first, two words each, after a header of five."""
    for pair in struct.iter_unpack("<2I", spirv[20:420].ljust(400, b"\0")):
        if pair[0] != FLOAT64_CAPABILITY[0]:
            break
        if pair == FLOAT64_CAPABILITY:
            return True
    return False


def compile_module(module: Path, device: str, large_registers: bool, folder: Path) -> Path:
    """The assembly, which is kept in `folder` and made again only when the module changes."""
    options = OPTIONS + (LARGE_REGISTERS if large_registers else "")
    stamp = f"//.source {hashlib.sha256(module.read_bytes()).hexdigest()} {options}\n"
    result = folder / f"{module.stem}.{device}.asm"
    if result.exists() and result.read_text().startswith(stamp):
        return result
    with tempfile.TemporaryDirectory() as scratch:
        command = ["ocloc", "compile", "-spirv_input", "-file", str(module.resolve())]
        run = subprocess.run(
            [*command, "-device", device, "-options", options],
            cwd=scratch,
            env={**os.environ, "IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": scratch},
            capture_output=True,
            text=True,
        )
        # The compiler may try twice. The attempt that it keeps has its launch data beside it.
        kept = [path for path in Path(scratch).glob("*.cos") if path.with_suffix(".asm").exists()]
        if run.returncode or not kept:
            raise CompileError(f"ocloc exited with {run.returncode}: {run.stdout}{run.stderr}")
        private = re.search(r"PerThreadPrivateMemorySize\s*= (\d+)", kept[0].read_text())
        assembly = re.sub(
            r"^//\.declare.*\n", "", kept[0].with_suffix(".asm").read_text(), flags=re.M
        )
    folder.mkdir(parents=True, exist_ok=True)
    result.write_text(f"{stamp}//.private size {private[1] if private else 0}\n{assembly}")
    return result


@dataclass
class Block:
    successors: list[str]
    instructions: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.instructions)

    @property
    def n_dpas(self) -> int:
        return self.count(r"\bdpas")

    @property
    def n_relu(self) -> int:
        """The maxima of a block that applies ReLU. Other activations multiply as well."""
        n_maxima = self.count(r"\bsel .*\(ge\)")
        n_products = self.count(r"\b(mul|mad|math\.\w+) .*:h?f\b")
        return n_maxima if n_maxima >= 4 and 2 * n_products < n_maxima else 0


@dataclass(frozen=True)
class Loop:
    blocks: list[str]
    n_instructions: int
    n_dpas: int
    n_relu: int


class Assembly:
    def __init__(self, text: str) -> None:
        def figure(name: str) -> int:
            match = re.search(rf"^//\.{name} (\d+)", text, re.M)
            return int(match[1]) if match else 0

        self.spill_bytes = figure("spill size")
        self.private_bytes = figure("private size")
        self.blocks: dict[str, Block] = {}
        block = Block([], [])
        for line in text.splitlines():
            if header := re.match(r"// (B\d+):.*Succs:\{(.*)\}", line):
                block = self.blocks[header[1]] = Block(re.findall(r"B\d+", header[2]), [])
            elif (code := line.partition("//")[0].strip()) and not code.endswith(":"):
                block.instructions.append(code)
        self.n_instructions = sum(len(block.instructions) for block in self.blocks.values())
        self.n_dpas = sum(block.n_dpas for block in self.blocks.values())

    def layer_loop(self) -> Loop | None:
        """The way round the hidden layers' loop that a ReLU network with no bias takes.

        A kernel holds every activation, so the loop's whole length says little. This is the
        shortest cycle through a ReLU block and the products, with the most ReLU work on it.
        """
        relu = {name: block.n_relu for name, block in self.blocks.items()}
        dpas = {name: block.n_dpas for name, block in self.blocks.items()}
        costs = {
            name: 0 if relu[name] or dpas[name] else len(block.instructions)
            for name, block in self.blocks.items()
        }
        loops = [
            Loop(
                names,
                sum(len(self.blocks[name].instructions) for name in names),
                sum(dpas[name] for name in names),
                sum(relu[name] for name in names),
            )
            for names in (self._cheapest_cycle(start, costs) for start in relu if relu[start])
        ]
        loops = [loop for loop in loops if loop.n_dpas]
        return min(loops, key=lambda x: (-x.n_relu, x.n_instructions), default=None)

    def _cheapest_cycle(self, start: str, costs: dict[str, int]) -> list[str]:
        frontier, seen = [(0, [start])], set()
        while frontier:
            cost, path = heapq.heappop(frontier)
            if path[-1] in seen:
                continue
            seen.add(path[-1])
            for name in self.blocks[path[-1]].successors:
                if name == start:
                    return path
                heapq.heappush(frontier, (cost + costs[name], [*path, name]))
        return []
