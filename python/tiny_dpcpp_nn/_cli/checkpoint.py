"""The checkpoint file. docs/cli.md gives its format."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import torch

from .._files.access import FileError, write_atomically

FORMAT_VERSION = 1


@dataclasses.dataclass
class Checkpoint:
    command: str
    data: str  # identifies what was being learned
    settings: dict[str, Any]  # the flags' values, and the whole config
    step: int
    trainer: dict[str, Any]

    def save(self, path: Path) -> None:
        # Through memory, since torch.save reports a full disk as a failed internal assertion.
        content = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **vars(self)}, content)
        with write_atomically(path) as file:
            file.write(content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise FileError(path, "there is no checkpoint to resume. Check --output")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                return cls(*(content[field.name] for field in dataclasses.fields(cls)))
        except PermissionError as error:
            raise FileError(path, error) from None
        except Exception as error:  # Damage surfaces as almost any type.
            raise FileError(path, "damaged, or not a checkpoint of tiny-dpcpp-nn") from error
        raise FileError(
            path,
            f"its format is version {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade tiny-dpcpp-nn",
        )
