"""The format of a pickle that holds a module's arguments."""

from typing import Any

FORMAT = 2

# Format 1 kept a config's unknown keys, and these were among them.
_KEYS_SINCE_2 = (
    "skip_layers",
    "softplus_beta",
    "sine_omega",
    "bounds",
    "dims_to_encode",
    "initial_range",
)


def _without_new_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_new_keys(item) for k, item in value.items() if k not in _KEYS_SINCE_2}
    return [_without_new_keys(item) for item in value] if isinstance(value, list | tuple) else value


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A pickle's attributes, with arguments that mean today what they meant when it was stored."""
    state = dict(state)
    version = state.pop("_format", 1)
    if version > FORMAT:
        raise RuntimeError(
            f"this module was pickled in format {version}, but this release reads up to {FORMAT}. "
            "Upgrade tiny_dpcpp_nn"
        )
    if version == 1:
        state["_arguments"] = _without_new_keys(state["_arguments"])
    return state
