"""A COLMAP model as a capture."""

import dataclasses
from pathlib import Path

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
    listed = frames_of(path, model, prefix)
    for frame in listed:
        with blaming(frame.source):
            camera_keys.lens_of(frame.keys)
    pictures = finder.find_all([frame.keys["file_path"] for frame in listed])
    frames = [
        dataclasses.replace(frame, image=picture, is_upright=is_upright)
        for frame, picture in zip(listed, pictures, strict=True)
    ]
    require_pictures(path, frames, finder)
    warn_of_missing(path, frames)
    posed = {frame.image for frame in frames if frame.image}
    present = [x for folder in sorted({x.parent for x in posed}) for x in pictures_in(folder)]
    if unposed := [picture.name for picture in present if picture not in posed]:
        cause = f"{len(unposed)} of {len(present)} photographs could not be posed, and are left out"
        warn(path, cause, unposed, n_shown=len(unposed))
    return Capture(path, *hold_out(with_pictures(frames), []), finder, model.points)


def frames_of(path: Path, model: Model, prefix: str = "") -> list[Frame]:
    """Their pictures are not looked for."""
    frames = []
    for image in model.images:
        keys = {"file_path": prefix + image.name, "transform_matrix": image.pose.tolist()}
        keys |= model.cameras[image.camera]
        frames.append(Frame(f"{path}: {image.name}", keys, None, seen_points=model.seen_by(image)))
    return frames
