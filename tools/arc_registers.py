"""The registers and the arithmetic of one hardware thread, as far as branches can depend on them.

Integers and float32, which integer division uses, are computed. 16-bit floats are only moved.
"""

import functools
import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from arc_assembly import SIZES, Instruction

FORMATS = {"b": "b", "w": "h", "d": "i", "q": "q", "f": "f"}  # struct's codes, by type
FORMATS |= {"ub": "B", "uw": "H", "ud": "I", "uq": "Q", "hf": "H", "bf": "H"}
FILES = {"r": 0, "acc": 16384, "f": 18432, "a": 18560, "cr": 18688, "sr": 18816, "null": 18944}
FILE_BYTES = 19456
TOWARD_ZERO = 0x30  # in cr0
REGISTER = re.compile(
    r"(?:\(sat\))?(?P<sign>[-~])?(?P<abs>\(abs\))?(?P<file>[a-z]+)(?P<number>\d*)(?:\.(?P<at>\d+))?"
    r"(?:<(?P<region>[\d;,]+)>)?:(?P<type>\w+)"
)
INDIRECT = re.compile(r"r\[a0\.(\d+)(?:, ?(-?\d+))?\]")
CONDITIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "mov": lambda a: a,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "add": operator.add,
    "addc": operator.add,
    "subb": operator.sub,
    "add3": lambda a, b, c: a + b + c,
    "mul": operator.mul,
    "macl": operator.mul,
    "madw": lambda a, b, c: a * b + c,
    "mach": lambda a, b: a * b >> 32,
    "mad": lambda a, b, c: a + b * c,
    "lzd": lambda a: 32 - (a % 2**32).bit_length(),
    "cbit": lambda a: (a % 2**32).bit_count(),
    "rndd": lambda a: a // 1,
    "math.inv": lambda a: 1 / a if a else math.inf,
    "math.iqot": lambda a, b: int(a / b) if b else 0,
    "math.irem": lambda a, b: int(math.fmod(a, b)) if b else 0,
}


class UnknownInstructionError(Exception):
    pass


@dataclass(frozen=True)
class Operand:
    type: str
    places: Sequence[int] = ()  # for each lane, in elements of the type
    constants: Sequence[float] = ()
    sign: str | None = None
    is_absolute: bool = False


