"""Config files, which may build on a parent as instant-ngp's do."""

import os
import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .access import FileError
from .json_files import read_json_object


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file with a "parent", a path relative to it, is a merge patch (RFC 7386) on that one."""
    paths, configs = [Path(path)], [read_json_object(path)]
    while (name := configs[-1].pop("parent", None)) is not None:
        if not isinstance(name, str):
            raise FileError(paths[-1], f'"parent" must be a path, but is {name!r}')
        parent = paths[-1].parent / name.replace("\\", "/")
        if not parent.is_file():
            raise FileError(paths[-1], f"its parent {parent} is missing")
        if any(map(parent.samefile, paths)):
            circle = " -> ".join(map(str, [*paths, parent]))
            raise FileError(path, f"its parents form a circle: {circle}")
        paths.append(parent)
        configs.append(read_json_object(parent))
    for key in configs[-1]:
        if get_close_matches(key.lower(), ["parent"], cutoff=0.8):
            warnings.warn(f'{paths[-1]}: "{key}" is ignored. Did you mean "parent"?', stacklevel=2)
    if len(configs) == 1:
        return configs[0]
    from json_merge_patch import merge

    return merge(*reversed(configs))
