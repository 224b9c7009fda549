"""Kernels compile in the background, side by side. CUDA's compile with no GPU."""

import sys
from pathlib import Path

import pytest
from processes import run_python

SETUP = f"""
import os, threading, time
from types import SimpleNamespace
sys.path.append({str(Path(__file__).parents[2] / "tools")!r})
from dry_run import open_dry_run
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends import ahead, first_use

def entries():
    return set(first_use.cache_folder().iterdir())

native = open_dry_run(90, lambda report: None)
backend = _backends.Backend("cuda", torch.device("cpu"), None, native, lambda: 0)
_backends.select = lambda *_: backend
operations = [launch.type for launch in _native.operation_launches(native)]
"""


def test_a_model_starts_its_kernels_and_its_calls_then_compile_none(tmp_path):
    code = """
ahead._operations(backend).__setstate__(len(operations) - 1)  # one is enough here
module = tdnn.Encoding(3, {"otype": "SphericalHarmonics"}, device="cpu")
for thread in list(ahead._threads):
    thread.join()
before = entries()
assert any(operations[-1].encode() in path.read_bytes() for path in before)
x = torch.rand(9, 3, requires_grad=True)
y = module(x)
y.backward(torch.ones_like(y))
assert entries() == before and not ahead._threads
"""
    run_python(SETUP + code, CACHE_DIR=tmp_path, AHEAD=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_and_an_exit_wait_for_what_has_begun_and_drop_the_rest(tmp_path):
    code = """
os.cpu_count = lambda: 2  # One thread compiles, so only stop() can empty the queue meanwhile.

def begin(first, *rest):
    begun = threading.Event()

    def compile_once_stopped():
        begun.set()
        while ahead._waiting:
            time.sleep(0.01)
        first.compile()

    held = SimpleNamespace(type=first.type, constants=first.constants, compile=compile_once_stopped)
    ahead.start(backend, [held, *rest])
    begun.wait()
    assert ahead._threads and ahead._waiting

launches = _native.operation_launches(native)
begin(*launches)
if not (child := os.fork()):
    assert threading.active_count() == 1 and not ahead._waiting
    assert not ahead._threads and len(entries()) == 1
    sys.exit(7)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
begin(*launches[1:])
"""
    run_python(SETUP + code, CACHE_DIR=tmp_path, AHEAD=1)
    assert len(list((tmp_path / "kernels").iterdir())) == 2
