"""What `fit-image` and `nerf` share: flags, progress, checkpoints and resuming."""

import abc
import argparse
import contextlib
import sys
import time
from pathlib import Path
from typing import Any, ClassVar

import torch
from tqdm import tqdm

from .._files.access import FileError, blaming, sole_writer
from .._files.checkpoint import Checkpoint
from .._training.defaults import require_finite
from .arguments import add_device_argument, at_least, choose_device
from .outputs import PICTURES, set_pictures_aside, set_run_aside
from .processes import (
    Processes,
    deferred_interrupts,
    determinism,
    join_processes,
    local_rank,
    will_lead,
)
from .stopwatch import Stopwatch

REPORT_SECONDS = 0.5  # or longer, so that reports take a thirtieth of the time at most
WARM_UP_STEPS = 32  # in which kernels are compiled, and which are not timed


class Task(abc.ABC):
    """Something to learn. The constructor reads the data, and makes or restores the trainer."""

    command: ClassVar[str]
    # The task's own flags that decide the result: a resumed run keeps them.
    kept_flags: ClassVar[tuple[str, ...]] = ()

    trainer: Any  # with `model` and `n_steps`
    steps: int  # to stop at
    description: str

    @abc.abstractmethod
    def __init__(
        self,
        args: argparse.Namespace,
        device: torch.device,
        processes: Processes,
        saved: Checkpoint | None,
    ) -> None: ...

    @abc.abstractmethod
    def step(self) -> None: ...

    @abc.abstractmethod
    def training_psnr(self) -> float: ...

    @abc.abstractmethod
    def save(self, path: Path) -> None: ...

    @abc.abstractmethod
    def report(self) -> None:
        """Prints the quality reached, and writes the pictures."""


def add_training_arguments(parser: argparse.ArgumentParser, command: str, batch_help: str) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="JSON whose sections replace the defaults")
    add_device_argument(parser)
    add("--steps", type=at_least(0), help="the step to stop at (default: by device)")
    add("--batch-size", type=at_least(1), metavar="N", help=f"{batch_help} (default: by device)")
    add("--seed", type=at_least(0), help="for the initial values and the batches (default: 1337)")
    add("--deterministic", action="store_true", default=None, help="the same bits on every run")
    output = Path("output", command)
    add("--output", type=Path, default=output, metavar="DIR", help="default: %(default)s")
    add("--resume", action="store_true", help="go on from the checkpoint in the output folder")
    add(
        "--save-every",
        type=at_least(0),
        default=60,
        metavar="SECONDS",
        help="the time between checkpoints (default: %(default)s)",
    )


def train(task_type: type[Task], args: argparse.Namespace) -> None:
    path = args.output / "checkpoint.pt"
    if args.resume and not path.is_file():
        raise FileError(path, "there is no checkpoint to resume. Check --output")
    with sole_writer(path) if will_lead() else contextlib.nullcontext():
        _train(task_type, args, path)


def _train(task_type: type[Task], args: argparse.Namespace, path: Path) -> None:
    saved = Checkpoint.load(path) if args.resume else None
    if saved:
        names = ("seed", "batch_size", "deterministic", *task_type.kept_flags)
        with blaming(path):
            saved.require_command(task_type.command)
            saved.require_optimizer()
            flags = {name: getattr(args, name) for name in names}
            vars(args).update(saved.kept(flags, lambda name: "--" + name.replace("_", "-")))
    device = choose_device(args.device, local_rank())
    with join_processes(device) as processes, determinism(bool(args.deterministic)):
        task = task_type(args, device, processes, saved)
        if processes.leads:
            print(f"Learning {task.description} {_describe(task.trainer.model, device, processes)}")
            if not saved:
                set_run_aside(path)
        _run_steps(task, device, processes, path, args.save_every)
        if processes.leads:
            set_pictures_aside(args.output, PICTURES)  # of the steps before a resume
            task.report()


def _describe(model: torch.nn.Module, device: torch.device, processes: Processes) -> str:
    backends = sorted({str(part.backend) for part in model.modules() if hasattr(part, "backend")})
    n_params = sum(params.numel() for params in model.parameters())
    several = f", {processes.size} processes" if processes.size > 1 else ""
    return f"on {device}: back end {' and '.join(backends)}, {n_params:,} parameters{several}"


def _run_steps(
    task: Task, device: torch.device, processes: Processes, path: Path, save_every: int
) -> None:
    trainer, watch = task.trainer, Stopwatch(device)

    def save() -> None:
        watch.stop()
        try:
            require_finite(trainer.model, trainer.n_steps)
        except ValueError as error:
            raise ValueError(f"{error}. {path} keeps the last sound state") from None
        if processes.leads:
            task.save(path)

    bar = tqdm(
        initial=trainer.n_steps,
        total=max(task.steps, trainer.n_steps),
        unit="step",
        disable=not processes.leads,
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )
    with bar, deferred_interrupts() as interrupted:
        save()  # An output folder that cannot be written should fail now, not after training.
        saved_at = next_report = time.monotonic()
        first_timed = trainer.n_steps + min(WARM_UP_STEPS, (task.steps - trainer.n_steps) // 2)
        while trainer.n_steps < task.steps and not processes.any(interrupted()):
            if trainer.n_steps >= first_timed:
                watch.start()
            task.step()
            now = time.monotonic()
            if processes.leads and now >= next_report:
                bar.set_postfix_str(f"batch PSNR {task.training_psnr():.1f} dB", refresh=False)
                next_report = now + max(REPORT_SECONDS, min(30 * (time.monotonic() - now), 10))
            with contextlib.suppress(OSError):  # A closed terminal or pipe must not cost the work.
                bar.update()
            if now - saved_at >= save_every:
                save()
                saved_at = time.monotonic()
        save()
    if trainer.n_steps < task.steps:
        if processes.leads:
            print(f"Saved step {trainer.n_steps} in {path}. Add --resume to go on.")
        raise KeyboardInterrupt
    if processes.leads and watch.seconds:
        print(f"A step took {1000 * watch.seconds / (trainer.n_steps - first_timed):.2f} ms")
