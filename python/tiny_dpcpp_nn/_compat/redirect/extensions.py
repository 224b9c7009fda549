"""Names a program's own CUDA extension, which no redirect can move."""

import inspect
import re
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from .patching import Function, wrap, wrapping
from .target import Target

_BUILDER = "torch.utils.cpp_extension"
# What the system's loader says of a library that was linked against CUDA, or a CUDA build of torch.
_CUDA_PARTS = re.compile(r"\blib(cu[a-z]+|nvrtc|\w+_cuda\w*)\.so|undefined symbol: \S*cuda")
_REMEDY = "Of CUDA extensions, only tinycudann and nerfacc are supplied"


def install(target: Target) -> None:
    def refusal(name: str) -> str:
        return target.refusal(f"{name} is a CUDA extension", _REMEDY)

    @wrapping(ExtensionFileLoader, "create_module")
    def _(create: Function, loader: Any, spec: ModuleSpec) -> Any:
        try:
            return create(loader, spec)
        except ImportError as error:
            if _CUDA_PARTS.search(str(error)):
                raise ImportError(f"{refusal(spec.name)} ({error})", name=spec.name) from error
            raise

    def refusing(load: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(load).bind(*args, **kwargs).arguments
            has_cuda_file = re.search(r"\.cuh?\b", str(given.get("sources")))
            if has_cuda_file or given.get("cuda_sources") or given.get("with_cuda"):
                raise RuntimeError(refusal(given["name"]))
            return load(*args, **kwargs)

        return call

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            for name in ("load", "load_inline"):
                wrap(module, name, refusing)

    class Finder:
        """Waits for the program to import torch's builder, which takes long."""

        def find_spec(self, name: str, path: Any, _: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == _BUILDER else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder())
