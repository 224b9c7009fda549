"""The arguments of the three modules, as one spec each."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..spec import EncodingSpec, Kind, ModelSpec, Part, round_up
from . import encoding, limits, network
from .reader import Noted, as_count, as_flag, canonical, is_list


def _columns(name: str, value: Any, low: int = 1) -> int:
    return as_count(name, value, low, limits.MAX_COLUMNS)


def _within_limit(spec: ModelSpec) -> ModelSpec:
    if spec.n_params > limits.MAX_PARAMS:
        raise ValueError(
            f"a module may have at most {limits.MAX_PARAMS} parameters, but this one would have "
            f"{spec.n_params}. They are decided by {size_keys(spec)}"
        )
    return spec


def size_keys(spec: ModelSpec) -> str:
    """The arguments and config keys that decide how many parameters there are."""
    keys = ["n_input_dims"]
    if spec.network:
        keys += ["n_output_dims", "n_neurons", "n_hidden_layers", "bias", "skip_layers"]
    if spec.encoding:
        kinds = {part.kind for part in spec.encoding.leaves()}
        keys.append("the encoding's otype")
        if Kind.GRID in kinds:
            keys += [key for key in encoding.grid.SIZE_KEYS if key != "n_features"]
        if spec.network:
            names = encoding.COUNT_KEYS
            keys += sorted({names[kind] for kind in kinds if kind in names})
    return ", ".join(keys)


def encoding_model(n_input_dims: Any, encoding_config: Any, n_output_dims: Any) -> ModelSpec:
    n_inputs = _columns("n_input_dims", n_input_dims)
    features = encoding.parse_encoding(encoding_config, n_inputs)
    if n_output_dims is not None:
        # The argument is that of Intel's package, whose padding always follows the features.
        width = _columns("n_output_dims", n_output_dims, low=features.width)
        features = replace(features, n_parts_after_padding=0).padded(width)
    return _within_limit(ModelSpec(EncodingSpec(n_inputs, features.parts), None))


def network_model(
    n_input_dims: Any, n_output_dims: Any, encoding_config: Any, network_config: Any, use_bias: Any
) -> ModelSpec:
    n_inputs = _columns("n_input_dims", n_input_dims)
    n_outputs = _columns("n_output_dims", n_output_dims)
    features = encoding.parse_encoding(encoding_config, n_inputs)
    if not features.width:
        raise ValueError("encoding_config gives no features, but a network needs at least one")
    if not as_flag("use_bias", use_bias):
        features = replace(features, padding=0.0)
    start = features.padding_start
    padding_columns = tuple(range(start, start + -features.width % 16))
    if features.n_parts_after_padding:  # the network itself pads only at the end
        features = features.padded(round_up(features.width, 16))
    mlp = network.parse_network(network_config, features.width, n_outputs, features.padding)
    is_plain = features.parts == (Part(Kind.IDENTITY, 0, n_inputs),)
    parts = None if is_plain else EncodingSpec(n_inputs, features.parts)
    return _within_limit(ModelSpec(parts, mlp, padding_columns))


def parse(arguments: dict[str, Any]) -> ModelSpec:
    """From the arguments of any of the three modules, by name."""
    if "network_config" not in arguments:
        return encoding_model(**arguments)
    return network_model(**{"encoding_config": {"otype": "Identity"}, **arguments})


def parse_again(arguments: dict[str, Any]) -> ModelSpec:
    """For a copy, whose original has given the warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return parse(arguments)


def _noted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Noted({key: _noted(item) for key, item in value.items()})
    return [_noted(item) for item in value] if is_list(value) else value


def _filled(value: Any) -> Any:
    if not isinstance(value, Noted):
        return [_filled(item) for item in value] if isinstance(value, list) else value
    # Which inputs a composite's child takes is not a default of the child's own.
    defaults = {key: item for key, item in value.defaults.items() if "dims_to_encode" not in key}
    filled = {**{key: _filled(item) for key, item in value.items()}, **defaults}
    if "n_features" in value and "n_levels" in defaults:
        filled["n_levels"] = int(filled["n_features"] // filled["n_features_per_level"])
    return filled


def with_defaults(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A module's arguments, with every default that their configs rely on written out."""
    noted = _noted(arguments)
    parse_again(noted)
    return _filled(noted)  # type: ignore[no-any-return]


def _resembles(config: Any, otypes: Collection[str], keys: Collection[str]) -> bool:
    if not isinstance(config, Mapping):
        return False
    if "otype" in config:
        return canonical(str(config["otype"])) in map(canonical, otypes)
    return any(key in config for key in keys)


def in_order(first: Any, second: Any) -> tuple[Any, Any]:
    """(encoding config, network config), from either order: Intel's package has the other."""

    def leaning(config: Any) -> int:
        is_network = _resembles(config, network.OTYPES, network.KEYS)
        return is_network - _resembles(config, encoding.OTYPES, encoding.KEYS)

    return (second, first) if leaning(first) > leaning(second) else (first, second)
