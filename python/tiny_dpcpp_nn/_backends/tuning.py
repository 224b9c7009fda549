"""Times a model's plans on its first use, on a GPU that the planners' rules were not made on.

Each choice in turn takes the value that is fastest with the others as they stand. The result is
kept beside the first-use verdicts, for that device, driver and build.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._model.spec import ModelSpec
from .._torch_internals import is_capturing
from . import ahead
from .checked import CheckedExecutor
from .choice import Backend
from .executor import Gradients, NativeExecutor, Saved
from .extension import native
from .first_use import cache_key
from .matmul import MatmulExecutor

# To the defaults of gpu::Choices in source/gpu/device.h. What may gain most comes first.
ALTERNATIVES: dict[str, Sequence[int]] = {
    "groups_percent": [25, 50, 150, 200, 300, 400, 600, 800],
    "local_backward": [True],
    "wide_backward": [True],
    "gather_percent": [10, 20, 80, 160, 320, 1280],
    "scatter_percent": [12, 25, 100, 200, 400, 1600],
    "local_gather": [False],
    "local_scatter": [False],
    "casts_table": [True],
    "columns": [False, True],
    "fuses": [False],
    "backward_percent": [50, 200],
}
# Work-groups run in waves, so their best number is a sharp optimum. It is sought last, in these
# steps round the best so far.
_FINE_STEPS = [1.09**k for k in (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)]
RULES, MATMUL = "rules", "+matmul"  # the names of two plans
BUDGET_SECONDS = 0.7  # after which no further plan is timed
_STEP_SECONDS = 0.002  # the batch grows until a step takes this long
_ROWS = (2**16, 2**18, 2**20)
_MEMORY_SHARE = 1 / 16
_LEAST_GAIN = 0.98  # anything closer is noise

Choices = dict[str, int]
Timings = dict[str, Any]  # "rows", "ms" for each plan by name, "choices", and "fastest", a name
_known: dict[str, Timings] = {}


def is_wanted(backend: Backend) -> bool:
    """The variable turns it off, or on for an H100 or the SYCL CPU device."""
    if backend.name == "cpu" or (setting := os.environ.get("TINY_DPCPP_NN_TUNE")) == "0":
        return False
    return bool(setting) or (
        native.is_gpu(backend.native) and not native.is_tuned_for(backend.native)
    )


def with_choices(backend: Backend, choices: Choices) -> Backend:
    given = native.Choices(backend.native)
    for name, value in choices.items():
        setattr(given, name, value)
    chosen = native.with_choices(backend.native, given)
    return replace(backend, native=chosen, choices=tuple(choices.items()))


@contextlib.contextmanager
def _left_out_if_it_fails(plan: str) -> Iterator[None]:
    """A driver may refuse a kernel. A lack of memory ends the timing, since it need not last."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        message = f"the plan {plan!r} cannot be timed on this device, and is not chosen: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


