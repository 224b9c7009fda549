"""A program that poses numbered pictures with pycolmap: run_colmap.py SCRATCH OUTPUT.

SCRATCH holds the pictures in copies/, and in job.json each one's real name, and its camera's
name and longer side.
"""

import collections
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pycolmap
from tqdm import tqdm

N_NEIGHBOURS = 4  # on each side in the order of names, with which a picture is matched
N_ALIKE = 16  # other pictures with which it is matched
N_WORDS = 64
ENLARGED_UP_TO = 1024  # pixels. Doubling a picture finds more features, in four times as long.
PAIRS_AT_ONCE = 8 * (os.cpu_count() or 1)


def find_features(database: Path, pictures: Path, cameras: list[tuple[str, int]]) -> None:
    groups = collections.defaultdict(list)
    for i, (name, side) in enumerate(cameras):
        groups[name, side].append(f"{i:06}.jpg")
    n_threads = min(os.cpu_count() or 1, 16)  # Each takes a quarter of a gigabyte.
    options = pycolmap.FeatureExtractionOptions(num_threads=n_threads)
    with tqdm(desc="Finding features", total=len(cameras), mininterval=1) as bar:
        for (_, side), names in groups.items():
            options.sift.first_octave = -1 if side <= ENLARGED_UP_TO else 0
            reader = pycolmap.ImageReaderOptions()
            reader.camera_model = "RADIAL" if len(names) > 4 else "SIMPLE_RADIAL"
            for start in range(0, len(names), 2 * n_threads):
                some = names[start : start + 2 * n_threads]
                pycolmap.extract_features(
                    database, pictures, some, pycolmap.CameraMode.SINGLE, reader, options
                )
                with pycolmap.Database.open(database) as found:
                    if first := found.read_image_with_name(some[0]):
                        reader.existing_camera_id = first.camera_id
                bar.update(len(some))


def choose_pairs(database: Path) -> list[str]:
    """Matching all pairs takes quadratic time. Pictures that look alike are found by VLAD."""
    with pycolmap.Database.open(database) as found:
        images = sorted(found.read_all_images(), key=lambda image: image.name)
        # COLMAP puts the finest features first, and the coarse ones say more of a whole picture.
        features = [found.read_descriptors(x.image_id).data[-2000:].copy() for x in images]
    pool = np.concatenate([x.reshape(-1, 128) for x in features])
    if not len(pool):
        return []
    words = pool[np.random.default_rng(0).integers(len(pool), size=N_WORDS)].astype(np.float32)
    sums = np.zeros((len(images), N_WORDS, 128), np.float32)
    for own, values in zip(sums, features, strict=True):
        values = values.reshape(-1, 128).astype(np.float32)
        np.add.at(own, (values @ words.T).argmax(1), values)
    looks = _unit(_unit(sums) - _unit(sums).mean(0)).reshape(len(images), -1)
    pairs = set()
    for i, likeness in enumerate(looks @ looks.T):
        likeness[np.arange(i - N_NEIGHBOURS, i + N_NEIGHBOURS + 1) % len(images)] = np.inf
        nearest = np.argsort(-likeness)[: 2 * N_NEIGHBOURS + 1 + N_ALIKE]
        pairs |= {(min(i, j), max(i, j)) for j in nearest if i != j}
    return [f"{images[i].name} {images[j].name}\n" for i, j in sorted(pairs)]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def match(database: Path, pairs: list[str]) -> None:
    listed = database.with_name("pairs.txt")
    options = pycolmap.ImportedPairingOptions(match_list_path=listed)
    at_once = max(PAIRS_AT_ONCE, len(pairs) // 50)
    with tqdm(desc="Matching pairs", total=len(pairs), mininterval=1) as bar:
        for start in range(0, len(pairs), at_once):
            listed.write_text("".join(some := pairs[start : start + at_once]))
            pycolmap.match_image_pairs(database, pairing_options=options)
            bar.update(len(some))


def reconstruct(database: Path, pictures: Path, n: int) -> pycolmap.Reconstruction | None:
    """The largest set of pictures that fit together."""
    options = pycolmap.IncrementalPipelineOptions(min_model_size=3, random_seed=0)
    (models := database.with_name("models")).mkdir()
    with tqdm(desc="Finding poses", total=n, mininterval=1) as bar:

        def start_over() -> None:
            bar.reset()
            bar.update(2)

        found = pycolmap.incremental_mapping(
            database, pictures, models, options, "", start_over, bar.update
        )
    best = max(found.values(), key=lambda model: model.num_reg_images(), default=None)
    return best if best and best.num_reg_images() >= 3 else None


def stand_upright(model: pycolmap.Reconstruction) -> None:
    """With y up, as the viewers of meshes expect. People keep a camera's x axis level."""
    posed = [image for image in model.images.values() if image.has_pose]
    right, down, _ = np.stack([x.cam_from_world().rotation.matrix() for x in posed], 1)
    up = _unit(np.linalg.solve(right.T @ right / len(posed) + 0.01 * np.eye(3), -down.mean(0)))
    back = _unit(np.cross(right[len(posed) // 2], up))
    rotation = pycolmap.Rotation3d(np.stack([np.cross(up, back), up, back]))
    model.transform(pycolmap.Sim3d(1, rotation, np.zeros(3)))


def main(scratch: Path, output: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    pycolmap.logging.logtostderr = True
    job, database = json.loads((scratch / "job.json").read_text()), scratch / "database.db"
    find_features(database, scratch / "copies", job["cameras"])
    match(database, choose_pairs(database))
    if model := reconstruct(database, scratch / "copies", len(job["names"])):
        for image in model.images.values():
            image.name = job["names"][int(Path(image.name).stem)]
        stand_upright(model)
        output.mkdir()
        model.write(output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
