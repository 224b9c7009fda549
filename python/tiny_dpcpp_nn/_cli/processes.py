"""The processes that train together: those that torchrun started, or this one alone."""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from .. import _system


@dataclasses.dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def group(self) -> "dist.ProcessGroup | None":
        return dist.group.WORLD if self.size > 1 else None

    def any(self, flag: bool) -> bool:
        """Whether any process passed True."""
        if self.size == 1:
            return flag
        votes = torch.tensor(int(flag))
        dist.all_reduce(votes)
        return bool(votes)

    def share(self, rows: torch.Tensor) -> torch.Tensor:
        """This process's part of a batch that all have drawn alike."""
        return rows[self.rank :: self.size]


def will_lead() -> bool:
    """`Processes.leads`, before they have met."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or int(os.environ.get("RANK", 0)) == 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


@contextlib.contextmanager
def join_processes(device: torch.device) -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    backends = {"cpu": "gloo", device.type: dist.get_default_backend_for_device(device)}
    dist.init_process_group(",".join(f"{kind}:{name}" for kind, name in backends.items()))
    try:
        yield Processes(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C, SIGTERM and SIGHUP, and yields a test for whether one came.

    The same signal a second time acts as usual, but for SIGHUP: a closing terminal and its shell
    each send one. Under `nohup` it stays ignored.
    """
    received = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        if number != hang_up:
            signal.signal(number, usual[number])

    numbers, hang_up = _system.interrupts(), _system.hang_up()
    if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN:
        numbers.append(hang_up)
    usual = {number: signal.getsignal(number) for number in numbers}
    for number in usual:
        signal.signal(number, note)
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def determinism(enabled: bool) -> Iterator[None]:
    if not enabled or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
