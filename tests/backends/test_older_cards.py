"""NVIDIA cards before Ampere: compiled for with no GPU, and played by a newer card."""

import itertools
import json

import pytest
import torch
from dry_run import open_dry_run, passes

import tiny_dpcpp_nn as tnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends.tensors import DTYPE_CODES
from tiny_dpcpp_nn._cli import main

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
LOCAL_BYTES = {60: 48 << 10, 70: 96 << 10, 75: 64 << 10}


def open_or_skip(architecture, report=print):
    try:
        return open_dry_run(architecture, report)
    except _native.Unavailable as error:
        assert "torch for CUDA 12.6" in str(error)
        pytest.skip(f"this NVRTC does not know sm_{architecture}")


def assert_kernels_fit(architecture, module, dtype):
    reports = []
    list(passes(open_or_skip(architecture, reports.append), module._spec, dtype, 1 << 18))
    assert reports
    for report in reports:
        assert report.local_bytes <= LOCAL_BYTES[architecture], report.type
        assert report.groups_per_core >= 1, report.type


def test_networks_fit_turing(full):
    for width, depth in itertools.product((16, 32, 64, 128), (1, 4, 9)) if full else [(128, 2)]:
        module = tnn.Network(35, 3, mlp(width, depth), device="meta")
        assert_kernels_fit(75, module, torch.float16)


@pytest.mark.parametrize("architecture", LOCAL_BYTES)
def test_grids_fit(architecture):
    module = tnn.Encoding(3, grid(log2_hashmap_size=13), device="meta")
    assert_kernels_fit(architecture, module, torch.bfloat16)


@pytest.mark.parametrize(("architecture", "n_formats"), [(70, 0), (75, 1), (80, 2)])
def test_a_card_says_which_networks_it_has(architecture, n_formats):
    native = open_or_skip(architecture)
    spec = tnn.Network(3, 3, mlp(), device="meta")._spec
    for i, dtype in enumerate((torch.float16, torch.bfloat16)):
        assert native.has_networks(DTYPE_CODES[dtype]) == (i < n_formats)
        if i >= n_formats:
            with pytest.raises(ValueError, match="needs sm_75 in float16 and sm_80 in bfloat16"):
                next(passes(native, spec, dtype, 16))


def test_an_unknown_architecture_is_refused(monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_ARCH", "sm75")
    with pytest.raises(_native.Unavailable, match=r"ARCH must be one of 60, .* but is sm75"):
        open_dry_run(90, print)


def play(architecture, backend, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_ARCH", str(architecture))
    try:
        opened = _backends.select("cuda", backend.device)
    except RuntimeError as error:
        pytest.skip(str(error))
    assert f"compute_{architecture}" in opened.native.description()


@on_cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("architecture", LOCAL_BYTES)
def test_a_model_matches_the_reference(backend, monkeypatch, architecture, dtype):
    play(architecture, backend, monkeypatch)
    module = tnn.NetworkWithInputEncoding(3, 4, grid(), mlp(64, 2, "Softplus"), dtype=dtype)
    is_fused = (architecture, dtype) == (75, torch.float16)
    assert module.backend == ("cuda" if is_fused else "cuda+matmul")
    assert_matches_reference(randomize(module), draw_inputs(module, 1000), order=2)


@on_cuda
def test_the_doctor_skips_what_a_card_lacks(backend, monkeypatch, capsys):
    play(75, backend, monkeypatch)
    checks = ["--check", "mlp-16x1", "--check", "mlp-32x2-bfloat16"]
    assert main(["doctor", "--json", "--backend", "cuda", *checks]) == 0
    device = json.loads(capsys.readouterr().out)["devices"][0]
    assert [check["status"] for check in device["checks"]] == ["ok", "skip"]


@on_cuda
@pytest.mark.parametrize("config", [mlp(256, 2, "Tanh"), mlp(128, 3, "Tanh", skip_layers=[2])])
def test_turing_runs_wide_networks_and_skips(backend, monkeypatch, config):
    play(75, backend, monkeypatch)
    module = randomize(tnn.Network(35, 4, config))
    assert module.backend == "cuda"
    assert_matches_reference(module, draw_inputs(module, 1000), order=2)
