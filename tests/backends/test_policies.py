"""What each planning policy chooses, on devices that launch nothing."""

import pytest
import torch
from dry_run import open_arc, open_dry_run, passes

import tiny_dpcpp_nn as tnn
from support import mlp
from tiny_dpcpp_nn import _native
from tiny_dpcpp_nn._backends.launchers import FOLDER

needs_sycl = pytest.mark.skipif(not (FOLDER / "kernels.txt").exists(), reason="no SYCL kernels")


def spec_of(width, depth=2, **keys):
    return tnn.Network(32, 3, mlp(width, depth, **keys), device="meta")._spec


def intel_launches(variant, spec):
    launches = []
    list(passes(open_arc(variant, launches.append), spec, torch.float16, 1 << 20))
    return launches


@needs_sycl
@pytest.mark.parametrize("variant", ["xmx8", "xmx16", "plain"])
def test_intels_policy_asks_only_for_kernels_that_ship(variant):
    shipped = {line.split()[2] for line in (FOLDER / "kernels.txt").read_text().splitlines()}
    specs = [spec_of(width, depth) for width in (16, 32, 64, 128, 256) for depth in (2, 300)]
    for spec in (*specs, spec_of(16, skip_layers=[1])):
        assert {launch.type for launch in intel_launches(variant, spec)} <= shipped


# An A770 has 32 cores and a B580 has 20, each with 128 KiB and 64 or 32 threads of large registers.
@pytest.mark.parametrize(
    ("variant", "width", "n_groups"),
    [
        ("xmx8", 16, 128),
        ("xmx8", 32, 128),
        ("xmx8", 64, 64),
        ("xmx8", 256, 64),
        ("xmx16", 16, 40),
        ("xmx16", 64, 40),
        ("xmx16", 128, 20),
        ("xmx16", 256, 40),
    ],
)
def test_backward_plans_the_work_groups_that_fit(variant, width, n_groups):
    launches = intel_launches(variant, spec_of(width))
    assert (
        next(x.n_groups for x in launches if x.type.split("<")[0].endswith("Backward")) == n_groups
    )


def test_cuda_can_run_intels_policy_and_print_its_plan(monkeypatch, capfd):
    monkeypatch.setenv("TINY_DPCPP_NN_POLICY", "intel")
    monkeypatch.setenv("TINY_DPCPP_NN_TRACE", "2")
    reports = []
    steps = passes(open_dry_run(90, reports.append), spec_of(16), torch.float16, 1 << 18)
    next(steps), next(steps)
    assert [report.type for report in reports if "Intel" in report.type] == [
        "mlp::IntelForward<TensorCores<Half>,16,1>",
        "mlp::IntelBackward<TensorCores<Half>,16,1>",
    ]
    printed = capfd.readouterr().err
    assert "weights streamed" in printed
    assert "activations stashed" in printed
    assert "4 of 4 panels held" in printed


def test_an_unknown_policy_is_refused(monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_POLICY", "arc")
    with pytest.raises(_native.Unavailable, match="POLICY must be nvidia or intel, got 'arc'"):
        open_dry_run(90, print)
