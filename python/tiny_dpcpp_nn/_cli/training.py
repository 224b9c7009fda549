"""What `fit-image` and `nerf` share: flags, progress, checkpoints and resuming."""

import abc
import argparse
import contextlib
import sys
import time
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from tqdm import tqdm

from .._files.access import FileError, blaming, sole_writer
from .._files.checkpoint import Checkpoint
from .._files.configs import read_config
from .._files.images import psnr
from .._model.config.reader import Reader
from .._training.defaults import with_level_scale
from ..trainer import Trainer
from .arguments import add_device_argument, at_least, choose_device
from .outputs import PICTURES, set_pictures_aside, set_run_aside
from .processes import Team, deferred_interrupts, determinism, join_team, local_rank, will_lead
from .stopwatch import Stopwatch

REPORT_SECONDS = 0.5  # or longer, so that reports take a thirtieth of the time at most
WARM_UP_STEPS = 32  # in which kernels are compiled, and which are not timed


class Task(abc.ABC):
    """Something to learn.

    The constructor reads the data, fills in the flags left at None, and brings a checkpoint of an
    earlier format up to date.
    """

    command: ClassVar[str]
    trainer_type: ClassVar[type[Trainer]] = Trainer
    # The task's own flags that decide the result: a resumed run keeps them.
    kept_flags: ClassVar[tuple[str, ...]] = ()

    data_id: str
    description: str
    finest_resolution: float  # of a grid whose config leaves that open

    def __init__(
        self, args: argparse.Namespace, device: torch.device, team: Team, saved: Checkpoint | None
    ) -> None:
        self.args, self.device, self.team = args, device, team

    def extras(self) -> dict[str, Any]:
        """What a checkpoint should hold besides the trainer."""
        return {}

    @abc.abstractmethod
    def default_config(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def build_model(self, config: dict[str, Any]) -> torch.nn.Module: ...

    @abc.abstractmethod
    def batch(self, step: int, generator: torch.Generator) -> tuple[Any, torch.Tensor]:
        """This process's inputs and targets. All randomness must come from `generator`."""

    @abc.abstractmethod
    def report(self, trainer: Trainer) -> None:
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
    kept_flags = ("seed", "batch_size", "deterministic", *task_type.kept_flags)
    if saved:
        with blaming(path):
            _adopt_flags(args, saved, task_type.command, kept_flags)
    args.seed = 1337 if args.seed is None else args.seed
    args.deterministic = bool(args.deterministic)
    given = read_config(args.config) if args.config else None
    device = choose_device(args.device, local_rank())

    with join_team(device) as team, determinism(args.deterministic):
        task = task_type(args, device, team, saved)
        if saved and saved.data != task.data_id:
            raise FileError(path, f"it was trained on other data than {task.description}")
        config = _choose_config(task, saved, given, path)
        with blaming(args.config):
            trainer = task.trainer_type(task.build_model(config), config, process_group=team.group)

        settings = {name: getattr(args, name) for name in (*kept_flags, "steps")}
        if saved:  # A look at the results so far must not shorten the run.
            settings["steps"] = max(args.steps, saved.settings["steps"])
        settings["config"] = config
        progress = Checkpoint(task.command, task.data_id, settings, 0, {}, task.extras())
        if saved:
            progress.step = saved.step
            trainer.load_state_dict(saved.trainer)
        if team.leads:
            print(f"Learning {task.description} {_describe(trainer.model, device, team)}")
            if not saved:
                set_run_aside(path)
        _run_steps(task, trainer, progress, path)
        if team.leads:
            set_pictures_aside(args.output, PICTURES)  # of the steps before a resume
            task.report(trainer)


def _choose_config(
    task: Task, saved: Checkpoint | None, given: dict[str, Any] | None, path: Path
) -> dict[str, Any]:
    base = saved.settings["config"] if saved else task.default_config()
    if given is None:
        return base
    config = _merged(base, given, task.args.config)
    if saved and config == base:  # Format 1 left a missing per_level_scale to the module.
        return base
    with blaming(task.args.config):
        config["encoding"] = with_level_scale(config["encoding"], task.finest_resolution)
    if saved and config != base:
        raise FileError(path, f"it was trained with another config than {task.args.config}")
    return config


def _merged(base: dict[str, Any], given: dict[str, Any], path: Path) -> dict[str, Any]:
    if not given.keys() & base.keys():
        raise FileError(path, f"it has none of the sections {', '.join(base)}")
    reader = Reader("config", given)
    config = {name: reader.get(name, section) for name, section in base.items()}
    reader.warn_of_near_misses()
    return config


def _adopt_flags(
    args: argparse.Namespace, saved: Checkpoint, command: str, kept_flags: tuple[str, ...]
) -> None:
    if saved.command != command:
        raise ValueError(f"it is a checkpoint of {saved.command}, not of {command}")
    if missing := {*kept_flags, "steps", "config"} - set(saved.settings):
        raise ValueError(f"it is damaged: its settings lack {', '.join(sorted(missing))}")
    for name in kept_flags:
        given, kept = getattr(args, name), saved.settings[name]
        if given is not None and given != kept:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"it was trained with {flag} {kept}, not {given}. Leave the flag out")
        setattr(args, name, kept)
    if args.steps is None:
        args.steps = saved.settings["steps"]


