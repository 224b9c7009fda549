"""The Intel GPUs that the kernels are compiled for, and what a kernel must meet there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

NETWORK = re.compile(
    r"mlp::Intel(?:Wide|Record)?(?P<pass>Forward|Backward|Gradients)<.*?(?P<last>\d*)(,true)?>$"
)
COUNTED_MODEL = "64-64x4-64"
MAX_PRIVATE_BYTES = 4096  # less than a grid's kernel takes if each lane copies the arguments


@dataclass(frozen=True)
class Device:
    name: str  # ocloc's
    variant: str
    register_bytes: int
    fuses_threads: bool = False
    # For COUNTED_MODEL in float16.
    max_loop: float | None = None
    max_backward_slots: int | None = None


DEVICES = [
    Device("dg2-g10", "xmx8", 32, True, 10.5, 850),  # Arc A
    Device("bmg-g21", "xmx16", 64, False, 8.3, 340),  # Arc B
    Device("lnl-m", "xmx16", 64),  # Lunar Lake
    Device("ptl-h", "xmx16", 64),  # Panther Lake
    Device("mtl-h", "plain", 32, True),  # Meteor Lake
]


@dataclass(frozen=True)
class Figures:
    spill_bytes: int
    private_bytes: int
    loop: float | None
    slots: float | None
    seconds: float


# In bytes, by 'KERNEL MODEL'. These miss the targets, as performance.md says, and must not grow.
KNOWN_SPILLS = {
    r"IntelBackward<Xmx16.*,128,.* 159-": 1023,  # on Panther Lake
    r"IntelForward<Plain.*,64,": 1023,
    r"IntelForward<Plain.*,64,.*-bias": 1024,
    r"IntelBackward<Plain.*,32,2>": 4095,
    r"Wide.*<Plain": 8191,
}


def allowed_spill(variant: str, case: str, is_inference: bool) -> int:
    """In bytes. The target is none, or under 2 KiB in training without XMX."""
    known = [size for pattern, size in KNOWN_SPILLS.items() if re.search(pattern, case)]
    return max(known, default=2047 if variant == "plain" and not is_inference else 0)


def missed_targets(kernel: str, device: Device, model: str, figures: Figures) -> Iterator[str]:
    """Compile time has a target too, but depends on the machine, so it fails nothing."""
    if figures.private_bytes > MAX_PRIVATE_BYTES:
        yield f"keeps more than {MAX_PRIVATE_BYTES} bytes in private memory"
    network = NETWORK.search(kernel)
    if not network:
        return
    order = 0 if network["pass"] == "Forward" else int(network["last"] or 1)
    limit = allowed_spill(device.variant, f"{kernel} {model}", order == 0)
    if figures.spill_bytes > limit:
        yield f"spills more than {limit} bytes"
    if model != COUNTED_MODEL or figures.slots is None:
        return
    if order == 0 and device.max_loop and not (figures.loop and figures.loop <= device.max_loop):
        yield f"has no layer loop of at most {device.max_loop} instructions a useful dpas"
    if order == 1 and device.max_backward_slots and figures.slots > device.max_backward_slots:
        yield f"takes more than {device.max_backward_slots} slots a row"
