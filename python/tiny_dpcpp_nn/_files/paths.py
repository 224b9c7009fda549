"""Finds the pictures that a scene file names, whichever system wrote it."""

import collections
import unicodedata
from pathlib import Path, PureWindowsPath

IMAGE_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".exr")


class PictureFinder:
    """Looks for paths that are relative to `folder`. It lists each folder once at most."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: object) -> Path | None:
        """`name` may have Windows separators, lack its extension, or differ in letter case."""
        if not isinstance(name, str):
            raise ValueError(f"a picture's path must be a string, but is {name!r}")
        path = self.folder / name.replace("\\", "/")
        paths = [Path(f"{path}{suffix}") for suffix in IMAGE_SUFFIXES]
        if PureWindowsPath(name).drive and not Path(name).is_absolute():
            raise ValueError(f"{name} is on a Windows drive. Give it relative to {self.folder}")
        exact = next(filter(Path.is_file, paths), None)
        return exact or next(filter(None, map(self.existing, paths)), None)

    def existing(self, path: Path) -> Path | None:
        """The file that Windows or macOS would take this path for."""
        matches = [match for match in self._matches(path) if match.is_file()]
        if len(matches) > 1:
            raise ValueError(f"{path} could be {' or '.join(map(str, sorted(matches)))}")
        return matches[0] if matches else None

    def _matches(self, path: Path) -> list[Path]:
        if path.exists() or path.parent == path:
            return [path]
        parents = [parent for parent in self._matches(path.parent) if parent.is_dir()]
        return [child for parent in parents for child in self._list(parent).get(_fold(path), ())]

    def _list(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = collections.defaultdict(list)
            for child in folder.iterdir():
                listing[_fold(child)].append(child)
            self._listings[folder] = listing
        return self._listings[folder]


def _fold(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name).casefold()
