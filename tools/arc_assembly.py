"""Reads the assembly of Intel's GPUs, as `ocloc disasm` writes it."""

import re
from dataclasses import dataclass

SIZES = {"b": 1, "w": 2, "d": 4, "q": 8, "hf": 2, "bf": 2, "f": 4, "v": 2}
SIZES |= {f"u{name}": SIZES[name] for name in "bwdqv"}

LINE = re.compile(
    r"(?:\((?P<unmasked>W)?&?(?P<inverted>~)?(?P<predicate>f\d\.\d)?(?:\.(?P<across>\w+))?\))?\s*"
    r"(?P<name>[\w.]+)\s*(?:\((?P<n_lanes>\d+)\|M(?P<first_lane>\d+)\))?\s*"
    r"(?:\((?P<condition>\w+)\)(?P<flag>f\d\.\d))?"
    r"(?P<operands>[^{/]*)(?:\{(?P<options>.*?)\})?\s*(?://(?P<comment>.*))?"
)


@dataclass(frozen=True)
class Instruction:
    name: str
    operands: list[str]  # the destination first
    n_lanes: int
    first_lane: int
    is_unmasked: bool  # runs in lanes that a branch has turned off, too
    predicate: str | None  # a flag register
    is_inverted: bool
    across: str | None  # such as any8h, which joins the predicate's lanes
    condition: str | None  # such as lt, whose result goes to `flag`
    flag: str | None
    options: str
    comment: str

    @property
    def is_useful_dpas(self) -> bool:
        """On Arc A, each chain starts with a throwaway one, of a register by itself."""
        registers = {re.split("[.:]", operand)[0] for operand in self.operands}
        return self.name.startswith("dpas") and len(registers - {"null"}) > 1


class Assembly:
    def __init__(self, text: str) -> None:
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for line in map(str.strip, text.splitlines()):
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.instructions)
            elif (x := LINE.fullmatch(line)) and x["name"] != "illegal":  # which pads the end
                self.instructions.append(
                    Instruction(
                        x["name"],
                        x["operands"].split(),
                        int(x["n_lanes"] or 1),
                        int(x["first_lane"] or 0),
                        bool(x["unmasked"]),
                        x["predicate"],
                        bool(x["inverted"]),
                        x["across"],
                        x["condition"],
                        x["flag"],
                        x["options"] or "",
                        x["comment"] or "",
                    )
                )
            elif line and not x:
                raise ValueError(f"cannot read the instruction {line!r}")
