"""The way in which every operation is called. Each is compared with its reference here."""

import pytest
import torch
from dry_run import open_dry_run

from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends.operation import OPERATIONS, backend_for
from tiny_dpcpp_nn.optim._step import adam_step


def test_every_kernel_is_declared():
    assert sorted(OPERATIONS) == sorted(_native.operation_names())


@pytest.mark.parametrize("name", OPERATIONS)
def test_kernel_matches_its_reference(backend, name):
    opened = backend_for(backend.device)
    assert opened.name == backend.name
    for seed in range(2):
        assert OPERATIONS[name].find_fault(opened, seed) is None


@pytest.mark.parametrize("name", OPERATIONS)
def test_kernel_compiles_for_cuda_with_no_spill(name):
    reports = []
    dry_run = open_dry_run(90, reports.append)
    backend = _backends.Backend("dry run", torch.device("cpu"), None, dry_run, lambda: 0)
    OPERATIONS[name].launch(backend, OPERATIONS[name].example())
    assert [(report.type, report.spill_bytes) for report in reports] == [(name, 0)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_the_check_ignores_the_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        backend = _backends.select("cpu", torch.device("cpu"))
        assert [name for name, each in OPERATIONS.items() if each.find_fault(backend)] == []
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_wrong_kernel_is_found(monkeypatch):
    monkeypatch.setattr(adam_step, "reference", lambda params, *_: params.add_(1))
    fault = adam_step.find_fault(_backends.select("cpu", torch.device("cpu")))
    assert "it gives" in fault
    monkeypatch.setattr(adam_step, "reference", lambda *_: None)
    fault = adam_step.find_fault(_backends.select("cpu", torch.device("cpu")))
    assert "argument 0 has relative error" in fault


@pytest.mark.parametrize(
    ("position", "change", "error", "message"),
    [
        (1, lambda t: t[1:], ValueError, r"gradients must have shape \[3373\], but has \[3372\]"),
        (0, lambda t: t[None], ValueError, r"params must have shape \[n\], but has \[1, 3373\]"),
        (1, lambda t: t.int(), TypeError, "gradients must hold torch.float32, but holds torch.int"),
        (1, lambda t: None, TypeError, "gradients must be a tensor, but is a NoneType"),
        (1, lambda t: t.to("meta"), RuntimeError, "gradients must be on .*, but is on meta"),
        (2, lambda t: t[:1].expand(3373), ValueError, "first_moments is changed in place"),
        (4, lambda t: t.long(), ValueError, "steps is changed in place"),
        (6, lambda n: 0.5, TypeError, "n_dense must be an integer, but is 0.5"),
        (6, lambda n: 4000, ValueError, "n_dense must be from 0"),
    ],
)
def test_bad_arguments_are_named(backend, position, change, error, message):
    arguments = list(adam_step.example(backend.device))
    before = arguments[0].clone()
    arguments[position] = change(arguments[position])
    with pytest.raises(error, match=message):
        adam_step(*arguments)
    assert torch.equal(arguments[0].flatten(), before)


def test_the_number_of_arguments_is_checked(backend):
    arguments = adam_step.example(backend.device)
    with pytest.raises(ValueError, match="found_inf is missing"):
        adam_step(*arguments[:-1])
    with pytest.raises(ValueError, match="too many"):
        adam_step(*arguments, 1)


@pytest.mark.parametrize(
    "form",
    [torch.Tensor.to_sparse, lambda t: t.repeat_interleave(2)[::2], lambda t: (-t)._neg_view()],
)
def test_inputs_may_have_any_form(backend, form):
    plain, other = adam_step.example(backend.device), adam_step.example(backend.device)
    version = other[0]._version
    adam_step(*plain)
    adam_step(other[0], form(other[1]), *other[2:])
    assert torch.equal(other[0], plain[0]) and other[0]._version > version
