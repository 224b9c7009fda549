"""Matches the SYCL launchers in this package to a SYCL runtime, without loading either."""

import re
from dataclasses import dataclass
from pathlib import Path

from .._system import NAMES
from .extension import native

# Beside the extension, which an editable install keeps apart from the Python files.
FOLDER = Path(native.__file__ if native else __file__).parent / "_sycl"

Release = tuple[int, int]


@dataclass(frozen=True, order=True)
class Launcher:
    release: Release  # of the runtime it was built against, such as (2025, 1)
    abi: int  # the number in the runtime's file name
    path: Path

    @property
    def runtime(self) -> str:
        return NAMES.sycl.format(self.abi)


def format_release(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def installed() -> list[Launcher]:
    """Oldest first."""
    pattern = re.compile(r"launcher-(\d+)\.(\d+)-sycl(\d+)" + re.escape(NAMES.launcher_suffix))
    matches = [(pattern.fullmatch(path.name), path) for path in FOLDER.glob("launcher-*")]
    return sorted(Launcher((int(m[1]), int(m[2])), int(m[3]), path) for m, path in matches if m)


def require_installed() -> list[Launcher]:
    if launchers := installed():
        return launchers
    if (FOLDER / "kernels.txt").exists():
        raise native.Unavailable(
            f"this wheel has the SYCL kernels, but not the small library that launches them: there "
            f"is no launcher-*{NAMES.launcher_suffix} in {FOLDER}. Install a release's wheel, to "
            f"which the project's workflow adds it, or {NAMES.launcher_remedy}."
        )
    raise native.Unavailable(
        "tiny_dpcpp_nn was built without its SYCL kernels, because icpx was not found or "
        "TDNN_SYCL was OFF. Install its wheel, or run `make install-all` in its source folder."
    )


def for_torch(version: str) -> Launcher:
    """The launcher for `torch.version.xpu`, which is "20250302" for runtime 2025.3.2.

    A runtime keeps the ABI of the earlier releases of its year.
    """
    launchers = require_installed()
    digits = re.fullmatch(r"(\d{4})(\d\d)\d\d", version)
    release = (int(digits[1]), int(digits[2])) if digits else (0, 0)
    for launcher in reversed(launchers):
        if launcher.release[0] == release[0] and launcher.release <= release:
            return launcher
    have = " and ".join(f"{format_release(x.release)} to {x.release[0]}.x" for x in launchers)
    raise native.Unavailable(
        f"torch uses SYCL runtime {format_release(release) if digits else version}, but this "
        f"tiny_dpcpp_nn has launchers for {have}. Install a torch with one of those runtimes, or "
        f"{NAMES.launcher_remedy}."
    )
