"""Runs code in a new interpreter, since runtimes and their caches load once in a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = f"""
import sys
sys.path.append({str(Path(__file__).parent.parent)!r})
import torch, support, tiny_dpcpp_nn as tdnn
"""

on_sycl = pytest.mark.parametrize("backend", ["sycl"], indirect=True)


def run_python(code, **variables):
    environment = {**os.environ, **{f"TINY_DPCPP_NN_{k}": str(v) for k, v in variables.items()}}
    run = subprocess.run(
        [sys.executable, "-c", PRELUDE + code],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run
