"""Gives a capture the sparse points of another reading of the same pictures."""

import dataclasses
from pathlib import PureWindowsPath

import numpy as np

from . import camera_keys
from .capture import Capture, Frame

MAX_FOLDERS = 3  # by which pictures of one name are told apart
MAX_MISFIT = 0.02  # of the cameras' spread, between two sets of poses that are the same


def with_points_of(capture: Capture, others: list[Frame], points: np.ndarray) -> Capture | None:
    """The points are in the coordinates of `others`. None if those are not the same poses."""
    frames = capture.train + capture.test
    for n_folders in range(MAX_FOLDERS + 1):  # The cameras of a rig repeat each other's names.
        if len(by_name := {_name(x, n_folders): x for x in others}) == len(others):
            break
    matches = [by_name[name] for x in frames if (name := _name(x, n_folders)) in by_name]
    if len(by_name) < len(others) or len(matches) < max(len(frames), 3):
        return None
    ours, theirs = (
        np.stack([camera_keys.read_pose(x.keys) for x in xs]) for xs in (frames, matches)
    )
    u, _, v = np.linalg.svd((ours[..., :3] @ theirs[..., :3].transpose(0, 2, 1)).sum(0))
    our_middle, their_middle = ours[..., 3].mean(0), theirs[..., 3].mean(0)
    target, turned = ours[..., 3] - our_middle, (theirs[..., 3] - their_middle) @ (u @ v).T
    scale = (target * turned).sum() / max((turned**2).sum(), 1e-30)
    if not np.linalg.norm(scale * turned - target) < MAX_MISFIT * np.linalg.norm(target):
        return None
    frames = [
        dataclasses.replace(frame, seen_points=match.seen_points)
        for frame, match in zip(frames, matches, strict=True)
    ]
    n, moved = len(capture.train), our_middle + scale * (points - their_middle) @ (u @ v).T
    return dataclasses.replace(capture, train=frames[:n], test=frames[n:], points=moved)


def _name(frame: Frame, n_folders: int) -> tuple[str, ...]:
    path = PureWindowsPath(frame.image or frame.keys["file_path"])
    return (*path.parts[:-1], path.stem)[-1 - n_folders :]
