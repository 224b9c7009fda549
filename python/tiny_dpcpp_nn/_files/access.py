"""Errors that name their file, and writes that leave no half-written one."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

_PARTIAL = ".partial"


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


def read_text(path: Path) -> str:
    with blaming(path):
        data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(path, f"line {line} is not UTF-8 text. Save the file as UTF-8") from None


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """`path` keeps its old content until the new one is complete and on disk."""
    with blaming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder, since a temporary file would be readable by its owner alone.
        with tempfile.TemporaryDirectory(_PARTIAL, f".{path.name}.", path.parent) as folder:
            partial = Path(folder, path.name)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Keeps other runs out of the folder of `path`. The system ends the lock with its process."""
    lock = filelock.FileLock(path.with_name(".lock"), blocking=False)
    with blaming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FileError(
                path.parent, "another run is using this folder. Stop it, or name another --output"
            ) from None
    try:
        for leftover in path.parent.glob(f".{path.name}.*{_PARTIAL}"):  # of a killed run
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()
