"""Video files, through PyAV."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from .access import blaming, write_atomically
from .extras import import_extra

SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv"),
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg"),
)
_WRITTEN = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


@contextlib.contextmanager
def _pyav(path: Path) -> Iterator[Any]:
    with blaming(path):
        av = import_extra("av", "video", "a video")
        try:
            yield av
        except av.FFmpegError as error:
            raise ValueError(f"FFmpeg cannot use this video: {error.strerror}") from None


def sharp_frames(
    path: Path, per_second: float, fewest: int, most: int
) -> Iterator[tuple[int, Image.Image]]:
    """Cuts the video into equal parts, and gives each one's sharpest frame with its number."""
    with _pyav(path) as av, path.open("rb") as file:
        with av.open(file) as video:
            if not video.streams.video:
                raise ValueError("it holds no video")
            rate = video.streams.video[0].average_rate or 30
            pixel_aspect = video.streams.video[0].sample_aspect_ratio or 1
            n_frames = max(1, sum(packet.size > 0 for packet in video.demux(video=0)))
        n_parts = min(max(int(per_second * n_frames / rate), fewest), most)
        file.seek(0)
        with av.open(file) as video:
            video.streams.video[0].thread_type = "AUTO"
            frames = enumerate(
                tqdm(video.decode(video=0), "Reading the video", n_frames, mininterval=1)
            )
            for _, part in itertools.groupby(frames, lambda x: x[0] * n_parts // n_frames):
                number, frame = max(part, key=lambda x: _sharpness(x[1]))
                image = frame.to_image(width=round(frame.width * pixel_aspect))
                yield number, image.rotate(frame.rotation, expand=True)


def _sharpness(frame: Any) -> float:
    step = -(-max(frame.width, frame.height) // 960)
    grey = frame.to_ndarray(width=frame.width // step, height=frame.height // step, format="gray")
    return sum(float(np.diff(grey.astype(np.float32), 2, axis).var()) for axis in (0, 1))


def check_video_name(path: Path) -> None:
    """Also that it could be written with what is installed."""
    with _pyav(path):
        if path.suffix.lower() not in _WRITTEN:
            raise ValueError(f"a video's name must end in {', '.join(_WRITTEN)}")


@contextlib.contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that takes each frame: [height, width, 3] bytes, all of one size."""
    check_video_name(path)
    if not 0.01 <= fps <= 1000:
        raise ValueError(f"a video must have from 0.01 to 1000 frames a second, not {fps:g}")
    kind, rate = _WRITTEN[path.suffix.lower()], Fraction(fps).limit_denominator(1001)
    with _pyav(path) as av, write_atomically(path) as file, av.open(file, "w", kind) as video:
        stream = video.add_stream("h264", rate, {"crf": "16"})
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.colorspace = codec.color_primaries = 1  # BT.709. Players would guess by the size.

        def add(pixels: np.ndarray) -> None:
            height, width, _ = pixels.shape
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # for yuv420
            if not codec.is_open:
                codec.height, codec.width, _ = pixels.shape
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", interpolation="AREA")
            video.mux(stream.encode(frame))

        yield add
        video.mux(stream.encode())