@functools.cache
def parse_operand(text: str, n_lanes: int, register_bytes: int) -> Operand:
    lanes = range(n_lanes)
    value, _, kind = text.partition(":")
    if kind in ("v", "uv"):
        digits = [int(value, 16) >> 4 * (lane % 8) & 15 for lane in lanes]
        return Operand("w", constants=[x - 16 * (x > 7 and kind == "v") for x in digits])
    if re.match(r"-?(\d|inf|[qs]nan)", value) and kind in FORMATS:
        if "0x" in value and "nan" not in value:
            bits = (int(value, 16) % 256 ** SIZES[kind]).to_bytes(SIZES[kind], "little")
            return Operand(kind, constants=struct.unpack(FORMATS[kind], bits) * n_lanes)
        number = math.nan if "nan" in value else float(value) if "f" in kind else int(value)
        return Operand(kind, constants=[number] * n_lanes)
    x = REGISTER.fullmatch(text)
    if not x or x["file"] not in FILES or x["type"] not in FORMATS:
        raise UnknownInstructionError(f"the operand {text}")
    start = FILES[x["file"]] + int(x["number"] or 0) * (4 if x["file"] == "f" else register_bytes)
    first = start // SIZES[x["type"]] + int(x["at"] or 0)
    match [int(n) for n in re.findall(r"\d+", x["region"] or "1")]:
        case [down, width, across]:
            pass
        case [down, across]:
            width = max(down // across, 1) if across else 1
        case [down]:
            width, across = 1, 0
    places = [first + lane // width * down + lane % width * across for lane in lanes]
    return Operand(x["type"], places, (), x["sign"], bool(x["abs"]))


class Registers:
    def __init__(self, register_bytes: int) -> None:
        self.register_bytes = register_bytes
        self.bytes = bytearray(FILE_BYTES)
        view: Any = memoryview(self.bytes)
        self.views = {name: view.cast(code) for name, code in FORMATS.items()}

    def flags(self, name: str) -> int:
        start = self._flag_start(name)
        return int.from_bytes(self.bytes[start : start + 4], "little")

    def execute(self, x: Instruction, enabled: int, predicate: int) -> None:
        """The masks have a bit for each lane of the thread."""
        target, *sources = (self._operand(text, x.n_lanes) for text in x.operands)
        if x.name != "sel":
            enabled &= predicate
        lanes = [lane for lane in range(x.n_lanes) if enabled >> (x.first_lane + lane) & 1]
        rows = list(zip(*map(self._read, sources), strict=True))
        if x.name == "sel" and not x.condition:
            values = [row[~predicate >> (x.first_lane + i) & 1] for i, row in enumerate(rows)]
        else:
            function = _function(x, target, sources)
            values = [function(*row) for row in rows]
        self._write(target, values, lanes)

        if x.condition and x.flag and x.name not in ("sel", "csel"):
            test = CONDITIONS["ne" if x.name == "cmp" else x.condition]
            flags, start = self.flags(x.flag), self._flag_start(x.flag)
            for lane in lanes:
                bit = x.first_lane + lane
                is_true = test(self.views[target.type][target.places[lane]], 0)
                flags = flags & ~(1 << bit) | is_true << bit
            self.bytes[start : start + 4] = flags.to_bytes(4, "little")
        if x.name in ("addc", "subb"):
            carries = [value >> 32 & 1 for value in values]
            self._write(self._operand("acc0.0<1>:ud", x.n_lanes), carries, lanes)
        elif x.name == "mach" and "AccWrEn" in x.options:
            self._write(self._operand("acc0.0<1>:ud", x.n_lanes), [a * b for a, b in rows], lanes)
        elif x.name == "madw":
            step = max(self.register_bytes // 4, x.n_lanes)
            high = Operand(target.type, [place + step for place in target.places])
            self._write(high, [value >> 32 for value in values], lanes)

    @staticmethod
    def _flag_start(name: str) -> int:
        return FILES["f"] + 4 * int(name[1]) + 2 * int(name[3])

    def _operand(self, text: str, n_lanes: int) -> Operand:
        if "[" in text:  # a shuffle, which moves data and no counts
            text = INDIRECT.sub("null", text)
        return parse_operand(text, n_lanes, self.register_bytes)

    def _read(self, operand: Operand) -> Sequence[Any]:
        if operand.constants:
            return operand.constants
        view = self.views[operand.type]
        values = [view[place] for place in operand.places]
        if operand.is_absolute:
            values = [abs(value) for value in values]
        if operand.sign:
            values = [-value if operand.sign == "-" else ~value for value in values]
        return values

    def _write(self, target: Operand, values: Sequence[Any], lanes: Sequence[int]) -> None:
        if target.type == "f":
            floats, words = self.views["f"], self.views["ud"]
            truncates = self.bytes[FILES["cr"]] & TOWARD_ZERO == TOWARD_ZERO
            for lane in lanes:
                place = target.places[lane]
                floats[place] = values[lane]
                if truncates and abs(floats[place]) > abs(values[lane]):
                    words[place] -= 1
            return
        size = SIZES[target.type]
        view, limit = self.views[{1: "ub", 2: "uw", 4: "ud", 8: "uq"}[size]], 256**size
        for lane in lanes:
            value = values[lane]
            view[target.places[lane]] = int(value) % limit if value - value == 0 else 0


def _function(x: Instruction, target: Operand, sources: Sequence[Operand]) -> Callable[..., Any]:
    """What the instruction computes in one lane."""
    n_bits = 8 * max(SIZES[sources[0].type], SIZES[target.type], 4)
    test = CONDITIONS.get(x.condition or "", operator.ne)
    if x.name in OPERATIONS:
        return OPERATIONS[x.name]
    if x.name.startswith("bfn."):
        terms = [term for term in range(8) if int(x.name[4:], 16) >> term & 1]
        return lambda a, b, c: sum(
            (a if t & 1 else ~a) & (b if t & 2 else ~b) & (c if t & 4 else ~c) for t in terms
        )
    match x.name:
        case "cmp":
            return lambda a, b: -test(a, b)
        case "sel":
            return lambda a, b: a if test(a, b) else b
        case "csel":
            return lambda a, b, c: a if test(c, 0) else b
        case "shl":
            return lambda a, b: a << b % n_bits
        case "asr":
            return lambda a, b: a >> b % n_bits
        case "shr":
            return lambda a, b: a % 256 ** SIZES[sources[0].type] >> b % n_bits
        case "rol" | "ror":
            n, sign = 8 * SIZES[target.type], 1 if x.name == "rol" else -1
            return lambda a, b: (a % 2**n * (2**n + 1) << sign * b % n) >> n
    if "f" in target.type:  # an activation
        return lambda *_: 0
    raise UnknownInstructionError(x.name)
