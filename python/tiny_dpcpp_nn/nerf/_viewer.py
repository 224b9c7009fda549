"""Shows a model in a browser, through viser."""

import dataclasses
import math
import socket
import time
from typing import Any

import numpy as np
import torch

from .._files.extras import import_extra
from .._files.images import to_bytes
from ..rays import Cameras
from ._export import nearness
from ._model import Box, Model
from ._training import Trainer

HOST, PORT = "127.0.0.1", 8080
MOVING_SECONDS, STILL_SECONDS = 0.05, 3  # that a picture may take
SETTLE_SECONDS = 0.2  # after which a camera counts as still
TRAINING_SHARE = 0.9  # of the time, while no camera moves
MIN_PIXELS, MAX_PIXELS = 32**2, 2560 * 1440


@dataclasses.dataclass
class _Window:
    """What one browser was last sent."""

    view: tuple[Any, ...] = ()
    n_steps: int = 0
    n_pixels: int = 0
    is_sharp: bool = False
    moved_at: float = 0
    may_refresh_at: float = 0


class Viewer:
    """Serves a page on which to orbit a model, or what a trainer has learned so far.

    Nothing is rendered in the background: call `update()` between steps, or `run()`. If `port` is
    taken, the next free one is used. Whoever can reach `host` can see the scene.
    """

    def __init__(
        self, source: Model | Trainer, host: str = HOST, port: int = PORT, *, box: Box | None = None
    ) -> None:
        self._viser = import_extra("viser", "view", "the viewer")
        self._source, self._box = source, box
        self._windows: dict[int, _Window] = {}
        self._pixels_a_second = MIN_PIXELS / MOVING_SECONDS
        model = self._model()
        start = model.turntable(1, 8)
        model.render(start, box=box)  # A bad box is refused now.
        _require_address(host, port)
        self._server = server = self._viser.ViserServer(host, port, "tiny-dpcpp-nn", verbose=False)
        # Any page in the browser could ask for this, which publishes the scene through a tunnel.
        server.request_share_url = lambda *_, **__: None
        server.gui.configure_theme(show_share_button=False, show_logo=False)
        self._shown = server.gui.add_dropdown("Show", ("Colour", "Depth"))
        self._status = server.gui.add_text("Picture", "", disabled=True)
        self._look_from(start, model)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.stop()

    def run(self) -> None:
        """Serves until Ctrl-C."""
        while True:
            self.update()
            time.sleep(0.01)

    def update(self) -> None:
        """Sends a picture to each browser that needs one: coarse while it moves, then finer."""
        self._windows = {
            key: self._update(client, self._windows.get(key, _Window()))
            for key, client in self._server.get_clients().items()
        }

    def _model(self) -> Model:
        return self._source.inference_model if isinstance(self._source, Trainer) else self._source

    def _look_from(self, start: Cameras, model: Model) -> None:
        """The browser's coordinates are the model's, since it has only float32."""
        place = ((start.poses[0, :, 3] - model.centre) / model.radius).numpy()
        back, camera = start.poses[0, :, 2].numpy(), self._server.initial_camera
        self._server.scene.set_up_direction(model.up.numpy())
        camera.position, camera.up = place, model.up.numpy()
        camera.look_at = place - max(place @ back, 0.1) * back
        camera.fov = 2 * math.atan(start.sizes[0, 1] / 2 / start.focals[0, 1])

    def _update(self, client: Any, last: _Window) -> _Window:
        camera, now = client.camera, time.monotonic()
        lens = camera.fov, max(camera.image_width, 1), max(camera.image_height, 1)
        view = (tuple(camera.wxyz), tuple(camera.position), *lens, self._shown.value)
        n_steps = self._source.n_steps if isinstance(self._source, Trainer) else 0
        most = min(lens[1] * lens[2], MAX_PIXELS, self._pixels_a_second * STILL_SECONDS)
        moved_at = last.moved_at if view == last.view else now
        if view != last.view:
            wanted = self._pixels_a_second * MOVING_SECONDS
        elif not last.is_sharp and now > moved_at + SETTLE_SECONDS:
            wanted = 6 * last.n_pixels
        elif last.is_sharp and n_steps != last.n_steps and now > last.may_refresh_at:
            wanted = most
        else:
            return last
        picture = self._picture(*view, n_pixels=max(MIN_PIXELS, min(wanted, most)))
        (height, width, _), seconds = picture.shape, max(time.monotonic() - now, 1e-4)
        self._pixels_a_second = width * height / seconds
        client.scene.set_background_image(picture, "jpeg", jpeg_quality=90)
        self._status.value = f"{width} x {height}" + (f", step {n_steps}" if n_steps else "")
        pause = max(0.5, (time.monotonic() - now) / (1 - TRAINING_SHARE))
        return _Window(view, n_steps, width * height, wanted >= most, moved_at, now + pause)

    def _picture(
        self, wxyz: Any, place: Any, fov: float, w: int, h: int, shown: str, *, n_pixels: float
    ) -> np.ndarray:
        model, scale = self._model(), min(1, math.sqrt(n_pixels / (w * h)))
        axes = self._viser.transforms.SO3(np.array(wxyz)).as_matrix() * [1, -1, -1]
        pose = np.column_stack([axes, model.centre.numpy() + model.radius * np.array(place)])
        whole = torch.tensor([[w, h]])
        sizes = (whole * scale).round().long().clamp(min=1)
        focals = h / 2 / math.tan(fov / 2) * sizes / whole
        cameras = Cameras(torch.from_numpy(pose)[None], sizes, focals, sizes / 2)
        colours, _, distances = model.render(cameras, box=self._box, gains=model.gains.mean(0))
        if shown == "Depth":
            colours = nearness(distances)[..., None].repeat(1, 1, 3)
        return to_bytes(colours).cpu().numpy()


def _require_address(host: str, port: int) -> None:
    """viser waits for ever on an address that it cannot have."""
    try:
        family, *_, address = socket.getaddrinfo(host, 0)[0]
        socket.create_server(address[:2], family=family).close()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"the viewer cannot listen on {host!r}: {error}") from None
    if not (port == 0 or 1024 <= port <= 65_000):
        raise ValueError(f"the viewer's port must be 0, or from 1024 to 65000, but is {port}")
