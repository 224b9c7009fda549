"""Asks the real planner how it would launch the SYCL kernels on an Intel GPU."""

import array
import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from dry_run import derivative_passes, open_arc, passes

from tiny_dpcpp_nn import Encoding, Network, NetworkWithInputEncoding, _native
from tiny_dpcpp_nn._model.spec import ModelSpec

N_ROWS = 1 << 20
MAX_GROUP_ROWS = 1 << 13


@dataclass(frozen=True)
class Launch:
    kernel: str
    constants: tuple[int, ...] = ()
    large_registers: bool = False
    local_bytes: int = 0
    n_groups: int = 0
    args: bytes = b""


@dataclass(frozen=True)
class Model:
    """A network, an encoding, or both."""

    n_inputs: int
    width: int = 0
    depth: int = 0
    n_outputs: int = 0
    dtype: torch.dtype = torch.float16
    encoding: dict | None = None
    keys: dict | None = None  # of the network's config, which otherwise has ReLUs
    has_derivatives: bool = False  # whether it calls `Module.derivatives`, and not forward
    is_local: bool = False  # whether it chooses backward in local memory
    label: str = ""  # what sets it apart, if not its activation

    def __str__(self) -> str:
        source = self.encoding["otype"] if self.encoding else self.n_inputs
        name = f"{source}-{self.width}x{self.depth}-{self.n_outputs}" if self.width else f"{source}"
        label = self.label or (self.keys or {}).get("activation")
        return f"{name}-{label}" if label else name

    def spec(self) -> ModelSpec:
        network = {"otype": "FullyFusedMLP", "n_neurons": self.width, "n_hidden_layers": self.depth}
        network |= self.keys or {}
        sizes = (self.n_inputs, self.n_outputs)
        if not self.encoding:
            return Network(*sizes, network, device="meta")._spec
        if not self.width:
            return Encoding(self.n_inputs, self.encoding, device="meta")._spec
        return NetworkWithInputEncoding(*sizes, self.encoding, network, device="meta")._spec

    def deeper(self) -> "Model":
        return replace(self, depth=self.depth + 1)


# Each of these has its own rows in the report, with counts. The last two are NeRF's.
FEATURED = [Model(64, 64, 4, 64), Model(32, 64, 1, 16), Model(32, 64, 2, 3)]

PLANE = {"otype": "DenseGrid", "n_levels": 2, "bounds": [-1, 1], "initial_range": [0.1, 0.5]}
TRIPLANE = {
    "otype": "Composite",
    "nested": [{**PLANE, "dims_to_encode": axes} for axes in ([0, 1], [0, 2], [1, 2])],
}

# These have rows too, since their keys choose other kernels, or other constants of a kernel.
VARIANTS = [
    *(
        Model(32, width, 2, 3, keys={"output_activation": "Sigmoid"}, label="colour")
        for width in (64, 128)
    ),
    Model(32, 64, 2, 3, keys={"bias": True}, label="bias"),
    Model(63, 64, 2, 3),
    Model(159, 128, 4, 17),
    # Their loops over the input's tiles or the hidden layers have one round.
    Model(16, 64, 2, 16),
    Model(12, 128, 3, 4),
    Model(32, 128, 2, 16),
    *(
        Model(32, width, 2, 3, dtype, is_local=True, label="local")
        for width in (16, 32, 64)
        for dtype in (torch.float16, torch.bfloat16)
    ),
    Model(32, 64, 3, 3, keys={"activation": "GELU", "output_activation": "ELU"}),
    Model(2, 128, 3, 3, keys={"activation": "Sine", "sine_omega": 30, "bias": True}),
    Model(39, 64, 3, 1, keys={"activation": "Softplus", "softplus_beta": 100}),
    Model(32, 64, 4, 3, keys={"skip_layers": [2]}, label="skip"),
    Model(63, 256, 8, 4, keys={"skip_layers": [5], "bias": True}, label="skip"),
    Model(3, 64, 2, 16, encoding={"otype": "HashGrid", "bounds": [-1, 1]}, label="bounds"),
    *(Model(n, encoding={"otype": "HashGrid", "bounds": [-1, 1]}, label="bounds") for n in (2, 4)),
    Model(3, 64, 2, 4, encoding=TRIPLANE, label="planes"),
    *(
        Model(2, 64, 4, 1, dtype, keys={"activation": "Tanh", "bias": True}, has_derivatives=True)
        for dtype in (torch.float16, torch.bfloat16)
    ),
]


def sweep() -> Iterator[Model]:
    """Between them, these use nearly every kernel. The commonest come first."""
    for dtype, width in itertools.product((torch.float16, torch.bfloat16), (64, 16, 32, 128, 256)):
        for depth, sizes in itertools.product((4, 0, 1, 2, 15, 200), (width, 3, 159)):
            yield Model(sizes, width, depth, min(sizes, 128), dtype)
    for n_inputs, n_features in itertools.product((3, 1, 2, 4), (2, 1, 4, 8)):
        grid = {"otype": "HashGrid", "n_features_per_level": n_features, "log2_hashmap_size": 15}
        yield Model(n_inputs, encoding=grid)
    for name in ("HashGrid", "Frequency", "TriangleWave", "OneBlob", "SphericalHarmonics"):
        yield Model(3, encoding={"otype": name})
        yield Model(3, 64, 2, 16, encoding={"otype": name})


def launches(variant: str, model: Model, n_rows: int = N_ROWS) -> dict[str, Launch]:
    """The first launch of each kernel in the model's passes.

    The planner raises if it asks for more local memory than the device has.
    """
    found: dict[str, Launch] = {}

    def observe(x: "_native.Launch") -> None:
        shape = (x.large_registers, x.local_bytes, x.n_groups)
        found.setdefault(x.type, Launch(x.type, tuple(x.constants), *shape, x.args))

    backend, spec = open_arc(variant, observe), model.spec()
    choices = _native.Choices(backend)
    choices.local_backward = model.is_local
    backend = _native.with_choices(backend, choices)
    if model.has_derivatives and spec.network:
        derivative_passes(backend, spec.network, model.dtype, n_rows)
    else:
        list(passes(backend, spec, model.dtype, n_rows))
    return found


def rows_of_a_group(variant: str, model: Model, kernel: str) -> int:
    """The most rows that the planner gives to a single work-group."""
    counts = range(1, MAX_GROUP_ROWS)
    return bisect.bisect(counts, 1, key=lambda n: launches(variant, model, n)[kernel].n_groups)


def with_more_rows(args: bytes, n_rows: int, n_wanted: int) -> bytes:
    """Changes only the range of rows. The planner would also change how it finds dy's scale."""
    words = array.array("q", args)
    words[words.index(n_rows)] = n_wanted
    return words.tobytes()
