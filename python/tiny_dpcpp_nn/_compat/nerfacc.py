"""Serves one of nerfacc's two interfaces under its name, and in its submodules."""

import functools
import importlib.metadata
import importlib.util
import re
import sys
import warnings
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from .drop_in import SHIM_FOLDER, Finder, find_installed, refuse_if_imported


class _Interface(NamedTuple):
    """Every submodule has all the names of `source`, since programs take them from anywhere."""

    release: str
    source: str
    submodules: str
    additions: dict[str, str]  # the source of a submodule's own names


_INTERFACES = {
    "0.3": _Interface(
        "0.3.5",
        ".nerfacc_03",
        "cdf contraction cuda grid intersection losses pack ray_marching version vol_rendering",
        {"cuda": ".nerfacc_03.bindings", "losses": ".nerfacc_03.losses"},
    ),
    "0.5": _Interface(
        "0.5.3",
        "..rays",
        "cameras data_specs estimators estimators.base estimators.occ_grid estimators.prop_net "
        "grid losses pack pdf scan version volrend",
        {"cameras": ".nerfacc_cameras"},
    ),
}
VERSIONS = tuple(_INTERFACES)


def shim_folder(version: str) -> Path:
    """With this on its path, a program imports that interface."""
    return SHIM_FOLDER / f"nerfacc-{version}"


def _series(version: object) -> str:
    """Such as 0.3 for 0.3.5. Whatever came after 0.5 counts as 0.5."""
    numbers = tuple(map(int, re.findall(r"\d+", str(version))[:2]))
    return ".".join(map(str, min(numbers, (0, 5))))


def _series_of(real: ModuleSpec) -> str:
    """From its metadata or, for a source folder, from its files."""
    start = Path(str(real.origin))
    for found in importlib.metadata.distributions(name="nerfacc", path=[str(start.parents[1])]):
        return _series(found.version)
    for file in filter(Path.is_file, (start.with_name("version.py"), start)):
        if stated := re.search(rb"__version__ *= *['\"]([\d.]+)", file.read_bytes()):
            return _series(stated[1].decode())
    return "0.5"


def choose_version(wanted: str | None) -> str | None:
    """The one wanted, else that of an enclosing `run`, else the installed one, else 0.5.

    None if the installed one has a third interface, and so must stay in place.
    """
    if wanted is not None:
        if not (match := re.fullmatch(r"(0\.[35])(\.\d+)?", str(wanted))):
            raise ValueError(f"the version of nerfacc must be '0.3' or '0.5', but is {wanted!r}")
        return match[1]
    by_folder = {str(shim_folder(version)): version for version in VERSIONS}
    if chosen := [by_folder[folder] for folder in sys.path if folder in by_folder]:
        return chosen[0]
    if (real := find_installed("nerfacc")) is None:
        return "0.5"
    if (series := _series_of(real)) in VERSIONS:
        return series
    warnings.warn(
        f"tiny_dpcpp_nn leaves nerfacc {series} at {real.origin} in place, because it supplies "
        "only the interfaces of 0.3 and 0.5. That nerfacc's kernels need an NVIDIA GPU",
        stacklevel=3,
    )
    return None


def _exports(source: str) -> dict[str, object]:
    module = importlib.import_module(source, __package__)
    return {name: getattr(module, name) for name in module.__all__}


