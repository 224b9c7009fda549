"""Report the devices and back ends, and check their kernels.

Each check runs in a child process with a time limit, so a driver's crash or hang is reported with
the kernel and the configuration. The exit status is 1 if any check fails. Paste the report into a
bug.
"""

import argparse
import json
import math
import os
import tempfile
import textwrap
from collections.abc import Callable
from typing import Any

from .child import CASES, Case
from .runner import run_child

BACKENDS = ("sycl", "cuda", "cpu")
_VARIABLES = ("TINY_DPCPP_NN_", "ONEAPI_", "SYCL_", "ZE_", "UR_", "OCL_ICD", "CUDA_VISIBLE")

Report = dict[str, Any]


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, but is {text}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    only = "check only this one, and fail if it runs nowhere; may be repeated"
    add("--backend", action="append", choices=BACKENDS, help=only)
    add("--check", action="append", choices=CASES, help="run only this check; may be repeated")
    limit = "for each check, with its compilation (default: %(default)s)"
    add("--timeout", type=_seconds, default=300, metavar="SECONDS", help=limit)


def _survey(backends: list[str], timeout: float) -> Report:
    versions: dict[str, str] = {}
    devices = []
    for backend in backends:
        outcome = run_child(["survey", backend], timeout)
        versions.update(*outcome.values("versions"))
        devices += outcome.values("device")
        if outcome.failure:
            failure = ": ".join(outcome.failure)
            devices.append({"backend": backend, "device": "unknown", "failure": failure})
    variables = {key: value for key, value in os.environ.items() if key.startswith(_VARIABLES)}
    return {"versions": versions, "environment": variables, "devices": devices}


def _check(device: Report, name: str, timeout: float) -> Report:
    with tempfile.TemporaryDirectory() as empty_cache:  # so that today's compiler is checked
        task = ["check", device["backend"], device["device"], name]
        outcome = run_child(task, timeout, TINY_DPCPP_NN_CACHE_DIR=empty_cache)
    for reason in outcome.values("skipped"):
        return {"name": name, "status": "skip", "detail": reason}
    fault = next(iter(outcome.values("fault")), "the check did not finish")
    if not outcome.failure and not fault:
        plans = outcome.values("plans")
        return {"name": name, "status": "ok"} | ({"plans": plans[0]} if plans else {})
    status, detail = outcome.failure or ("wrong", fault)
    given = zip(Case._fields[:4], CASES[name] or (), strict=False)
    step, configuration = ["start", *outcome.values("step")][-1], {k: v for k, v in given if v}
    found = {"name": name, "status": status, "detail": detail, "step": step}
    return found | {"kernels": outcome.kernels, "configuration": configuration}


def _check_lines(check: Report) -> str:
    text = f"  {check['status']:<6}{check['name']}"
    if plans := check.get("plans"):
        times = "".join(f"\n{ms:16.3f} ms  {name}" for name, ms in plans["ms"].items())
        return f"{text}, on {plans['rows']} rows; chosen: {plans['fastest']}{times}"
    if check["status"] == "ok":
        return text
    if check["status"] == "skip":
        return f"{text}: {check['detail']}"
    details = (
        f"step: {check['step']}\nkernels: {', '.join(check['kernels']) or 'none newly loaded'}\n"
        f"configuration: {json.dumps(check['configuration'])}\n{check['detail']}"
    )
    return f"{text}\n{textwrap.indent(details, ' ' * 8)}"


def _examine(device: Report, args: argparse.Namespace, show: Callable[[str], None]) -> bool:
    """Adds the checks to the device's entry. False if anything failed."""
    title = f"\n{device['backend']} back end on device {device['device']}: "
    if "failure" in device:
        show(f"{title}listing the devices ended in {device['failure']}")
        return False
    if "unavailable" in device:
        show(f"{title}not available\n  {device['unavailable']}.")
        return True
    show(title + device["description"])
    device["checks"] = []
    for name in args.check or CASES:
        device["checks"].append(_check(device, name, args.timeout))
        show(_check_lines(device["checks"][-1]))
    return all(check["status"] in ("ok", "skip") for check in device["checks"])


def run(args: argparse.Namespace) -> int:
    def show(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    report = _survey(list(dict.fromkeys(args.backend or BACKENDS)), args.timeout)
    for key, value in (report["versions"] | report["environment"]).items():
        show(f"{key:<28} {value}")
    verdicts = [_examine(device, args, show) for device in report["devices"]]
    checked = {device["backend"] for device in report["devices"] if "checks" in device}
    missing = sorted(set(args.backend or ["cpu"]) - checked)
    report["ok"] = all(verdicts) and not missing
    if missing:
        show(f"\nNo device runs the {' or '.join(missing)} back end.")
    show("\nEvery back end that is available passed its checks." if report["ok"] else "\nFAILED")
    if args.json:
        print(json.dumps(report, indent=2))
    return int(not report["ok"])
