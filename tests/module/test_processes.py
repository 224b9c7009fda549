"""Threads, forks, several processes and long runs."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import TOLERANCE, assert_close, derivatives, draw_inputs, make, mlp, run_python

PROGRAMS = Path(__file__).with_name("programs")


def test_threads_share_a_module(backend):
    module = make("both", backend)
    cases = [(draw_inputs(module, n), torch.randn(n, 2) / 16) for n in (1, 67, 257, 1031)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: derivatives(module, *case), cases * 8))
    for case, got in zip(cases * 8, results, strict=True):
        for name, expected in derivatives(module, *case).items():
            assert_close(got[name], expected, TOLERANCE[torch.float32], name)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_kernels_release_the_gil(backend):
    module, x = tnn.Network(64, 64, mlp(128, 8)), torch.rand(2**14, 64)
    kernel, waiting, ran = module._plan.stage.executor, threading.Event(), []
    y = torch.empty_like(x)
    views = [(tensor.data_ptr(), *tensor.shape, 64, 0) for tensor in (x, y)]
    params = (module.params.data_ptr(), module.params.numel())
    workspace = torch.empty(2**24, dtype=torch.uint8)
    address = type("Workspace", (), {"data_ptr": workspace.data_ptr().__int__})

    other = threading.Thread(target=lambda: waiting.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only the native call can let the other thread run
    try:
        other.start()
        waiting.set()
        for _ in range(100):
            if not ran:
                kernel._model.forward(params, *views, None, 0, 1, lambda _: address)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize("program", ["forked_workers.py", "data_parallel.py"])
def test_programs_of_several_processes(backend, program, tmp_path):
    result = run_python(PROGRAMS / program, tmp_path, OMP_NUM_THREADS="2")
    assert result.stdout.endswith("done\n")


def memory_in_use(device):
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    return resident, 0 if device.type == "cpu" else torch.get_device_module(
        device
    ).memory_allocated()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat(backend, full):
    module = make("both", backend)
    x = draw_inputs(module, 32)

    def train(n_steps):
        for step in range(n_steps):
            module.zero_grad()
            rows = x[: 1 + step % 32].requires_grad_()
            total = module(rows).sum()
            if step % 8 == 0:
                total = torch.autograd.grad(total, rows, create_graph=True)[0].square().sum()
            total.backward()
        return memory_in_use(backend.device)

    host, device = train(320)
    host_after, device_after = train(640 if backend.is_emulated and not full else 10_240)
    assert host_after - host < 2**20
    assert device_after == device


def test_drawn_operations_before_and_after_a_module(backend, full):
    """In a child process, so that a crash is a failure."""
    n_cases = (3000 if full else 300) // (25 if backend.is_emulated else 1)
    result = run_python(PROGRAMS / "compositions.py", 0, n_cases)
    assert result.stdout.split() == [backend.name]
