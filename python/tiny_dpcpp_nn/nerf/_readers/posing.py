"""Finds the poses of photographs, or of a video's frames, and keeps them for the next time."""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
from PIL import ExifTags, Image
from tqdm import tqdm

from ..._files import videos
from ..._files.access import FileError, blaming
from ..._files.exr import is_exr
from ..._files.extras import missing_extra
from ..._files.images import over, read_image, to_pillow
from ..._files.paths import PictureFinder, pictures_in
from ..._system import describe_crash, user_cache
from .capture import Capture
from .colmap import to_capture
from .colmap_files import file_of, read_model
from .pictures import n_threads

MIN_PICTURES = 3
MAX_SIDE = 2048  # of the copies in which features are found
FRAMES_A_SECOND, FEWEST_FRAMES, MOST_FRAMES = 3, 40, 200  # that are taken from a video
CAMERA_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model)
LENS_TAGS = (ExifTags.Base.FocalLength, ExifTags.Base.FocalLengthIn35mmFilm)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in videos.SUFFIXES and not path.is_dir()


def find_photographs(path: Path) -> Path | None:
    folders = filter(Path.is_dir, (path / "images", path))
    return next(filter(pictures_in, folders), None)


def read_photographs(folder: Path) -> Capture:
    photographs = pictures_in(folder)
    kept = _posed(folder, photographs, lambda _: photographs)
    return to_capture(folder, read_model(kept / "sparse"), PictureFinder(folder), is_upright=True)


def read_video(path: Path) -> Capture:
    def write_frames(folder: Path) -> list[Path]:
        (folder / "images").mkdir()
        for number, frame in videos.sharp_frames(path, FRAMES_A_SECOND, FEWEST_FRAMES, MOST_FRAMES):
            frame.save(folder / "images" / f"frame_{number:06}.jpg", quality=95, subsampling=0)
        return pictures_in(folder / "images")

    kept = _posed(path, [path], write_frames)
    return to_capture(path, read_model(kept / "sparse"), PictureFinder(kept / "images"))


def _posed(source: Path, files: list[Path], pictures_for: Callable[[Path], list[Path]]) -> Path:
    """The COLMAP folder of these files. It is named by their content, so they may be moved."""
    kept = user_cache() / "poses" / _fingerprint(files)
    with blaming(kept):
        kept.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(kept.with_suffix(".lock")):  # Other processes wait for the first.
        if not kept.exists():
            if not importlib.util.find_spec("pycolmap"):
                raise FileError(source, missing_extra("poses", "it has no poses, and finding them"))
            with tempfile.TemporaryDirectory(".partial", dir=kept.parent) as scratch:
                (result := Path(scratch, "result")).mkdir()
                _find_poses(source, pictures_for(result), Path(scratch), result / "sparse")
                result.rename(kept)
    print(f"The poses of {source} are kept in {kept}", file=sys.stderr)
    return kept


def _fingerprint(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(path.name) + b"\0")
        with blaming(path), path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()[:16]


def _find_poses(source: Path, pictures: list[Path], scratch: Path, output: Path) -> None:
    """In a process of its own, since pycolmap brings another OpenMP, and aborts on its errors."""
    if len(pictures) < MIN_PICTURES:
        cause = f"finding poses takes {MIN_PICTURES} or more pictures, but it has {len(pictures)}"
        raise FileError(source, cause)
    (copies := scratch / "copies").mkdir()
    with ThreadPoolExecutor(n_threads()) as pool:
        made = pool.map(_copy, pictures, (copies / f"{i:06}.jpg" for i in range(len(pictures))))
        cameras = list(tqdm(made, "Reading pictures", len(pictures), mininterval=1))
    job = {"names": [picture.name for picture in pictures], "cameras": cameras}
    (scratch / "job.json").write_text(json.dumps(job))
    script = Path(__file__).with_name("run_colmap.py")
    status = subprocess.run([sys.executable, script, scratch, output]).returncode
    if status:
        raise FileError(source, f"COLMAP failed: {describe_crash(status) or f'status {status}'}")
    if not file_of(output, "cameras"):
        raise FileError(
            source,
            f"no poses fit its {len(pictures)} pictures. They must be sharp, show one still scene "
            "with some texture, overlap by more than half, and be taken from different places",
        )


def _copy(path: Path, copy: Path) -> tuple[str, int]:
    """Writes it upright and small, with EXIF's hint at its focal length.

    Returns a name for its camera, and the copy's longer side.
    """
    image, exif = to_pillow(over(read_image(path), 1)), Image.Exif()
    if not is_exr(path):
        with Image.open(path) as stored:
            tags = {**stored.getexif(), **stored.getexif().get_ifd(ExifTags.IFD.Exif)}
        exif.update({tag: tags[tag] for tag in CAMERA_TAGS if tag in tags})
        exif[ExifTags.IFD.Exif] = {tag: tags[tag] for tag in LENS_TAGS if tag in tags}
    size = image.size
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(copy, quality=97, exif=exif)
    return repr([size, dict(exif)]), max(image.size)
