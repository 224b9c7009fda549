"""Serving the name tinycudann."""

import importlib
import importlib.metadata
import sys
import types

import pytest

import tiny_dpcpp_nn as tnn
from support import run_python

CLIENT = """
import tinycudann as tcnn
from tinycudann.modules import Network
assert Network is tcnn.Network
import tinycudann.nerf, tiny_dpcpp_nn.nerf
assert tcnn.nerf.Model.__module__.startswith("tiny_dpcpp_nn.") and tcnn.nerf is tiny_dpcpp_nn.nerf
print(tcnn.__name__)
"""


@pytest.fixture(autouse=True)
def _forget_the_name(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield
    for name in [name for name in sys.modules if name.startswith("tinycudann")]:
        del sys.modules[name]


@pytest.fixture
def real_package(tmp_path):
    (tmp_path / "tinycudann").mkdir()
    (tmp_path / "tinycudann" / "__init__.py").write_text("raise OSError('needs CUDA')")
    return tmp_path


@pytest.mark.filterwarnings("error")
def test_install_in_this_process():
    if importlib.util.find_spec("tinycudann"):
        pytest.skip("a real tinycudann is installed")
    tnn.install_as_tinycudann()
    tnn.install_as_tinycudann()
    assert importlib.import_module("tinycudann") is tnn
    assert importlib.import_module("tinycudann.modules").Network is tnn.Network
    assert importlib.import_module("tinycudann.rays") is tnn.rays
    assert importlib.metadata.version("tinycudann") == "2.0"


def test_hiding_a_real_package_warns(real_package, monkeypatch):
    monkeypatch.syspath_prepend(real_package)
    with pytest.warns(UserWarning, match="hides the tinycudann at"):
        tnn.install_as_tinycudann()


def test_an_imported_package_is_left_alone():
    real = sys.modules["tinycudann"] = types.ModuleType("tinycudann")
    with pytest.raises(RuntimeError, match="already imported"):
        tnn.install_as_tinycudann()
    assert sys.modules["tinycudann"] is real


def test_run_serves_an_unmodified_program(real_package):
    command = ("-m", "tiny_dpcpp_nn", "run", sys.executable, "-c", CLIENT)
    result = run_python(*command, path=[real_package])
    assert result.stdout == "tiny_dpcpp_nn\n"
    assert f"hides the tinycudann at {real_package}" in result.stderr
