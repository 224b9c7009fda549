"""Makes room in an output folder. What earlier runs left there is renamed, and never deleted."""

import itertools
import re
from pathlib import Path

from .._files.access import FileError
from .._files.checkpoint import Checkpoint

# The names of the pictures that `render` writes, and of the results of any command.
FRAMES = r"(colour|depth)_\d{3,}\.(png|npy)|turntable\.gif"
PICTURES = rf"{FRAMES}|test_\d{{3,}}\.png|result\.(png|exr)|model\.pt"


def set_run_aside(path: Path) -> None:
    """The checkpoint becomes previous.pt, and its pictures go into the folder previous."""
    try:
        saved = Checkpoint.load(path) if path.exists() else None
    except FileError:  # It may yet be repaired, or be of a later release.
        aside = _free_name(path.parent, "unreadable")
    else:
        if not saved or (not saved.step and "optimizer" in saved.trainer):  # It learned nothing.
            return set_pictures_aside(path.parent, PICTURES)
        aside, older = path.with_name("previous"), _free_name(path.parent, "previous")
        for suffix in (".pt", ""):
            if aside.with_suffix(suffix).exists():
                aside.with_suffix(suffix).rename(older.with_suffix(suffix))
    print(f"The earlier checkpoint is now {path.rename(aside.with_suffix('.pt'))}")
    set_pictures_aside(path.parent, PICTURES, aside)


def set_pictures_aside(folder: Path, pattern: str, aside: Path | None = None) -> None:
    if pictures := [path for path in folder.iterdir() if re.fullmatch(pattern, path.name)]:
        aside = aside or _free_name(folder, "pictures")
        aside.mkdir()
        for path in pictures:
            path.rename(aside / path.name)
        print(f"The earlier pictures are now in {aside}")


def _free_name(folder: Path, stem: str) -> Path:
    """The first of stem-1, stem-2 and so on that neither a folder nor a checkpoint has."""
    names = (folder / f"{stem}-{i}" for i in itertools.count(1))
    return next(x for x in names if not x.exists() and not x.with_suffix(".pt").exists())
