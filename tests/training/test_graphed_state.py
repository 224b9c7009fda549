"""A graphed step follows state in every place where programs keep it."""

import contextvars
import dataclasses
import functools
import multiprocessing
import sys
import threading
import types

import pytest
import torch
from test_graphed import assert_same_loops

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn import rays

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly")


class Settings:
    weight = 1.0


def held(reading):
    """`reading(settings)` gives a function that finds their weight."""
    settings = Settings()
    return reading(settings), functools.partial(setattr, settings, "weight")


def cached(settings):
    stock = [settings]
    find = functools.lru_cache(maxsize=2)(stock.pop)
    find.__module__ = __name__
    find()
    return lambda: find().weight


def in_view():
    values = {"weight": 1.0}
    view = types.MappingProxyType(values)
    return lambda: view["weight"], functools.partial(values.__setitem__, "weight")


def in_attribute(holder, name):
    setattr(holder, name, 1.0)
    return lambda: getattr(holder, name), functools.partial(setattr, holder, name)


def in_context():
    variable = contextvars.ContextVar("weight", default=1.0)
    return lambda: variable.get(), variable.set


def as_key():
    weights = {1.0: None}
    return lambda: max(weights), lambda value: (weights.clear(), weights.setdefault(value))


def in_module_of_pythons_name():
    module = sys.modules["wave"] = types.ModuleType("wave")
    module.__file__ = "wave.py"
    exec("weight = 1.0\ndef read(): return weight", vars(module))
    return module.read, functools.partial(setattr, module, "weight")


PLACES = {
    "a cached result": lambda: held(cached),
    "a set": lambda: held(lambda x: functools.partial(lambda y: sum(z.weight for z in y), {x})),
    "a key": lambda: held(lambda x: functools.partial(lambda y: sum(z.weight for z in y), {x: 0})),
    "a key with no value": as_key,
    "a view of a dict": in_view,
    "a thread's own": lambda: in_attribute(threading.local(), "weight"),
    "a private name": lambda: in_attribute(Settings(), "__weight"),
    "shared memory": lambda: in_attribute(multiprocessing.RawValue("d"), "value"),
    "a context": in_context,
    "wave.py": in_module_of_pythons_name,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_change_takes_effect(graphs, place, monkeypatch):
    monkeypatch.setitem(sys.modules, "wave", None)

    def loop(wrap):
        read, write = PLACES[place]()
        step, results = wrap(lambda x: x * read()), []
        for weight in (2.0, 3.0):
            write(weight)
            results += [step(torch.ones(1, device=graphs)) for _ in range(6)]
        return step, results

    assert assert_same_loops(loop, graphs) >= 6


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class TaggedDict(dict):
    def __init__(self, x):
        super().__init__(y=x + 1)
        self.x = x


@pytest.mark.parametrize("kind", [AttributeDict, TaggedDict])
def test_a_dicts_attributes_are_copied_in_and_out(graphs, kind):
    def loop(wrap):
        step = wrap(lambda batch: kind(x=2 * batch.x))
        results = [step(kind(x=torch.full((2,), i + 0.5, device=graphs))) for i in range(8)]
        return step, [each.x for each in results]

    assert assert_same_loops(loop, graphs) >= 3


def test_the_class_of_an_argument_is_watched(graphs):
    def loop(wrap):
        @dataclasses.dataclass
        class Batch:
            x: torch.Tensor

        step, results = wrap(lambda batch: batch.x * batch.weight), []
        for weight in (2.0, 3.0):
            Batch.weight = weight
            results += [step(Batch(torch.ones(1, device=graphs))) for _ in range(6)]
        return step, results

    assert assert_same_loops(loop, graphs) >= 6


def test_an_argument_that_is_written_through_data_is_copied_back(graphs):
    def loop(wrap):
        step = wrap(lambda mean, x: mean.data.mul_(0.5).add_(x).sum())
        mean = torch.zeros(2, device=graphs)
        return step, [*[step(mean, torch.ones_like(mean)) for _ in range(8)], mean]

    assert assert_same_loops(loop, graphs) == 5


def test_an_argument_that_is_a_view_of_changing_state_makes_the_step_eager(graphs):
    def loop(wrap):
        state = torch.zeros(4, device=graphs)
        step = wrap(lambda part: state.add_(1).sum() + part.sum())
        return step, [step(state[:2]) for _ in range(12)]

    with pytest.warns(RuntimeWarning, match="knows by another name"):
        assert assert_same_loops(loop, graphs) == 0


@pytest.mark.parametrize("is_inside", [False, True])
def test_spare_samples_stay_empty_on_their_way_in_and_out(graphs, is_inside):
    grid = rays.OccGridEstimator([-1, -1, -1, 1, 1, 1], 4).to(graphs)
    grid.binaries[:] = True
    directions = torch.eye(3, device=graphs)

    def sample(origins):
        return grid.sampling(origins, directions, render_step_size=0.2, capacity=40)

    def weigh(ray, starts, ends):
        return rays.render_weight_from_alpha(starts * 0 + 0.1, ray_indices=ray, n_rays=3)[0]

    def loop(wrap):
        step = wrap(sample if is_inside else weigh)
        first, second = (step, weigh) if is_inside else (sample, step)
        return step, [second(*first(directions * 0.05 * i)) for i in range(8)]

    assert assert_same_loops(loop, graphs) >= 3


def test_a_rate_in_the_programs_own_group_needs_no_new_graph(graphs):
    def loop(wrap):
        params = torch.ones(2, device=graphs, requires_grad=True)
        adam = tnn.Adam([group := {"params": [params]}])
        step = wrap(lambda: (adam.zero_grad(), params.sum().backward(), adam.step())[0])
        for i in range(12):
            group["lr"] = 0.01 * i
            step()
        return step, [params]

    assert assert_same_loops(loop, graphs) >= 7


def test_a_rate_that_the_step_sets_makes_it_eager(graphs):
    params = torch.ones(2, device=graphs, requires_grad=True)
    adam = tnn.Adam([params])

    @tnn.graphed
    def step():
        adam.param_groups[0]["lr"] = 0.01
        adam.zero_grad()
        params.sum().backward()
        adam.step()

    with pytest.warns(RuntimeWarning, match="sets a learning rate"):
        for _ in range(12):
            step()
    assert params[0].item() == pytest.approx(0.88, 1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_runs_eagerly(graphs):
    module = torch.jit.script(torch.nn.Dropout(1.0))
    step, x = tnn.graphed(lambda x: module(x)), torch.ones((), device=graphs)
    with pytest.warns(RuntimeWarning, match="TorchScript module"):
        assert [step(x).item() for _ in range(6)] == [0] * 6
    module.eval()
    assert step(x) == 1
