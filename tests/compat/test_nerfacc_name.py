"""Serving the name nerfacc."""

import importlib
import importlib.metadata
import inspect
import pickle
import pydoc
import sys
import types

import pytest

import tiny_dpcpp_nn as tnn
from support import run_python
from tiny_dpcpp_nn import rays

RELEASES = {"0.3": "0.3.5", "0.5": "0.5.3"}


@pytest.fixture(autouse=True)
def _forget_the_name(monkeypatch):
    if importlib.util.find_spec("nerfacc"):
        pytest.skip("a real nerfacc is installed")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield
    for name in supplied():
        del sys.modules[name]


def supplied():
    return [name for name in sys.modules if name.partition(".")[0] == "nerfacc"]


def write_real(folder, version, stated_in="nerfacc/version.py"):
    (folder / "nerfacc").mkdir()
    (folder / "nerfacc/__init__.py").write_text("from .cameras import IS_REAL")
    (folder / "nerfacc/cameras.py").write_text("IS_REAL = True")
    (folder / "nerfacc/grid.py").write_text("_helper = traverse_grids = 7")
    (folder / stated_in).parent.mkdir(exist_ok=True)
    text = "Name: nerfacc\nVersion: {}" if "METADATA" in stated_in else '__version__ = "{}"'
    (folder / stated_in).write_text(text.format(version))
    return folder


@pytest.mark.filterwarnings("error")
def test_names_are_where_programs_look():
    tnn.install_as_nerfacc()
    tnn.install_as_nerfacc()
    import nerfacc
    from nerfacc.estimators.occ_grid import OccGridEstimator
    from nerfacc.estimators.prop_net import get_proposal_requires_grad_fn
    from nerfacc.version import __version__
    from nerfacc.volrend import accumulate_along_rays_

    assert OccGridEstimator is nerfacc.OccGridEstimator is rays.OccGridEstimator
    assert get_proposal_requires_grad_fn is rays.get_proposal_requires_grad_fn
    assert accumulate_along_rays_ is rays.accumulate_along_rays_
    assert nerfacc.losses.distortion is rays.distortion
    assert nerfacc.estimators.base.AbstractEstimator is rays.AbstractEstimator
    assert callable(nerfacc.cameras.opencv_lens_undistortion)
    assert __version__ == nerfacc.__version__ == "0.5.3"
    assert importlib.util.find_spec("nerfacc.pdf")


@pytest.mark.filterwarnings("error")
def test_the_names_of_0_3():
    tnn.install_as_nerfacc("0.3.3")
    tnn.install_as_nerfacc()
    import nerfacc.cuda
    from nerfacc.intersection import ray_aabb_intersect
    from nerfacc.ray_marching import ray_marching

    assert ray_marching is nerfacc.ray_marching is not nerfacc.cuda.ray_marching
    assert ray_aabb_intersect is nerfacc.ray_aabb_intersect is not rays.ray_aabb_intersect
    assert nerfacc.losses.distortion is nerfacc.loss_distortion
    with pytest.raises(RuntimeError, match=r"0\.3 is served already"):
        tnn.install_as_nerfacc("0.5")
    with pytest.raises(ValueError, match=r"must be '0\.3' or '0\.5', but is '0\.4'"):
        tnn.install_as_nerfacc("0.4")


@pytest.mark.parametrize("version", RELEASES)
def test_the_modules_behave_as_installed_ones(version):
    tnn.install_as_nerfacc(version)
    assert importlib.metadata.version("nerfacc") == RELEASES[version]
    for name in supplied():
        module = sys.modules[name]
        assert importlib.reload(module) is module
        assert importlib.util.find_spec(name).origin == inspect.getfile(module)
        assert inspect.getsource(module).startswith('"""')
        assert pickle.loads(pickle.dumps(module.rendering)) is module.rendering
    assert "accumulate_along_rays(weights" in pydoc.plain(pydoc.render_doc("nerfacc.grid"))
    assert inspect.stack()  # which looks at the file of every module
    assert importlib.util.find_spec("nerfacc.nothing") is None


