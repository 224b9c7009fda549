"""Finds the pictures that a scene file names, whichever system wrote it."""

import unicodedata
from pathlib import Path, PureWindowsPath

IMAGE_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


def find_image(folder: Path, name: object) -> Path:
    """`name` may have Windows separators, lack its extension, or differ in letter case."""
    if not isinstance(name, str):
        raise ValueError(f"a picture's path must be a string, but is {name!r}")
    path = folder / name.replace("\\", "/")
    if PureWindowsPath(name).drive:
        raise ValueError(f"{name} is on a Windows drive. Give it relative to {folder}")
    for suffix in IMAGE_SUFFIXES:
        if Path(f"{path}{suffix}").is_file():
            return Path(f"{path}{suffix}")
    for suffix in IMAGE_SUFFIXES:
        matches = [match for match in _loose_matches(Path(f"{path}{suffix}")) if match.is_file()]
        if len(matches) > 1:
            raise ValueError(f"{name} could be {' or '.join(map(str, sorted(matches)))}")
        if matches:
            return matches[0]
    raise ValueError(f"there is no picture {path}, with or without an extension")


def _loose_matches(path: Path) -> list[Path]:
    """The files that Windows or macOS would take this path for."""
    if path.exists() or path.parent == path:
        return [path]
    parents = [parent for parent in _loose_matches(path.parent) if parent.is_dir()]
    return [
        child for parent in parents for child in parent.iterdir() if _fold(child) == _fold(path)
    ]


def _fold(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name).casefold()
