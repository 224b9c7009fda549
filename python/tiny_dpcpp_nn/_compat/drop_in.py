"""Serves this package under the name tinycudann, and has what serving any name takes."""

import importlib.abc
import importlib.metadata
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Under `run` these are on the path: this folder, and the one in it for the chosen nerfacc.
SHIM_FOLDER = Path(__file__).resolve().with_name("shim")
_PACKAGE = __name__.partition(".")[0]


def _is_in_shim(path: str | None) -> bool:
    return path is not None and Path(path).resolve().is_relative_to(SHIM_FOLDER)


class Finder:
    """Shows `importlib.metadata` the description of a supplied package, which lies in `folder`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context
    ) -> Iterator[importlib.metadata.Distribution]:
        is_asked = context.path == sys.path and context.name in (None, self.name)
        if is_asked and str(self.folder) not in sys.path:
            yield importlib.metadata.Distribution.at(self.folder / f"{self.name}.egg-info")


class _Aliases(Finder, importlib.abc.Loader):
    """Gives our submodules under the other name too, where importing would run them again."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        own = self._own(name) if name.startswith(f"{self.name}.") else None
        is_there = own and (own in sys.modules or importlib.util.find_spec(own))
        return ModuleSpec(name, self) if is_there else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._own(module.__name__))

    def _own(self, name: str) -> str:
        return _PACKAGE + name.removeprefix(self.name)


def find_installed(name: str) -> ModuleSpec | None:
    """The real package of that name. Nothing of it is imported."""
    folders = [folder for folder in sys.path if not _is_in_shim(folder)]
    for finder in sys.meta_path:
        if not isinstance(finder, Finder):
            spec = finder.find_spec(name, folders if finder is PathFinder else None)
            if spec and spec.origin and not _is_in_shim(spec.origin):
                return spec
    return None


def refuse_if_imported(name: str) -> None:
    present = sys.modules.get(name)
    if present is not None and not _is_in_shim(getattr(present, "__file__", None)):
        raise RuntimeError(
            f"{name} is already imported, as {present!r}. "
            f"Call install_as_{name}() before anything imports it"
        )


def install_as_tinycudann() -> None:
    """Makes `import tinycudann` give this package, in this process.

    Warns if that hides an installed tinycudann, and raises if one has been imported already.
    """
    if sys.modules.get("tinycudann") is sys.modules[_PACKAGE]:
        return
    refuse_if_imported("tinycudann")
    if real := find_installed("tinycudann"):
        warnings.warn(f"tiny_dpcpp_nn now hides the tinycudann at {real.origin}", stacklevel=2)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == _PACKAGE:
            sys.modules[name.replace(_PACKAGE, "tinycudann", 1)] = module
    sys.meta_path.insert(0, _Aliases("tinycudann", SHIM_FOLDER))