@pytest.mark.parametrize(
    ("version", "statement", "error"),
    [
        ("0.5", "from nerfacc import ContractionType", ImportError),
        ("0.5", "from nerfacc.grid import OccupancyGrid", ImportError),
        ("0.5", "import nerfacc.intersection", ModuleNotFoundError),
        ("0.5", "import nerfacc; nerfacc.ray_marching", AttributeError),
        ("0.5", "from nerfacc import ray_marching", ImportError),
        ("0.5", "import nerfacc.cuda", ModuleNotFoundError),
        ("0.3", "from nerfacc import OccGridEstimator", ImportError),
        ("0.3", "from nerfacc.estimators.occ_grid import OccGridEstimator", ModuleNotFoundError),
        ("0.3", "import nerfacc; nerfacc.traverse_grids", AttributeError),
    ],
)
def test_a_name_of_the_other_version_names_the_flag(version, statement, error):
    tnn.install_as_nerfacc(version)
    (other,) = set(RELEASES) - {version}
    with pytest.raises(error, match=f"belongs to nerfacc {other}.* --nerfacc {other}"):
        exec(statement)


def test_a_program_can_ask_which_version_it_has():
    tnn.install_as_nerfacc("0.3")
    assert importlib.util.find_spec("nerfacc.estimators") is None
    assert not hasattr(sys.modules["nerfacc"], "OccGridEstimator")


@pytest.mark.parametrize("version", ["0.5", "0.5.2", "0.10.0"])
def test_a_real_one_is_hidden_but_lends_the_rest(tmp_path, monkeypatch, version):
    monkeypatch.syspath_prepend(write_real(tmp_path, version))
    with pytest.warns(UserWarning, match="hides the nerfacc at"):
        tnn.install_as_nerfacc()
    assert importlib.import_module("nerfacc").rendering is rays.rendering
    assert importlib.import_module("nerfacc.cameras").IS_REAL
    grid = importlib.import_module("nerfacc.grid")
    assert (grid._helper, grid.traverse_grids) == (7, rays.traverse_grids)
    assert not hasattr(grid, "_other")


@pytest.mark.parametrize("stated_in", ["nerfacc/version.py", "nerfacc-0.3.5.dist-info/METADATA"])
def test_the_installed_version_is_served(tmp_path, monkeypatch, stated_in):
    monkeypatch.syspath_prepend(write_real(tmp_path, "0.3.5", stated_in))
    with pytest.warns(UserWarning, match=r"hides the nerfacc at .*, and serves 0\.3"):
        tnn.install_as_nerfacc()
    assert importlib.import_module("nerfacc").OccupancyGrid([0, 0, 0, 1, 1, 1], 2).num_cells == 8


def test_one_with_a_third_interface_stays(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_real(tmp_path, "0.2.4"))
    with pytest.warns(UserWarning, match=r"leaves nerfacc 0\.2 at .* in place"):
        tnn.install_as_nerfacc()
    assert importlib.import_module("nerfacc").IS_REAL


def test_an_imported_one_is_left_alone():
    real = sys.modules["nerfacc"] = types.ModuleType("nerfacc")
    with pytest.raises(RuntimeError, match="already imported"):
        tnn.install_as_nerfacc()
    assert sys.modules["nerfacc"] is real


SORTED_IMPORTS = """
import importlib.metadata, inspect, pickle, pydoc
print(*map(importlib.metadata.version, ("nerfacc", "tinycudann")))
import nerfacc.grid, tinycudann.modules, torch
torch.optim.Adam([torch.zeros(1, requires_grad=True)])
grid = pickle.loads(pickle.dumps(nerfacc.OccupancyGrid([0, 0, 0, 1, 1, 1], 2).cuda()))
for module in (nerfacc, tinycudann, tinycudann.modules):
    assert inspect.getsource(module) and pydoc.render_doc(module.__name__)
print(nerfacc.__version__, grid.num_cells)
"""


def test_run_serves_a_program_that_imports_torch_last(tmp_path):
    command = ("-m", "tiny_dpcpp_nn", "run", "--device", "cpu", sys.executable, "-c")
    result = run_python(*command, SORTED_IMPORTS, path=[write_real(tmp_path, "0.3.3")])
    assert result.stdout == "0.3.5 2.0\n0.3.5 8\n"
    assert "tinycudann and nerfacc 0.3 are served" in result.stderr
