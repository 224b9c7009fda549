"""The checkpoint file. docs/cli.md gives its format."""

import dataclasses
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .access import FileError, write_atomically

FORMAT_VERSION = 3


@dataclasses.dataclass
class Checkpoint:
    command: str
    data: str  # identifies what was being learned
    settings: dict[str, Any]  # the flags' values, and the whole config
    step: int
    trainer: dict[str, Any]
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)  # the command's own
    path: Path | None = None  # from which it was loaded
    format_version: int = FORMAT_VERSION  # in which it was stored

    def require_command(self, command: str) -> None:
        if self.command != command:
            raise ValueError(f"it is a checkpoint of {self.command}, not of {command}")

    def require_optimizer(self) -> None:
        if "optimizer" not in self.trainer:
            raise ValueError(
                "it is a model that was saved without its optimizer, so it cannot go on"
            )

    def kept(self, options: dict[str, Any], spell: Callable[[str], str] = str) -> dict[str, Any]:
        """The values with which it was trained. Those in `options` must be the same, or None."""
        if missing := {*options, "steps", "config"} - set(self.settings):
            raise ValueError(f"it is damaged: its settings lack {', '.join(sorted(missing))}")
        for name, given in options.items():
            if given not in (None, kept := self.settings[name]):
                raise ValueError(
                    f"it was trained with {spell(name)} {kept}, not {given}. Leave it out"
                )
        return {name: self.settings[name] for name in options}

    def save(self, path: Path) -> None:
        # Through memory, since torch.save reports a full disk as a failed internal assertion.
        content = io.BytesIO()
        stored = {name: value for name, value in vars(self).items() if name != "path"}
        stored |= {"settings": _plain(self.settings), "extras": _plain(self.extras)}
        torch.save({**stored, "format_version": FORMAT_VERSION}, content)
        with write_atomically(path) as file:
            file.write(content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            content = torch.load(_verified(path), map_location="cpu", weights_only=True)
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                content = {"extras": {}, **content, "path": path}  # Format 1 has no extras.
                return cls(*(content[field.name] for field in dataclasses.fields(cls)))
        except (PermissionError, FileNotFoundError) as error:
            raise FileError(path, error) from None
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces as almost any type.
            raise FileError(path, "damaged, or not a checkpoint of tiny-dpcpp-nn") from error
        raise FileError(
            path,
            f"its format is version {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade tiny-dpcpp-nn",
        )


def _verified(path: Path) -> io.BytesIO:
    """A copy of the archive, made by `zipfile`, which checks the CRCs that `torch.load` skips.

    torch reads the copy, so that it cannot take a damaged header otherwise than `zipfile` did.
    """
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as stored, zipfile.ZipFile(copy, "w") as checked:
        for name in stored.namelist():
            checked.writestr(name, stored.read(name))
    copy.seek(0)
    return copy


def _plain(value: Any) -> Any:
    """With Python's numbers in place of NumPy's, which a safe load refuses."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