def _describe(model: torch.nn.Module, device: torch.device, team: Team) -> str:
    backends = sorted({str(part.backend) for part in model.modules() if hasattr(part, "backend")})
    n_params = sum(params.numel() for params in model.parameters())
    processes = f", {team.size} processes" if team.size > 1 else ""
    return f"on {device}: back end {' and '.join(backends)}, {n_params:,} parameters{processes}"


def _run_steps(task: Task, trainer: Trainer, progress: Checkpoint, path: Path) -> None:
    args, team = task.args, task.team

    watch = Stopwatch(task.device)

    def save() -> None:
        watch.stop()
        if not all(params.isfinite().all() for params in trainer.model.parameters()):
            raise ValueError(
                f"training had diverged by step {progress.step}: lower the learning rate. "
                f"{path} keeps the last sound state"
            )
        if team.leads:
            progress.trainer = trainer.state_dict()
            progress.save(path)

    generator = torch.Generator(task.device)
    bar = tqdm(
        initial=progress.step,
        total=max(args.steps, progress.step),
        unit="step",
        disable=not team.leads,
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )
    # Handing each backward pass to torch's device thread costs a third of a millisecond.
    in_this_thread = torch.autograd.set_multithreading_enabled(False)
    with in_this_thread, bar, deferred_interrupts() as interrupted:
        save()  # An output folder that cannot be written should fail now, not after training.
        saved_at = next_report = time.monotonic()
        first_timed = progress.step + min(WARM_UP_STEPS, (args.steps - progress.step) // 2)
        while progress.step < args.steps and not team.any(interrupted()):
            if progress.step >= first_timed:
                watch.start()
            # A batch depends on the seed and the step alone, so no generator state is saved.
            seeds = np.random.SeedSequence([args.seed, progress.step])
            generator.manual_seed(int(seeds.generate_state(1, np.uint64)[0]))
            x, target = task.batch(progress.step, generator)
            trainer.training_step(x, target)
            progress.step += 1
            now = time.monotonic()
            if team.leads and now >= next_report:
                quality = psnr(trainer.inference(x), target)
                bar.set_postfix_str(f"batch PSNR {quality:.1f} dB", refresh=False)
                next_report = now + max(REPORT_SECONDS, 30 * (time.monotonic() - now))
            with contextlib.suppress(OSError):  # A closed terminal or pipe must not cost the work.
                bar.update()
            if now - saved_at >= args.save_every:
                save()
                saved_at = time.monotonic()
        save()
    if progress.step < args.steps:
        if team.leads:
            print(f"Saved step {progress.step} in {path}. Add --resume to go on.")
        raise KeyboardInterrupt
    if team.leads and watch.seconds:
        print(f"A step took {1000 * watch.seconds / (progress.step - first_timed):.2f} ms")
