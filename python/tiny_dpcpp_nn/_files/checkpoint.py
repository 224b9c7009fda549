"""The checkpoint file. docs/cli.md gives its format."""

import dataclasses
import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from .access import FileError, write_atomically

FORMAT_VERSION = 2


@dataclasses.dataclass
class Checkpoint:
    command: str
    data: str  # identifies what was being learned
    settings: dict[str, Any]  # the flags' values, and the whole config
    step: int
    trainer: dict[str, Any]
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)  # the command's own

    def save(self, path: Path) -> None:
        # Through memory, since torch.save reports a full disk as a failed internal assertion.
        content = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **vars(self)}, content)
        with write_atomically(path) as file:
            file.write(content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            content = torch.load(_verified(path), map_location="cpu", weights_only=True)
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                content = {"extras": {}, **content}  # Format 1 has none.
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
