"""Wall time that includes the work still queued on a device."""

import time

import torch


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


class Stopwatch:
    """Starting it while it runs, or stopping it while it stands, does nothing."""

    def __init__(self, device: torch.device) -> None:
        self.seconds = 0.0
        self._device = device
        self._started_at: float | None = None

    def start(self) -> None:
        if self._started_at is None:
            self._started_at = self._now()

    def stop(self) -> None:
        if self._started_at is not None:
            self.seconds += self._now() - self._started_at
            self._started_at = None

    def _now(self) -> float:
        wait_for(self._device)
        return time.perf_counter()
