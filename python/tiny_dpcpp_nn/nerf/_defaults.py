"""The config that `nerf` uses for the sections that no file gives."""

from typing import Any, NamedTuple

from .._model.config.reader import Reader
from .._training.defaults import adam_with_decay


class CaptureOptions(NamedTuple):
    """The config's section `capture`: what makes up for few or imperfect views."""

    refine_poses: bool
    refine_exposure: bool
    depth_weight: float
    near_weight: float
    sky_weight: float
    view_delay: int

    @classmethod
    def read(cls, section: Any, bounded: bool) -> "CaptureOptions":
        """A bounded scene needs no priors, since its background carves the space."""
        reader = Reader("capture", section)
        options = cls(
            reader.flag("refine_poses", True),
            reader.flag("refine_exposure", True),
            reader.number("depth_weight", 0.05),
            reader.number("near_weight", 0 if bounded else 0.005),
            reader.number("sky_weight", 0 if bounded else 0.001),
            reader.count("view_delay", 0 if bounded else 256, 0, 2**31),
        )
        if min(options) < 0:
            raise ValueError("capture: its weights must not be negative")
        reader.warn_of_near_misses()
        return options


def default_config(pixel_width: float, bounded: bool, on_cpu: bool, steps: int) -> dict[str, Any]:
    # Cells finer than a pixel would only learn noise. The grid is 2 wide, or with contraction 4.
    finest = min(max(round(2 / pixel_width), 32), 2**14) * (1 if bounded else 2)
    n_levels = 8  # A look-up costs a GPU hardly more for four features than for two.
    config: dict[str, Any] = {
        "encoding": {
            "otype": "HashGrid",
            "n_levels": n_levels,
            "n_features_per_level": 2 if on_cpu else 4,
            "log2_hashmap_size": 16 if on_cpu else 19,
            "base_resolution": 16,
            "per_level_scale": (finest / 16) ** (1 / (n_levels - 1)),
        },
        "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 1},
        "dir_encoding": {"otype": "SphericalHarmonics", "degree": 4},
        "rgb_network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
        "sampling": {
            "n_samples": 128 if on_cpu else 512,
            "occupancy_resolution": 64 if on_cpu else 128,
        },
        "capture": CaptureOptions.read({}, bounded)._asdict(),
        "loss": {"otype": "L2"},
        "optimizer": adam_with_decay(steps),
    }
    if on_cpu:
        config["optimizer"]["nested"]["learning_rate"] = 0.02
    if not bounded:
        _clear_the_fog(config, on_cpu)
    return config


def _clear_the_fog(config: dict[str, Any], on_cpu: bool) -> None:
    """With no plain background to carve against, a field stays hazy, and rays take many samples."""
    n_samples = 192 if on_cpu else 512
    config["sampling"] |= {
        "n_samples": n_samples,
        "min_light": 0.01,
        "min_opacity": 0.5 / n_samples,  # below that of a new field, or nothing could be learned
        "distortion_weight": 0.008,
    }
    config["loss"] = {"otype": "Huber"}
    config["optimizer"]["nested"] |= {"learning_rate": 0.02 if on_cpu else 0.007, "l2_reg": 1e-12}
    if on_cpu:  # There the colour network would take a third of a step.
        config["rgb_network"]["n_hidden_layers"] = 1
        config["encoding"]["log2_hashmap_size"] = 17
