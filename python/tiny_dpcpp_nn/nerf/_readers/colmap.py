"""A COLMAP model as a capture, or as the points of a capture that was made from it."""

import dataclasses
from pathlib import Path, PurePosixPath

import numpy as np

from ..._files.access import FileError, blaming
from ..._files.paths import PictureFinder, pictures_in
from . import camera_keys
from .capture import (
    Capture,
    Frame,
    hold_out,
    require_pictures,
    warn,
    warn_of_missing,
    with_pictures,
)
from .colmap_files import Model, file_of, read_images, read_model

# Where COLMAP, nerfstudio, Gaussian splatting and instant-ngp put a model.
PLACES = ("sparse", "colmap/sparse", "dense/sparse", "colmap_sparse", "colmap_text")
MAX_MISFIT = 0.02  # of the cameras' spread, between two sets of poses that are the same


def find_model(path: Path) -> Path | None:
    """Of several models, the one with the most images."""
    if path.stem in ("cameras", "images", "points3D") and path.suffix in (".bin", ".txt"):
        return path.parent
    for place in (path, *(path / name for name in PLACES)):
        if file_of(place, "cameras"):
            return place
        if models := [
            folder for folder in sorted(place.glob("[0-9]*")) if file_of(folder, "cameras")
        ]:
            return max(models, key=lambda folder: len(read_images(folder)))
    return None


def read_capture(folder: Path, downscale: int) -> Capture:
    model = read_model(folder)
    names = [f"images/{image.name}" for image in model.images]
    above = [folder, *folder.resolve().parents[:3]]
    finders = [PictureFinder(root, downscale) for root in above]
    finder = next((x for x in finders if any(x.find_all(names))), None)
    projects = [x for x in finders if any(x.folder.glob("images*/"))]
    return to_capture(folder, model, finder or [*projects, *finders][0], "images/")


def to_capture(
    path: Path, model: Model, finder: PictureFinder, prefix: str = "", is_upright: bool = False
) -> Capture:
    if not model.images:
        raise FileError(path, "the COLMAP model has no posed images")
    names, frames = [prefix + image.name for image in model.images], []
    for image, name, picture in zip(model.images, names, finder.find_all(names), strict=True):
        source = f"{path}: {image.name}"
        keys = {"file_path": name, "transform_matrix": image.pose.tolist()}
        keys |= model.cameras[image.camera]
        with blaming(source):
            camera_keys.lens_of(keys)
        seen = model.seen_by(image)
        frames.append(Frame(source, keys, picture, seen_points=seen, is_upright=is_upright))
    require_pictures(path, frames, finder)
    warn_of_missing(path, frames)
    posed = {frame.image for frame in frames if frame.image}
    present = [x for folder in sorted({x.parent for x in posed}) for x in pictures_in(folder)]
    if unposed := [picture.name for picture in present if picture not in posed]:
        cause = f"{len(unposed)} of {len(present)} photographs could not be posed, and are left out"
        warn(path, cause, unposed, n_shown=len(unposed))
    return Capture(path, *hold_out(with_pictures(frames), []), finder, model.points)


def with_points(capture: Capture, model: Model) -> Capture | None:
    """Moves the model's points into the capture's coordinates. None if their poses differ."""

    def name(path: str) -> str:
        return PurePosixPath(path.replace("\\", "/")).stem

    images = {name(image.name): image for image in model.images}
    matches = [images.get(name(str(frame.image))) for frame in capture.train + capture.test]
    if len(images) < len(model.images) or None in matches or len(matches) < 3:
        return None
    ours = np.stack([camera_keys.read_pose(frame.keys) for frame in capture.train + capture.test])
    theirs = np.stack([image.pose for image in matches if image])
    u, _, v = np.linalg.svd((ours[..., :3] @ theirs[..., :3].transpose(0, 2, 1)).sum(0))
    our_middle, their_middle = ours[..., 3].mean(0), theirs[..., 3].mean(0)
    target, turned = ours[..., 3] - our_middle, (theirs[..., 3] - their_middle) @ (u @ v).T
    scale = (target * turned).sum() / max((turned**2).sum(), 1e-30)
    if not np.linalg.norm(scale * turned - target) < MAX_MISFIT * np.linalg.norm(target):
        return None
    frames = [
        dataclasses.replace(frame, seen_points=model.seen_by(image))
        for frame, image in zip(capture.train + capture.test, filter(None, matches), strict=True)
    ]
    points = our_middle + scale * (model.points - their_middle) @ (u @ v).T
    n = len(capture.train)
    return dataclasses.replace(capture, train=frames[:n], test=frames[n:], points=points)
