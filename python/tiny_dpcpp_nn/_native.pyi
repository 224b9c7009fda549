from __future__ import annotations

import collections.abc
import typing

import typing_extensions

__all__: list[str] = [
    "Backend",
    "Choices",
    "CudaKernelReport",
    "Derivatives",
    "Launch",
    "Model",
    "SyclQueue",
    "Unavailable",
    "cache_folder",
    "cuda_backend",
    "cuda_dry_run",
    "is_gpu",
    "is_tuned_for",
    "listing",
    "make_cpu_backend",
    "misreporting",
    "operation_launches",
    "operation_names",
    "read_cache",
    "redirect_device_type",
    "run_operation",
    "settings",
    "sycl_dry_run",
    "with_choices",
    "write_cache",
]

class Unavailable(RuntimeError):
    pass

class Backend:
    def description(self) -> str: ...
    def has_networks(self, dtype: int) -> bool: ...
    def matrix_unit(self, dtype: int) -> str: ...

class Model:
    def __init__(
        self, backend: Backend, encoding: typing.Any, network: typing.Any, dtype: int
    ) -> None: ...
    def backward(
        self,
        params: tuple[int, int],
        x: tuple[int, int, int, int, int],
        features: tuple[int, int, int, int, int] | None,
        dy: tuple[int, int, int, int, int],
        v: tuple[int, int, int, int, int] | None,
        dy_first_order: tuple[int, int, int, int, int] | None,
        dx: tuple[int, int, int, int, int] | None,
        dparams: tuple[int, int] | None,
        ddy: tuple[int, int, int, int, int] | None,
        deterministic: bool,
        stream: int,
        n_threads: int,
        allocate: typing.Any,
    ) -> None: ...
    def feature_stride(self) -> int: ...
    def forward(
        self,
        params: tuple[int, int],
        x: tuple[int, int, int, int, int],
        y: tuple[int, int, int, int, int],
        features: tuple[int, int, int, int, int] | None,
        stream: int,
        n_threads: int,
        allocate: typing.Any,
    ) -> None: ...
    def keeps_features(self) -> bool: ...
    def n_kept(self) -> int: ...
    def n_slopes(self) -> int: ...

class Derivatives:
    def __init__(self, backend: Backend, network: typing.Any, dtype: int) -> None: ...
    def backward(
        self,
        params: tuple[int, int],
        x: tuple[
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
        ],
        dy: tuple[
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
        ],
        dx: tuple[
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
        ],
        dparams: tuple[int, int] | None,
        order: int,
        n_directions: int,
        stream: int,
        n_threads: int,
        allocate: typing.Any,
    ) -> None: ...
    def forward(
        self,
        params: tuple[int, int],
        x: tuple[
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
        ],
        y: tuple[
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
            tuple[int, int, int, int, int] | None,
        ],
        order: int,
        n_directions: int,
        stream: int,
        n_threads: int,
        allocate: typing.Any,
    ) -> None: ...

class SyclQueue:
    def __init__(
        self, launcher: str, queue: int = 0, cpu: bool = True, max_launch_work: float = 0
    ) -> None:
        """
        On the sycl::queue at this address, or else on a new one, as tdnn::SyclOptions says.
        """
    def allocate(self, arg0: int) -> tuple[int, typing_extensions.CapsuleType]:
        """
        The address of new device memory, and an object that keeps it.
        """
    def backend(self) -> Backend: ...
    def wait(self) -> None: ...
    @property
    def address(self) -> int: ...

class Choices:
    casts_table: bool
    columns: bool
    constant_sizes: bool
    fuses: bool
    local_backward: bool
    local_gather: bool
    local_scatter: bool
    wide_backward: bool
    def __init__(self, backend: Backend) -> None: ...
    @property
    def backward_percent(self) -> int: ...
    @backward_percent.setter
    def backward_percent(self, arg0: int) -> None: ...
    @property
    def gather_percent(self) -> int: ...
    @gather_percent.setter
    def gather_percent(self, arg0: int) -> None: ...
    @property
    def groups_percent(self) -> int: ...
    @groups_percent.setter
    def groups_percent(self, arg0: int) -> None: ...
    @property
    def scatter_percent(self) -> int: ...
    @scatter_percent.setter
    def scatter_percent(self, arg0: int) -> None: ...

class Launch:
    def compile(self) -> None: ...
    @property
    def args(self) -> bytes: ...
    @property
    def constants(self) -> list[int]: ...
    @property
    def large_registers(self) -> bool: ...
    @property
    def local_bytes(self) -> int: ...
    @property
    def n_groups(self) -> int: ...
    @property
    def n_threads(self) -> int: ...
    @property
    def type(self) -> str: ...

class CudaKernelReport:
    @property
    def cubin(self) -> bytes: ...
    @property
    def groups_per_core(self) -> int: ...
    @property
    def local_bytes(self) -> int: ...
    @property
    def n_registers(self) -> int: ...
    @property
    def spill_bytes(self) -> int: ...
    @property
    def stack_bytes(self) -> int: ...
    @property
    def type(self) -> str: ...

def cache_folder() -> bytes: ...
def cuda_backend(device: int, nvrtc: str) -> Backend: ...
def cuda_dry_run(
    nvrtc: str, architecture: int, report: collections.abc.Callable[[CudaKernelReport], None]
) -> Backend: ...
def is_gpu(backend: Backend) -> bool: ...
def is_tuned_for(backend: Backend) -> bool: ...
def listing(backend: Backend, observer: collections.abc.Callable[[Launch], None]) -> Backend:
    """
    A back end that gives each launch to `observer`, and runs nothing.
    """

def make_cpu_backend() -> Backend: ...
def misreporting(backend: Backend, n_cores: int, cache_bytes: int) -> Backend:
    """
    The same GPU, planned for with these figures.
    """

def operation_launches(backend: Backend) -> list[Launch]: ...
def operation_names() -> list[str]: ...
def read_cache(key: str) -> str | None: ...
def redirect_device_type(
    device: type, rename: collections.abc.Callable, numbers_are_cuda: bool
) -> None:
    """
    Devices are compared after `rename`, and `device(0)` may mean cuda:0.
    """

def run_operation(
    backend: Backend,
    name: str,
    arguments: tuple,
    device: typing.Any,
    view: typing.Any,
    allocate: typing.Any,
    stream: int,
    n_threads: int,
) -> tuple:
    """
    `view` and `allocate` are array_view and new_array of _backends.tensors.
    """

def settings() -> bytes:
    """
    The package's environment variables, in far less time than os.environ takes.
    """

def sycl_dry_run(variant: str) -> Backend: ...
def with_choices(backend: Backend, choices: Choices) -> Backend: ...
def write_cache(key: str, value: str) -> None: ...