@functools.cache
def _load_hidden(name: str, file: Path) -> ModuleType | None:
    spec = importlib.util.spec_from_file_location(name, file)
    if not (file.is_file() and spec and spec.loader):
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Supplier(Finder):
    """Finds the modules of one interface. A hidden nerfacc of that version lends the rest."""

    def __init__(self, version: str, hidden_folders: list[str]) -> None:
        super().__init__("nerfacc", shim_folder(version))
        self.version, self.hidden_folders = version, hidden_folders
        self.interface = _INTERFACES[version]
        self.names = ["nerfacc", *(f"nerfacc.{x}" for x in self.interface.submodules.split())]

    def sources(self, name: str) -> list[str]:
        addition = self.interface.additions.get(name.partition(".")[2])
        return [self.interface.source, *filter(None, [addition])]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self.names:
            file = str(importlib.import_module(self.sources(name)[-1], __package__).__file__)
            spec = ModuleSpec(name, _Loader(name, file, self), origin=file)
            spec.has_location = True
            spec.submodule_search_locations = self.hidden_folders if name == "nerfacc" else []
            return spec
        # `from nerfacc import x` drops an AttributeError's message, and then looks for a module x.
        # A program that only asks `importlib.util.find_spec` gets its usual answer.
        reason = name.startswith("nerfacc.") and self.wrong_version(name)
        if reason and sys._getframe(2).f_globals.get("__name__") != "importlib.util":
            is_module = name in _Supplier(self.other_version, []).names
            raise (ModuleNotFoundError if is_module else ImportError)(reason)
        return None

    @property
    def other_version(self) -> str:
        return next(version for version in VERSIONS if version != self.version)

    def wrong_version(self, name: str) -> str | None:
        other, last = _INTERFACES[self.other_version], name.rpartition(".")[2]
        # A hidden 0.5 has a nerfacc.cuda of its own, which its private helpers import.
        is_lent = any(Path(folder, last).is_dir() for folder in self.hidden_folders)
        if is_lent or last not in (*other.submodules.split(), *_exports(other.source)):
            return None
        return (
            f"{name} belongs to nerfacc {self.other_version}, but tiny_dpcpp_nn serves "
            f"{self.version}. Choose it with `tiny-dpcpp-nn run --nerfacc {self.other_version}` "
            f"or install_as_nerfacc({self.other_version!r})"
        )

    def borrow(self, module_name: str, name: str) -> object:
        """A module's `__getattr__`."""
        parts = module_name.split(".")[1:]
        for folder in self.hidden_folders if parts and not name.startswith("__") else ():
            real = _load_hidden(module_name, Path(folder, *parts).with_suffix(".py"))
            if hasattr(real, name):
                return getattr(real, name)
        raise AttributeError(
            self.wrong_version(f"{module_name}.{name}")
            or f"{module_name}.{name} is not in the nerfacc that tiny_dpcpp_nn supplies"
        )


class _Loader(SourceFileLoader):
    """Fills a module with names from this package, whose file stands as its source."""

    def __init__(self, name: str, file: str, supplier: _Supplier) -> None:
        super().__init__(name, file)
        self.supplier = supplier

    def exec_module(self, module: ModuleType) -> None:
        release = self.supplier.interface.release
        names: dict[str, object] = {}
        for source in self.supplier.sources(self.name):
            names |= _exports(source)
        vars(module).update(names, __all__=sorted(names), __version__=release)
        vars(module).update(__getattr__=functools.partial(self.supplier.borrow, self.name))
        module.__doc__ = f"The interface of nerfacc {release}, supplied by tiny_dpcpp_nn."


def install_as_nerfacc(version: str | None = None) -> None:
    """Makes `import nerfacc` and its submodules give this package's ray calls, in this process.

    `version` is "0.3" or "0.5": by default the one that is installed, else 0.5. Warns if that hides
    an installed nerfacc, and raises if one has been imported already.
    """
    loader = getattr(sys.modules.get("nerfacc"), "__loader__", None)
    if isinstance(loader, _Loader):
        if version is not None and choose_version(version) != loader.supplier.version:
            raise RuntimeError(f"nerfacc {loader.supplier.version} is served already")
        return
    if (version := choose_version(version)) is None:
        return
    refuse_if_imported("nerfacc")
    hidden_folders = []
    if real := find_installed("nerfacc"):
        warnings.warn(
            f"tiny_dpcpp_nn now hides the nerfacc at {real.origin}, and serves {version}",
            stacklevel=2,
        )
        if _series_of(real) == version:
            hidden_folders = list(real.submodule_search_locations or ())
    supplier = _Supplier(version, hidden_folders)
    modules: dict[str, ModuleType] = {}
    for name in supplier.names:
        spec = supplier.find_spec(name)
        assert spec and spec.loader
        modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(modules[name])
        parent, _, last = name.rpartition(".")
        if parent:  # In 0.3, ray_marching is a submodule and a function, and the function wins.
            vars(modules[parent]).setdefault(last, modules[name])
    sys.modules.update(modules)
    sys.meta_path.insert(0, supplier)
