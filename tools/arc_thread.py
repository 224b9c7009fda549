"""Follows a launch's first hardware thread through a kernel's assembly, to count what it issues.

Loops get their counts from the launch's real arguments. Memory reads as zero, but for spills.
"""

import re
from collections import Counter
from dataclasses import dataclass

from arc_assembly import SIZES, Assembly, Instruction
from arc_compiler import Binary
from arc_registers import Registers, UnknownInstructionError

MAX_INSTRUCTIONS = 2_000_000
BRANCHES = ("jmpi", "goto", "goto.b", "join", "if", "else", "endif", "while", "break")
PROLOGUE_READ = re.compile(r"oword aligned block read|bti\[255\]")
SPILL = re.compile(r"scratch block|t\.a32\S*\.ss\[a0\.2\]")


@dataclass(frozen=True)
class Counts:
    n_instructions: int
    n_slots: int
    n_dpas: int  # useful ones
    by_name: Counter[str]  # slots

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(
            self.n_instructions - other.n_instructions,
            self.n_slots - other.n_slots,
            self.n_dpas - other.n_dpas,
            self.by_name - other.by_name,
        )


def slots_of(x: Instruction, register_bytes: int) -> int:
    """An ALU takes a register's worth of operands a slot."""
    if x.name.startswith(("send", "dpas", "sync", "nop")) or x.name in BRANCHES:
        return 1
    widest = max(SIZES.get(operand.rpartition(":")[2], 4) for operand in x.operands)
    return -(-x.n_lanes * widest // register_bytes)


class Thread:
    """The only work-group of a launch with these arguments, so it takes all the rows."""

    def __init__(self, binary: Binary, assembly: Assembly, register_bytes: int, args: bytes):
        self.assembly = assembly
        self.registers = Registers(register_bytes)
        self.active = 2 ** binary.needs("simd_size") - 1
        self.waiting: dict[int, int] = {}  # lanes, by the instruction at which they join again
        self.spills: dict[int, bytearray] = {}
        self._load_payload(binary, args)

    def _load_payload(self, binary: Binary, args: bytes) -> None:
        data, start = self.registers.bytes, self.registers.register_bytes
        for lane_ids in binary.description.get("per_thread_payload_arguments", []):
            for lane in range(binary.needs("simd_size")):
                data[start + 2 * lane] = lane
            start += lane_ids["size"]
        sizes = binary.group_size
        words = {"group_count": [1, 1, 1], "local_size": sizes, "enqueued_local_size": sizes}
        fields = binary.description["payload_arguments"]
        payload = bytearray(max(field["offset"] + field["size"] for field in fields))
        for field in fields:
            value = b"".join(x.to_bytes(4, "little") for x in words.get(field["arg_type"], []))
            if field["arg_type"] == "arg_byvalue":
                value = args[field.get("source_offset", 0) :][: field["size"]]
            payload[field["offset"] : field["offset"] + len(value)] = value
        # The first bytes come with the thread, and take a whole register.
        n_inline = binary.needs("inline_data_payload_size")
        payload[n_inline:n_inline] = bytes(-n_inline % self.registers.register_bytes)
        data[start : start + len(payload)] = payload

    def run(self) -> Counts:
        code, issued = self.assembly.instructions, Counter[int]()
        at = 1 + max((i for i, x in enumerate(code) if PROLOGUE_READ.search(x.comment)), default=-1)
        for _ in range(MAX_INSTRUCTIONS):
            issued[at] += 1
            if "EOT" in code[at].options:
                return self._count(issued)
            self.active |= self.waiting.pop(at, 0)
            at = self._step(code[at], at + 1)
        raise UnknownInstructionError("a loop that depends on memory")

    def _count(self, issued: Counter[int]) -> Counts:
        code, slots = self.assembly.instructions, Counter[str]()
        for at, n in issued.items():
            x = code[at]
            name = x.comment.rpartition("; ")[2] if x.name.startswith("send") else x.name
            slots[name.partition("[")[0]] += n * slots_of(x, self.registers.register_bytes)
        n_dpas = sum(n for at, n in issued.items() if code[at].is_useful_dpas)
        return Counts(issued.total(), slots.total(), n_dpas, slots)

    def _step(self, x: Instruction, following: int) -> int:
        predicate = -1
        if x.predicate:
            predicate = self.registers.flags(x.predicate)
            if x.across or x.n_lanes == 1:
                lanes = 2 ** int(re.sub(r"\D", "", x.across or "") or x.n_lanes) - 1
                found = predicate >> x.first_lane & lanes
                predicate = -(found == lanes if "all" in (x.across or "") else found != 0)
            predicate = ~predicate if x.is_inverted else predicate
        if x.name in BRANCHES:
            return self._branch(x, predicate, following)
        if x.name.startswith("send"):
            self._send(x)
        elif not x.name.startswith(("dpas", "sync", "nop")):
            self.registers.execute(x, -1 if x.is_unmasked else self.active, predicate)
        return following

    def _branch(self, x: Instruction, predicate: int, following: int) -> int:
        """Lanes go to the last label. If none is left, the thread goes to the first."""
        skip, target = (self.assembly.labels[x.operands[i]] for i in (0, -1))
        if x.name == "jmpi":
            return target if predicate & 1 else following
        if x.name in ("goto.b", "while"):
            if not self.active & predicate:
                return following
            self._suspend(~predicate, following)
            return target
        if x.name == "if":
            self._suspend(~predicate, skip)
        elif x.name in ("goto", "else", "break"):
            self._suspend(predicate, target + (x.name == "break"))
        return following if self.active or following in self.waiting else skip

    def _suspend(self, lanes: int, until: int) -> None:
        if lanes := lanes & self.active:
            self.waiting[until] = self.waiting.get(until, 0) | lanes
            self.active &= ~lanes

    def _send(self, x: Instruction) -> None:
        data, size = self.registers.bytes, self.registers.register_bytes

        def span(operand: str, n_registers: str) -> range:
            first = int(operand[1:].partition(":")[0]) if operand.startswith("r") else 0
            return range(first * size, (first + int(n_registers)) * size, size)

        lengths = re.search(r"wr:\d+h?\+(\d+), rd:(\d+)", x.comment)
        assert lengths, x
        read, written = span(x.operands[0], lengths[2]), span(x.operands[2], lengths[1])
        if not SPILL.search(x.comment):
            data[read.start : read.stop] = bytes(read.stop - read.start)
            return
        if "scratch block" in x.comment:
            address = (int(x.operands[-1], 16) & 0xFFF) * size
        else:
            offset = re.search(r"\[A([-+]\w+)\]", x.comment)
            base = self.registers.views["d"][span(x.operands[1], "1").start // 4]
            address = base + (int(offset[1], 16) if offset else 0)
        for at in written:
            self.spills[address + at - written.start] = data[at : at + size]
        for at in read:
            data[at : at + size] = self.spills.get(address + at - read.start, bytes(size))
