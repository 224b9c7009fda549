"""Opens checkpoints and saved models, of every format."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from .. import _backends
from .._files.access import FileError, blaming
from .._files.checkpoint import Checkpoint
from . import _layout as layout
from ._model import COMMAND, RECENT, Model
from ._placement import Placement, plain_background
from ._readers import SYNTHETIC, load_scene
from ._readers.stored import as_trained
from ._scene import Scene, Views

Source = str | os.PathLike[str] | Checkpoint

# How formats 1 and 2 were trained, and go on being trained.
_OLD_CAPTURE = {
    "refine_poses": False,
    "refine_exposure": False,
    "depth_weight": 0,
    "near_weight": 0,
    "sky_weight": 0,
    "view_delay": 0,
}


def load(
    path: str | os.PathLike[str],
    device: torch.device | str | None = None,
    *,
    scene: Scene | str | os.PathLike[str] | None = None,
    field: torch.nn.Module | None = None,
) -> Model:
    """The model in a checkpoint, in a file of `Model.save`, or in the folder of a run.

    A field of one's own must be given again. Format 1 needs the `scene` that it learned.
    """
    saved = _open(path)
    with blaming(saved.path):
        if not saved.extras:
            saved.extras = _placement_of_format_1(saved, _training_views(saved, scene)).to_dict()
        state = saved.trainer["model"]
        if "average" in saved.trainer and saved.trainer["average"]["n_averaged"]:
            state = {
                key: saved.trainer["average"].get(f"module.{key}", state[key]) for key in state
            }
        if field is None and "field.geometry.params" not in state:
            raise ValueError("it was trained with a field of its own. Pass one like it as field=")
        model = Model(
            saved.settings["config"],
            Placement.from_dict(saved.extras),
            torch.device(device or _backends.default_device(_backends.requested())),
            downscale=saved.settings["downscale"],
            field=field,
        )
    model.load_state_dict(state)
    return model.eval()


def to_resume(source: Source, scene: Scene) -> Checkpoint:
    """In today's format, once it is known to have learned this scene."""
    saved = _open(source)
    with blaming(saved.path):
        saved.require_optimizer()
        if saved.data == scene.fingerprint and saved.extras:
            return saved
        saved.kept({"downscale": scene.downscale})
        if saved.settings.get("all_views") == (scene.test is not None):
            which = "all views" if saved.settings["all_views"] else "some views held out"
            raise ValueError(
                f"it was trained with {which}, and on other data than {scene.name} now gives. "
                "Leave out --test-views, or give the same test_views"
            )
        # Refined poses and gains suit only the views that they were found for.
        is_bound = saved.extras.get("refined") or saved.extras.get("gains") is not None
        if is_bound or not (views := _as_trained(saved, scene)):
            raise ValueError(f"it was trained on other data than {scene.name}")
    if views is not scene.train and views.digest() != scene.fingerprint:
        warnings.warn(
            f"{saved.path}: it was trained by a release that read some of the scene's masks, "
            "lenses or pictures otherwise. The scene now reads otherwise, and training goes on "
            "with that reading",
            stacklevel=1,
        )
    old = Placement.from_dict(saved.extras or _placement_of_format_1(saved, views).to_dict())
    placement = dataclasses.replace(old, cameras=old.cameras_to_model(scene.train.scene_cameras))
    return dataclasses.replace(saved, data=scene.fingerprint, extras=placement.to_dict())


def _open(source: Source) -> Checkpoint:
    if isinstance(source, Checkpoint):
        saved = source
    else:
        path = Path(source)
        if path.is_dir():
            is_shared = not (path / "checkpoint.pt").exists() and (path / "model.pt").exists()
            path /= "model.pt" if is_shared else "checkpoint.pt"
        saved = Checkpoint.load(path)
    with blaming(saved.path):
        saved.require_command(COMMAND)
    if "capture" not in saved.settings["config"]:
        saved.settings["config"]["capture"] = dict(_OLD_CAPTURE)
        for part, prefix in (("model", ""), ("average", "module.")):
            if state := saved.trainer.get(part):
                _upgrade_state(state, prefix)
                cells = state[f"{prefix}occupancy.binaries"][0]
                state[f"{prefix}recency"] = torch.full_like(cells, RECENT, dtype=torch.uint8)
    return saved


def _upgrade_state(state: dict[str, Any], prefix: str) -> None:
    """Format 1's occupancy grid had other names, and x as the fastest axis."""
    state.setdefault(f"{prefix}field.view_scale", torch.ones(()))
    if f"{prefix}occupancy.densities" not in state:
        return
    old = [state.pop(f"{prefix}occupancy.{name}") for name in ("densities", "occupied")]
    n = round(len(old[0]) ** (1 / 3))
    densities, occupied = (values.view(n, n, n).permute(2, 1, 0) for values in old)
    new = {
        "occupancy.resolution": torch.tensor([n, n, n], dtype=torch.int32),
        "occupancy.aabbs": torch.tensor([[0.0, 0, 0, 1, 1, 1]]),
        "occupancy.occs": densities.flatten(),
        "occupancy.binaries": occupied[None].contiguous(),
        "candidates_per_ray": 4 * state[f"{prefix}samples_per_ray"],  # until the next count
    }
    state.update({prefix + name: values for name, values in new.items()})


def _as_trained(saved: Checkpoint, scene: Scene) -> Views | None:
    if saved.data == scene.fingerprint:
        return scene.train
    return as_trained(saved, scene.path) if scene.path else None


def _training_views(saved: Checkpoint, scene: Scene | str | os.PathLike[str] | None) -> Views:
    advice = (
        "its format, version 1, does not say where the scene lies. Name the scene that it was "
        "trained on, with --scene or scene=, or upgrade it with: nerf SCENE --resume"
    )
    if saved.data == SYNTHETIC:
        return load_scene(None, saved.settings["downscale"], 0).train
    if scene is None:
        raise ValueError(advice)
    try:
        if isinstance(scene, Scene):
            views = _as_trained(saved, scene)
        else:
            views = as_trained(saved, Path(scene))
    except FileError as error:
        raise ValueError(f"{advice}. {error}") from None
    if not views:
        raise ValueError(f"{advice}. It was trained on other data than the one named")
    return views


def _placement_of_format_1(saved: Checkpoint, views: Views) -> Placement:
    """That format stored none, so the rule by which it was found stays as it was."""
    cameras, bounded = views.cameras, saved.settings["bounded"]
    focus, places = layout.focus(cameras), layout.positions(cameras)
    distances = (places - focus).norm(dim=1)
    half_views = (cameras.sizes / 2 / cameras.focals).amax(1)
    radius = float(1.1 * (distances * half_views).median() if bounded else distances.max()) or 1.0
    background = plain_background(views)
    return Placement(
        tuple(a + b for a, b in zip(views.origin, focus.tolist(), strict=True)),
        radius,
        bounded,
        torch.ones(3) if background is None else background,
        layout.moved(cameras, (places - focus) / radius),
    )
