"""Plans that measure themselves. Times are made up here, so that no test depends on speed."""

import json

import pytest
import torch
from dry_run import determinism, open_arc

import tiny_dpcpp_nn as tnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize
from tiny_dpcpp_nn import _backends, _native
from tiny_dpcpp_nn._backends import ahead, tuning

NGP = grid(n_levels=16, log2_hashmap_size=19, base_resolution=16, per_level_scale=1.4472692)
on_gpu_code = pytest.mark.parametrize("backend", ["cuda", "sycl"], indirect=True)


@pytest.fixture
def timed(backend, monkeypatch, tmp_path):
    """The plans that have been timed. Each takes a second, unless it has a key of `.faster`."""

    class Timed(list):
        faster = None

    def named(name):
        return lambda _, choices=None: choices if name is None else name

    def time(self, plan, *_):
        seen.append(plan)
        return 0.5 if seen.faster and seen.faster in plan else 1.0

    seen, verdicts = Timed(), {}
    monkeypatch.setenv("TINY_DPCPP_NN_TUNE", "1")
    monkeypatch.setattr(tuning, "_known", {})
    monkeypatch.setattr(tuning, "native", Disk(verdicts))
    monkeypatch.setattr(tuning.Tuner, "fused", named(None))
    monkeypatch.setattr(tuning.Tuner, "_on_matmul", named(tuning.MATMUL))
    monkeypatch.setattr(tuning.Tuner, "time", time)
    return seen


class Disk:
    """The extension, with a cache of its own for the timings."""

    def __init__(self, entries):
        self.read_cache, self.write_cache = entries.get, entries.__setitem__

    def __getattr__(self, name):
        return getattr(_native, name)


def model(n_outputs):
    """Equal models share an executor, so each test has outputs of its own."""
    return randomize(tnn.NetworkWithInputEncoding(3, n_outputs, grid(), mlp(16, 1)))


@on_gpu_code
def test_the_fastest_plan_is_found_once_and_then_runs(backend, timed, monkeypatch):
    timed.faster = "groups_percent"
    module = model(5)
    state = torch.get_rng_state()
    module(torch.zeros(2, 3, device=module.device))
    assert torch.equal(state, torch.get_rng_state())
    (executor,) = module._plan.executors
    assert list(executor.timings["choices"]) == ["groups_percent"]
    assert dict(executor._chosen().backend.choices) == executor.timings["choices"]
    assert {tuning.RULES, tuning.MATMUL} < set(json.loads(json.dumps(executor.timings))["ms"])
    assert module.backend == backend.name
    assert_matches_reference(module, draw_inputs(module, 99))

    timed.clear()
    monkeypatch.setattr(tuning, "_known", {})  # as in the next process
    module.n_active_levels = 1
    assert module._plan.executors[0].timings == executor.timings
    module(draw_inputs(module, 99))
    assert timed == []


@on_gpu_code
def test_matrix_products_take_over_where_they_are_faster(backend, timed):
    timed.faster = tuning.MATMUL
    module = model(6)
    x = draw_inputs(module, 99)
    module(x)
    assert module.backend == f"{backend.name}+matmul"
    assert_matches_reference(module, x)
    with determinism(True):
        assert module.backend == backend.name


@on_gpu_code
def test_neither_a_capture_nor_deterministic_mode_times_anything(backend, timed, monkeypatch):
    module = model(7)
    x = draw_inputs(module, 99)
    with determinism(True):
        module(x)
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "is_capturing", lambda _: True)
        module(x)
    assert timed == []
    module(x)
    assert timed


@on_gpu_code
def test_real_steps_are_timed(backend, monkeypatch):
    monkeypatch.setattr(tuning, "ALTERNATIVES", {"groups_percent": [50]})
    monkeypatch.setattr(tuning, "native", Disk({}))
    monkeypatch.setattr(tuning, "_known", {})
    opened = _backends.select(backend.name, backend.device)
    timings = tuning.Tuner(model(5)._spec, torch.float16, torch.float32, opened).run()
    assert timings["ms"][tuning.RULES] > 0 and timings["ms"][tuning.MATMUL] > 0


@on_gpu_code
@pytest.mark.parametrize("n_sound", [0, 1])
def test_a_plan_that_the_driver_refuses_is_left_out(backend, timed, monkeypatch, recwarn, n_sound):
    def time(self, plan, _):
        if plan or not n_sound:
            raise RuntimeError("the driver refuses")
        return 1.0

    monkeypatch.setattr(tuning.Tuner, "time", time)
    module = model(11 + n_sound)
    assert_matches_reference(module, draw_inputs(module, 99))
    assert module.backend == backend.name
    assert any("is not chosen: the driver refuses" in str(x.message) for x in recwarn) == n_sound


def arc_launches(spec, variant="xmx8", **choices):
    native = open_arc(variant, print)
    backend = _backends.Backend("sycl", torch.device("cpu"), None, native, lambda: 0)
    step = (torch.float16, torch.float16, ahead.Step())
    found = ahead.launches(tuning.with_choices(backend, choices), spec, *step)
    return [(x.type, x.constants, x.n_groups) for x in found]


@pytest.mark.parametrize("name", tuning.ALTERNATIVES)
def test_every_choice_changes_what_an_arc_launches(name):
    small = grid(n_levels=16, log2_hashmap_size=13, base_resolution=16)
    middle = NGP | {"log2_hashmap_size": 17}
    specs = [
        tnn.NetworkWithInputEncoding(3, 16, config, mlp(64, 2), device="meta")._spec
        for config in (NGP, middle, small)
    ]
    assert any(
        arc_launches(spec, variant, **{name: value}) != arc_launches(spec, variant)
        for variant in ("xmx8", "xmx16")
        for spec in specs
        for value in tuning.ALTERNATIVES[name]
    )


def test_on_an_arc_no_pass_writes_part_of_a_row():
    spec = tnn.NetworkWithInputEncoding(3, 16, NGP, mlp(64, 1), device="meta")._spec
    gathers = [constants for name, constants, _ in arc_launches(spec) if "GridForward" in name]
    assert [constants[8] for constants in gathers] == [True, True]  # GridShape::writes_words
    assert not any("WordsToRows" in name for name, _, _ in arc_launches(spec))