class Tuner:
    """A step is inference, and then forward and backward, on rows of its own."""

    def __init__(
        self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype, backend: Backend
    ) -> None:
        self.backend, self.spec = backend, spec.with_all_levels()
        self.dtype, self.output_dtype = dtype, output_dtype
        subject = ("plans", str(torch.__version__), self.spec, dtype, output_dtype)
        self.key = cache_key(backend, subject)
        self._spent = 0.0  # seconds

    def known(self) -> Timings | None:
        if self.key not in _known and (text := native.read_cache(self.key)):
            _known[self.key] = json.loads(text)
        return _known.get(self.key)

    def likely_launches(self) -> Iterator[Any]:
        for n_rows in self._sizes():
            yield from self._launches({}, n_rows)
        for name, values in ALTERNATIVES.items():
            for value in {values[0], values[-1]}:
                yield from self._launches({name: value}, n_rows)

    def run(self) -> Timings:
        """This waits for the device."""
        for n_rows in self._sizes():
            batch = self.batch(n_rows)
            seconds = {RULES: self.time(self.fused({}), batch)}
            if seconds[RULES] > _STEP_SECONDS:
                break
        if self.spec.network:
            with _left_out_if_it_fails(MATMUL):
                seconds[MATMUL] = self.time(self._on_matmul(), batch)

        best: Choices = {}
        fastest, seen = RULES, [self._outline({}, n_rows)]
        for name, values in [*ALTERNATIVES.items(), ("groups_percent", ())]:
            values = values or [round(best.get(name, 100) * step) for step in _FINE_STEPS]
            for choices in [{**best, name: value} for value in values]:
                outline = self._outline(choices, n_rows)
                if outline in seen or self._spent > BUDGET_SECONDS:
                    continue
                seen.append(outline)
                label = " ".join(f"{key}={value}" for key, value in choices.items())
                with _left_out_if_it_fails(label):
                    seconds[label] = self.time(self.fused(choices), batch)
                if seconds.get(label, math.inf) < _LEAST_GAIN * seconds[fastest]:
                    best, fastest = choices, label
        if seconds.get(MATMUL, seconds[fastest]) < _LEAST_GAIN * seconds[fastest]:
            fastest = MATMUL
        ms = {label: round(1e3 * value, 4) for label, value in seconds.items()}
        timings = _known[self.key] = {"rows": n_rows, "ms": ms, "choices": best, "fastest": fastest}
        native.write_cache(self.key, json.dumps(timings))
        return timings

    def _launches(self, choices: Choices, n_rows: int) -> list[Any]:
        backend = with_choices(self.backend, choices)
        return ahead.launches(backend, self.spec, self.dtype, self.output_dtype, ahead.Step(n_rows))

    def _outline(self, choices: Choices, n_rows: int) -> list[tuple]:
        """Plans that launch the same are timed once."""
        return [(x.type, x.constants, x.n_groups) for x in self._launches(choices, n_rows)]

    def _sizes(self) -> list[int]:
        network, device = self.spec.network, self.backend.device
        if not native.is_gpu(self.backend.native):
            return [2**9]
        row_bytes = 16 * (self.spec.n_inputs + self.spec.n_outputs)
        if network:  # as +matmul keeps them
            row_bytes += 12 * network.n_inputs + 4 * network.width * (network.n_hidden_layers + 2)
        memory = getattr(torch, device.type).get_device_properties(device).total_memory
        most = max(1, int(memory * _MEMORY_SHARE / row_bytes) // 256) * 256
        return sorted({min(n_rows, most) for n_rows in _ROWS})

    def _uniform(self, *shape: int) -> Tensor:
        """It leaves the program's random numbers alone."""
        device = self.backend.device
        generator = torch.Generator(device).manual_seed(len(shape))
        return torch.rand(shape, generator=generator, dtype=torch.float32, device=device)

    def batch(self, n_rows: int) -> Sequence[Tensor]:
        """x, the parameters and dy. Half of the rows lie along rays, and half are scattered."""
        x = self._uniform(n_rows // 64, 64, self.spec.n_inputs)
        rays = x[: len(x) // 2]
        steps = torch.arange(64, dtype=x.dtype, device=x.device)[:, None] / 64
        rays.copy_(torch.lerp(rays[:, :1], rays[:, -1:], steps))
        dy = self._uniform(n_rows, self.spec.n_outputs).to(self.output_dtype)
        return x.flatten(0, 1), self._uniform(self.spec.n_params).sub_(0.5).mul_(0.25), dy

    def fused(self, choices: Choices) -> Callable[..., object]:
        backend = with_choices(self.backend, choices)
        executor = NativeExecutor(self.spec, self.dtype, self.output_dtype, backend)

        def step(x: Tensor, params: Tensor, dy: Tensor) -> None:
            executor.forward(x, params, False)
            _, saved = executor.forward(x, params, True)
            executor.backward(x, params, dy, None, saved, (False, True, False))

        return step

    def _on_matmul(self) -> Callable[..., object]:
        encoding, network = ModelSpec(self.spec.encoding, None), ModelSpec(None, self.spec.network)
        second, n = MatmulExecutor(network, self.dtype, self.output_dtype), network.n_params
        wanted, first = (self.spec.n_params > n, True, False), None
        if self.spec.encoding:
            first = NativeExecutor(encoding, self.dtype, torch.float32, self.backend)

        def step(x: Tensor, params: Tensor, dy: Tensor) -> None:
            for saves in (False, True):
                features = first.forward(x, params[n:], False)[0] if first else x
                _, saved = second.forward(features, params[:n], saves)
            dx, _, _ = second.backward(features, params[:n], dy, None, saved, wanted)
            if first and dx is not None:
                first.backward(x, params[n:], dx, None, Saved(), (False, True, False))

        return step

    def time(self, step: Callable[..., object], batch: Sequence[Tensor]) -> float:
        """The shortest of a few steps. One before them loads the kernels."""
        device, found = self.backend.device, list[float]()
        while len(found) < 2 or (len(found) < 5 and sum(found[1:]) < 4 * _STEP_SECONDS):
            start = time.perf_counter()
            step(*batch)
            getattr(torch, device.type).synchronize(device)
            found.append(time.perf_counter() - start)
        self._spent += sum(found[1:]) + min(found)
        return min(found[1:])


class TunedExecutor(NativeExecutor):
    """Hands each call to an executor with the fastest choices. Deterministic ones get the rules."""

    def __init__(
        self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype, backend: Backend
    ) -> None:
        super().__init__(spec, dtype, output_dtype, backend)
        self._tuner = Tuner(spec, dtype, output_dtype, backend)
        self._ruled = self._fastest = self._on(backend)
        self._is_due = True
        if timings := self._tuner.known():
            self._follow(timings)

    def _on(self, backend: Backend) -> NativeExecutor:
        kind = CheckedExecutor if backend.is_checked else NativeExecutor
        return kind(self.spec, self.dtype, self.output_dtype, backend)

    def _follow(self, timings: Timings) -> None:
        self.timings, self._is_due = timings, False
        self.is_slower_than_matmul = timings["fastest"] == MATMUL
        if timings["choices"]:
            self._fastest = self._on(with_choices(self.backend, timings["choices"]))

    def likely_launches(self, step: ahead.Step | None = None) -> Iterator[Any]:
        yield from self._fastest.likely_launches(step)
        if self._is_due and not step:
            yield from self._tuner.likely_launches()

    def _chosen(self) -> NativeExecutor:
        if self.is_rejected:  # What it has saved is of no use to the other.
            return self._ruled if self._ruled.is_rejected else self._fastest
        if torch.are_deterministic_algorithms_enabled():
            return self._ruled
        if self._is_due and not is_capturing(self.device):
            self._is_due = False
            # With no memory to spare, the rules serve until the next run. If it is their kernels
            # that fail, the call itself meets that, and its check names it.
            with contextlib.suppress(RuntimeError), torch.no_grad():
                self._follow(self._tuner.known() or self._tuner.run())
        return self._fastest

    def forward(self, x: Tensor, params: Tensor, saves: bool) -> tuple[Tensor, Saved]:
        self._look_ahead(x, saves)
        executor = self._chosen()
        results = executor.forward(x, params, saves)
        self.is_rejected |= executor.is_rejected
        return results

    def backward(self, *arguments: Any, **options: Any) -> Gradients:
        executor = self._chosen()
        gradients = executor.backward(*arguments, **options)
        self.is_rejected |= executor.is_rejected
        return gradients
