"""Serving the name nerfacc."""

import importlib
import sys
import types

import pytest

import tiny_dpcpp_nn as tnn
from support import run_python
from tiny_dpcpp_nn import rays


@pytest.fixture(autouse=True)
def _forget_the_name(monkeypatch):
    if importlib.util.find_spec("nerfacc"):
        pytest.skip("a real nerfacc is installed")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield
    for name in [name for name in sys.modules if name.startswith("nerfacc")]:
        del sys.modules[name]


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
    assert __version__ == nerfacc.__version__ == "0.5.3"
    assert importlib.util.find_spec("nerfacc.pdf")


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("from nerfacc import ContractionType", ImportError, "ContractionType belongs .* 0.3"),
        ("from nerfacc.grid import OccupancyGrid", ImportError, "OccupancyGrid belongs .* 0.3"),
        ("import nerfacc.intersection", ImportError, "intersection belongs .* 0.3"),
        ("import nerfacc; nerfacc.ray_marching", AttributeError, "ray_marching belongs .* 0.3"),
        ("import nerfacc.cuda", ImportError, "nerfacc.cuda is not in the nerfacc that"),
    ],
)
def test_what_is_missing_is_named(statement, error, message):
    tnn.install_as_nerfacc()
    with pytest.raises(error, match=message):
        exec(statement)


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
def test_an_old_one_stays(tmp_path, monkeypatch, stated_in):
    monkeypatch.syspath_prepend(write_real(tmp_path, "0.3.5", stated_in))
    with pytest.warns(UserWarning, match=r"leaves nerfacc 0\.3\.5 at .* in place"):
        tnn.install_as_nerfacc()
    assert importlib.import_module("nerfacc").IS_REAL


def test_an_imported_one_is_left_alone():
    real = sys.modules["nerfacc"] = types.ModuleType("nerfacc")
    with pytest.raises(RuntimeError, match="already imported"):
        tnn.install_as_nerfacc()
    assert sys.modules["nerfacc"] is real


def test_run_leaves_an_old_one(tmp_path):
    program = (sys.executable, "-c", "import nerfacc; print(nerfacc.IS_REAL)")
    result = run_python(
        "-m", "tiny_dpcpp_nn", "run", *program, path=[write_real(tmp_path, "0.3.3")]
    )
    assert result.stdout == "True\n"
    assert "leaves nerfacc 0.3.3" in result.stderr
