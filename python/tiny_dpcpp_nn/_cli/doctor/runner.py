"""Runs a task in a child process, and tells how far it came."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from typing import Any

from ..._system import describe_crash
from .child import PREFIX

_LOADING = "tiny_dpcpp_nn: loading "
_GRACE_SECONDS = 5
_OUTPUT_LINES = 12


@dataclass
class Outcome:
    messages: list[dict[str, Any]] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)  # those that the last step loaded
    failure: tuple[str, str] | None = None  # "crash", "hang" or "error", and the details

    def values(self, key: str) -> list[Any]:
        return [message[key] for message in self.messages if key in message]


def _wait(child: subprocess.Popen, timeout: float) -> int | None:
    """The exit status, or None if time ran out."""
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        child.kill()
        # A process that is stuck in a driver may not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)


def run_child(arguments: list[str], timeout: float, **variables: str) -> Outcome:
    command = [sys.executable, "-m", f"{__package__}.child", *arguments]
    environment = {**os.environ, **variables, "TINY_DPCPP_NN_TRACE": "1"}
    environment["PYTHONIOENCODING"] = "utf-8"
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        status = _wait(subprocess.Popen(command, stdout=log, stderr=log, env=environment), timeout)
        log.seek(0)
        lines = log.read().splitlines()

    outcome, other = Outcome(), []
    for line in lines:
        if line.startswith(PREFIX):
            outcome.messages.append(json.loads(line.removeprefix(PREFIX)))
            if "step" in outcome.messages[-1]:
                outcome.kernels = []
        elif line.startswith(_LOADING):
            outcome.kernels.append(line.removeprefix(_LOADING))
        elif line:
            other.append(line)
    output = "".join(f"\n{line}" for line in other[-_OUTPUT_LINES:])
    if status is None:
        outcome.failure = ("hang", f"no result after {timeout:g} s{output}")
    elif crash := describe_crash(status):
        outcome.failure = ("crash", f"{crash}{output}")
    elif status:
        outcome.failure = ("error", f"exit status {status}{output}")
    return outcome
