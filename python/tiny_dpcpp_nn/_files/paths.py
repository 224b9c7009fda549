"""Finds the pictures that a scene file names, whichever system wrote it."""

import collections
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".exr")
_OTHER_PHOTOGRAPHS = (".avif", ".heic", ".ppm", ".pgm")


def pictures_in(folder: Path) -> list[Path]:
    """Without hidden files, such as those that macOS puts beside each picture, or masks."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES + _OTHER_PHOTOGRAPHS
        and not path.name.startswith((".", "dynamic_mask_"))
        and path.is_file()
    )


class PictureFinder:
    """Looks for paths that are relative to `folder`. It lists each folder once at most.

    With a `downscale` that N divides, the pictures of FOLDER_N stand in for those of FOLDER.
    """

    def __init__(self, folder: Path, downscale: int = 1) -> None:
        self.folder = folder
        self.shrunk_by: dict[Path, int] = {}  # the N of each picture that stands in
        self._factors = [n for n in range(2, min(downscale, 64) + 1) if downscale % n == 0]
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: object, *, anywhere: bool = False) -> Path | None:
        """`name` may have Windows separators, lack its extension, or differ in letter case.

        If its folder does not exist, it is of another machine or starts further up, and its first
        parts are dropped. With `anywhere`, it may then lie in images/ too.
        """
        if not isinstance(name, str):
            raise ValueError(f"a picture's path must be a string, but is {name!r}")
        for relative in self._readings(name, anywhere):
            if found := self._picture(self.folder / relative):
                return found
            if not self._factors or self._has_pictures((self.folder / relative).parent):
                continue  # A picture that was taken out stays out.
            for i, factor in itertools.product(range(len(relative.parts) - 1), self._factors):
                parts = list(relative.parts)
                parts[i] += f"_{factor}"
                if found := self._picture(self.folder.joinpath(*parts)):
                    self.shrunk_by[found] = factor
                    return found
        return None

    def find_all(self, names: Sequence[str]) -> list[Path | None]:
        """A picture that is not where its name says counts only if no other name leads to it."""
        found = [self.find(name, anywhere=True) for name in names]
        folders = collections.defaultdict(set)
        for name, path in zip(names, found, strict=True):
            folders[path].add(PureWindowsPath(name).parent)
        return [
            path if len(folders[path]) == 1 or self._has_folder(name) else None
            for name, path in zip(names, found, strict=True)
        ]

    def existing(self, path: Path) -> Path | None:
        """The file that Windows or macOS would take this path for."""
        matches = [match for match in self._matches(path) if match.is_file()]
        if len(matches) > 1:
            raise ValueError(f"{path} could be {' or '.join(map(str, sorted(matches)))}")
        return matches[0] if matches else None

    def _readings(self, name: str, anywhere: bool) -> Iterator[PurePath]:
        yield PurePath(name.replace("\\", "/"))
        path = PureWindowsPath(name)
        parts = [part for part in path.parts if part not in (path.anchor, "..")]
        if not self._has_folder(name):
            yield from (PurePath(*parts[i:]) for i in range(len(parts)))
            if anywhere:
                yield from (PurePath("images", *parts[i:]) for i in range(len(parts)))

    def _has_folder(self, name: str) -> bool:
        folder = (self.folder / name.replace("\\", "/")).parent
        return any(map(Path.is_dir, self._matches(folder)))

    def _has_pictures(self, folder: Path) -> bool:
        listings = (self._list(match) for match in self._matches(folder) if match.is_dir())
        return any(name.endswith(IMAGE_SUFFIXES) for listing in listings for name in listing)

    def _picture(self, path: Path) -> Path | None:
        paths = [Path(f"{path}{suffix}") for suffix in ("", *IMAGE_SUFFIXES)]
        exact = next(filter(Path.is_file, paths), None)
        return exact or next(filter(None, map(self.existing, paths)), None)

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
