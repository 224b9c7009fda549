"""Errors that name their file, and writes that leave no half-written one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


class FileError(ValueError):
    """A file cannot be used. The message starts with its path."""

    def __init__(self, path: object, cause: object) -> None:
        super().__init__(path, getattr(cause, "strerror", None) or cause)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Attributes the errors of bad input to `path`, unless it is None."""
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        if path is None or isinstance(error, FileError):
            raise
        raise FileError(path, error) from error


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """`path` keeps its old content until the new one is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with blaming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
