"""Serves `tiny_dpcpp_nn.rays` under the name nerfacc, in nerfacc's submodules."""

import functools
import importlib.metadata
import importlib.util
import re
import sys
import warnings
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from .. import rays
from .drop_in import find_installed, refuse_if_imported, warn_of_hiding

_VERSION = "0.5.3"  # whose interface `rays` has

_SUBMODULES = """
    data_specs estimators estimators.base estimators.occ_grid estimators.prop_net grid losses pack
    pdf scan version volrend
"""
# The names and submodules that nerfacc 0.5 dropped.
_OLD_NAMES = """
    ContractionType Grid OccupancyField OccupancyGrid cdf contract contract_inv contraction
    intersection loss_distortion pack_data query_grid ray_marching ray_resampling render_visibility
    unpack_data unpack_info unpack_to_ray_indices vol_rendering volumetric_marching
    volumetric_rendering
"""


def _why_missing(full_name: str) -> str:
    if full_name.rpartition(".")[2] in _OLD_NAMES.split():
        return (
            f"{full_name} belongs to the interface of nerfacc 0.3 and before, and tiny_dpcpp_nn "
            "supplies that of 0.5. Port the program to 0.5, or install the nerfacc that it was "
            "written for, which needs an NVIDIA GPU"
        )
    return f"{full_name} is not in the nerfacc that tiny_dpcpp_nn supplies"


@functools.cache
def _load_hidden(module_name: str, file: Path) -> ModuleType | None:
    spec = importlib.util.spec_from_file_location(module_name, file)
    if not (file.is_file() and spec and spec.loader):
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _borrow(module_name: str, name: str) -> object:
    """A hidden nerfacc still lends what is not supplied, such as its private helpers."""
    for folder in () if name.startswith("__") else _modules()["nerfacc"].__path__:
        file = Path(folder, *module_name.split(".")[1:]).with_suffix(".py")
        if module_name != "nerfacc" and hasattr(real := _load_hidden(module_name, file), name):
            return getattr(real, name)
    raise AttributeError(_why_missing(f"{module_name}.{name}"))


class _LastFinder:
    """`from nerfacc import x` drops an AttributeError's message, and then looks for a module x."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("nerfacc.") and sys.modules.get("nerfacc") is _modules()["nerfacc"]:
            raise ImportError(_why_missing(name), name=name)


def _module(name: str) -> ModuleType:
    """Each has every name, since programs also take from a submodule what that one imports."""
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({each: getattr(rays, each) for each in rays.__all__})
    vars(module).update(__all__=rays.__all__, __version__=_VERSION)
    vars(module).update(__getattr__=functools.partial(_borrow, name))
    return module


@functools.cache
def _modules() -> dict[str, ModuleType]:
    made = {"nerfacc": _module("nerfacc")}
    for full_name in (f"nerfacc.{path}" for path in _SUBMODULES.split()):
        parent, _, name = full_name.rpartition(".")
        made[full_name] = _module(full_name)
        setattr(made[parent], name, made[full_name])
    return made


def _version_of(real: ModuleSpec) -> str | None:
    """From its metadata or, for a source folder, from its files."""
    start = Path(str(real.origin))
    for found in importlib.metadata.distributions(name="nerfacc", path=[str(start.parents[1])]):
        return found.version
    for file in filter(Path.is_file, (start.with_name("version.py"), start)):
        if stated := re.search(rb"__version__ *= *['\"]([\d.]+)", file.read_bytes()):
            return stated[1].decode()
    return None


def install_as_nerfacc() -> None:
    """Makes `import nerfacc` and its submodules give `tiny_dpcpp_nn.rays`, in this process.

    Warns if that hides an installed nerfacc, and raises if one has been imported already. One older
    than 0.5 has another interface, so it is left in place, with a warning.
    """
    modules = _modules()
    if sys.modules.get("nerfacc") is modules["nerfacc"]:
        return
    real = find_installed("nerfacc")
    version = real and _version_of(real)
    if real and version and tuple(map(int, re.findall(r"\d+", version))) < (0, 5):
        warnings.warn(
            f"tiny_dpcpp_nn leaves nerfacc {version} at {real.origin} in place, because it "
            "supplies only the interface of 0.5. That nerfacc's kernels need an NVIDIA GPU",
            stacklevel=2,
        )
        return
    refuse_if_imported("nerfacc")
    if real:
        warn_of_hiding(real)
    # It lends whole submodules too, such as nerfacc.cameras.
    modules["nerfacc"].__path__ = list((real and real.submodule_search_locations) or ())
    sys.modules.update(modules)
    sys.meta_path.append(_LastFinder)
