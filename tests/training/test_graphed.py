"""A graphed loop gives what the eager loop does."""

import contextlib
import copy
import dataclasses
import gc
import io
import logging
import pickle
import random
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, assert_close, randomize
from tiny_dpcpp_nn._graphs import devices
from tiny_dpcpp_nn._graphs.cache import MAX_GRAPHS

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly")

# A large epsilon, since a GPU adds gradients up in any order.
OPTIMIZERS = {
    "ours": lambda params: tnn.Adam(params, 1e-2, eps=1e-3),
    "adabound": lambda params: tnn.Adam(params, 1e-2, eps=1e-3, adabound=True),
    "Adam": lambda params: torch.optim.Adam(params, 1e-2, eps=1e-3, capturable=True),
    "fused": lambda params: torch.optim.AdamW(params, 1e-2, eps=1e-3, capturable=True, fused=True),
    "RMSprop": lambda params: torch.optim.RMSprop(params, 1e-3, eps=1e-2, capturable=True),
    "SGD": lambda params: torch.optim.SGD(params, 1e-2, momentum=0.5),
}


def tolerance(device):
    return 1e-5 if device.type == "cpu" else 5e-3


def new_model(device):
    torch.manual_seed(0)
    ours = randomize(MODULES["both"](device=device, output_dtype=torch.float32))
    layers = [ours, torch.nn.BatchNorm1d(2), torch.nn.Dropout(0.2), torch.nn.Linear(2, 2)]
    return torch.nn.Sequential(*layers).to(device)


def assert_same_loops(loop, device):
    """`loop(wrap)` gives its step and its tensors. Returns how many calls were replays."""
    _, expected = loop(lambda step: step)
    step, got = loop(tnn.graphed)
    assert len(got) == len(expected)
    for i, pair in enumerate(zip(got, expected, strict=True)):
        assert_close(*pair, tolerance(device), f"value {i}")
    return step.n_replays


class Program:
    """A training loop, and all that may happen to it between two steps."""

    def __init__(self, device, optimizer, wrap):
        self.device, self.model, self.make = device, new_model(device), OPTIMIZERS[optimizer]
        self.optimizer, self.step = self.make(self.model.parameters()), wrap(self.descend)
        self.settings = types.SimpleNamespace(power=2, offset=torch.zeros(2, device=device))
        self.n_rows, self.weight, self.saved, self.n_done = 32, 1.0, self.state(), 0

    def descend(self, batch, weight):
        y = self.model(batch["x"]) + self.settings.offset + 0.1 * torch.rand_like(batch["y"])
        loss = weight * (y - batch["y"]).abs().pow(self.settings.power).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach(), y.detach()

    def state(self):
        return copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()))

    def run(self, n_steps):
        results = []
        for _ in range(n_steps):
            x, y = torch.rand(self.n_rows, 5, device=self.device).split([3, 2], 1)
            results += self.step({"x": x, "y": y}, weight=self.weight)
            self.optimizer.param_groups[0]["lr"] *= 0.99
            self.n_done += 1
        return [*results, *[x.grad.clone() for x in self.model[0].parameters()]]

    def change_shape(self, draw):
        self.n_rows = draw.choice([8, 32, 33, 130])

    def change_argument(self, draw):
        self.weight = draw.choice([0.5, 1.0, 2])

    def change_attribute(self, draw):
        self.settings.power = 5 - self.settings.power

    def change_tensor(self, draw):
        self.settings.offset.add_(0.25)

    def change_binding(self, draw):
        self.settings.offset = self.settings.offset - 0.5

    def change_rate(self, draw):
        self.optimizer.param_groups[0]["lr"] = draw.choice([0, 1e-3, 5e-3])

    def change_levels(self, draw):
        self.model[0].n_active_levels = draw.choice([1, 2, 3, None])

    def change_mode(self, draw):
        self.model.train(not self.model.training)

    def change_data(self, draw):
        self.model[0].params.data = 0.9 * self.model[0].params.data

    def change_parameter(self, draw):
        self.model[0].params = torch.nn.Parameter(0.9 * self.model[0].params.detach())
        self.optimizer = self.make(self.model.parameters())

    def change_frozen(self, draw):
        self.model[3].requires_grad_(not self.model[3].weight.requires_grad)

    def change_saved(self, draw):
        self.saved = self.state()

    def change_loaded(self, draw):
        self.model.load_state_dict(self.saved[0])
        self.optimizer.load_state_dict(copy.deepcopy(self.saved[1]))


CHANGES = [name for name in vars(Program) if name.startswith("change_")]


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_takes_effect(graphs, change):
    def loop(wrap):
        program = Program(graphs, "ours", wrap)
        results = program.run(6)
        getattr(program, change)(random.Random(1))
        return program.step, results + program.run(6) + list(program.model.parameters())

    assert assert_same_loops(loop, graphs) >= 4


@pytest.mark.parametrize("seed", range(len(OPTIMIZERS)))
def test_drawn_schedules(graphs, seed):
    def loop(wrap):
        draw, program = random.Random(seed), Program(graphs, list(OPTIMIZERS)[seed], wrap)
        results = program.run(8)
        for change in draw.choices(CHANGES, k=8):
            getattr(program, change)(draw)
            results += program.run(draw.choice([1, 2, 6]))
        return program.step, results + list(program.model.parameters())

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*changes too often")
        assert assert_same_loops(loop, graphs) >= 5


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_new_rate_needs_no_new_graph(graphs, optimizer):
    def loop(wrap):
        program, results = Program(graphs, optimizer, wrap), []
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(program.optimizer, 12)
        for _ in range(12):
            results += program.run(1)
            schedule.step()
            assert isinstance(program.optimizer.param_groups[0]["lr"], float)
        return program.step, results + list(program.model.parameters())

    assert assert_same_loops(loop, graphs) >= 7


GLOBAL = {"factor": 1.0}


class Settings:
    __slots__ = ("own",)
    shared = 1.0


def test_closures_globals_and_classes_are_watched(graphs, monkeypatch):
    factor, settings, table, host = 1.0, Settings(), np.ones(2), torch.tensor(1.0)
    settings.own, long = 1.0, torch.ones(5000)

    @tnn.graphed
    def step(x):
        x = x * long[-1]
        return x * factor * GLOBAL["factor"] * settings.own * settings.shared * table[1] * host

    def results():
        before = step.n_replays
        values = {step(torch.ones((), device=graphs)).item() for _ in range(50)}
        assert step.n_replays > before + 40
        return values

    assert results() == {1}
    factor = 2.0
    assert results() == {2}
    monkeypatch.setitem(GLOBAL, "factor", 2.0)
    assert results() == {4}
    settings.own = 2.0
    assert results() == {8}
    monkeypatch.setattr(Settings, "shared", 2.0)
    assert results() == {16}
    table[1] = 2
    assert results() == {32}
    host.fill_(2)
    assert results() == {64}
    long[-1] = 2
    assert results() == {128}


@pytest.mark.skipif(torch.__version__ < "2.9", reason="torch cannot be asked")
def test_another_precision_gets_another_graph(graphs, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    step = tnn.graphed(lambda x: x * torch.backends.cuda.matmul.allow_tf32)
    for is_allowed in (True, False):
        torch.set_float32_matmul_precision("high" if is_allowed else "highest")
        assert [step(torch.ones((), device=graphs)) for _ in range(6)] == [is_allowed] * 6
    assert step.n_replays == 6


@dataclasses.dataclass
class Options:
    factor: float = 1.0


def imported_factor(_):
    from drawn_settings import factor

    return factor


def with_factor(owner):
    owner.factor = 1.0
    return owner


# What holds a factor, and how a step reads it.
HOLDERS = {
    "class default": (type("Defaults", (), {"factor": 1.0}), lambda owner: owner.factor),
    "function": (lambda: with_factor(lambda: None), lambda owner: owner.factor),
    "tensor": (lambda: with_factor(torch.zeros(1)), lambda owner: owner.factor),
    "dataclass": (Options, lambda owner: dataclasses.asdict(owner)["factor"]),
    "import": (lambda: with_factor(types.ModuleType("drawn_settings")), imported_factor),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_value_is_watched_wherever_it_is_kept(graphs, name, monkeypatch):
    owner, read = HOLDERS[name][0](), HOLDERS[name][1]
    monkeypatch.setitem(sys.modules, "drawn_settings", owner)
    given = None if name == "import" else owner
    step, x = tnn.graphed(lambda x: x * read(given)), torch.ones((), device=graphs)
    assert [step(x).item() for _ in range(6)] == [1] * 6
    owner.factor = 2.0
    assert [step(x).item() for _ in range(6)] == [2] * 6 and step.n_replays >= 6


@dataclasses.dataclass(frozen=True)
class Pair:
    first: torch.Tensor
    second: object


def test_arguments_are_copied_in_and_results_out(graphs):
    @tnn.graphed
    def step(pair, total):
        total += pair.first
        return {"pair": Pair(pair.first * pair.second, "text"), "same": [total]}

    total = torch.zeros(2, device=graphs)
    results = [step(Pair(torch.full_like(total, i), 3), total) for i in range(8)]
    assert step.n_replays == 5 and total.tolist() == [28, 28]
    assert [each["pair"].first[0].item() for each in results] == [3 * i for i in range(8)]
    assert [each["same"][0][0].item() for each in results[3:]] == [6, 10, 15, 21, 28]


@pytest.mark.parametrize("period", [1, 3])
def test_gradients_may_accumulate_for_an_optimizer_outside(graphs, period):
    def loop(wrap):
        model = new_model(graphs)
        optimizer = torch.optim.SGD(model.parameters(), 1e-2)
        step = wrap(lambda x: model(x).square().mean().backward())
        for i in range(1, 31):
            step(torch.rand(16, 3, device=graphs))
            if i % period == 0:
                optimizer.step()
                optimizer.zero_grad()
        return step, list(model[0].parameters())

    assert assert_same_loops(loop, graphs) >= 15


def test_a_step_on_the_last_calls_gradient_is_never_stale(graphs):
    def loop(wrap):
        model = new_model(graphs)
        optimizer = torch.optim.SGD(model.parameters(), 1e-1)

        def step(x):
            optimizer.step()
            optimizer.zero_grad()
            model(x).square().mean().backward()

        step = wrap(step)
        for _ in range(12):
            step(torch.rand(16, 3, device=graphs))
        return step, list(model[0].parameters())

    assert assert_same_loops(loop, graphs) >= 6


def test_a_step_may_read_the_last_calls_gradient(graphs):
    def loop(wrap):
        model = new_model(graphs)[0]
        model.params.grad = torch.zeros_like(model.params)

        def step(x):
            size = model.params.grad.norm()
            model.zero_grad()
            model(x).square().mean().backward()
            return size

        step = wrap(step)
        return step, [step(torch.rand(16, 3, device=graphs)) for _ in range(9)]

    assert assert_same_loops(loop, graphs) >= 4


def test_second_derivatives_and_a_result_that_the_program_still_holds(graphs):
    def loop(wrap):
        model = new_model(graphs)[0]
        adam, held = OPTIMIZERS["ours"](model.parameters()), model(torch.rand(4, 3, device=graphs))

        def step(x):
            y = model(x.requires_grad_())
            (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            (loss := y.square().mean() + 1e-2 * slope.square().mean()).backward()
            adam.step()
            adam.zero_grad()
            return loss

        step = wrap(step)
        return step, [*[step(torch.rand(64, 3, device=graphs)) for _ in range(9)], held]

    assert assert_same_loops(loop, graphs) >= 4


@pytest.mark.parametrize("optimizer", ["ours", "adabound", "Adam", "fused", "SGD"])
def test_a_gradient_scaler_works_inside(graphs, optimizer):
    def loop(wrap):
        model, scaler = new_model(graphs), tnn.GradScaler(init_scale=64.0, growth_interval=3)
        own = OPTIMIZERS[optimizer](model.parameters())

        def step(x, size):
            own.zero_grad()
            scaler.scale(size * model(x).square().mean()).backward()
            scaler.step(own)
            scaler.update()

        step, scales = wrap(step), []
        for size in torch.tensor([torch.inf] * 3 + [1] * 7 + [torch.inf, 1, 1], device=graphs):
            step(torch.rand(16, 3, device=graphs), size)
            scales.append(scaler.get_scale())
        return step, [torch.tensor(scales), *model[0].parameters()]

    with np.errstate(all="ignore"):
        assert assert_same_loops(loop, graphs) >= 5


def test_graphs_are_limited_and_idle_ones_make_room(graphs):
    step = tnn.graphed(lambda x: x.sum())

    def run(sizes, n_rounds):
        before = step.n_replays
        for size in [*sizes] * n_rounds:
            assert step(torch.ones(size, device=graphs)) == size
        return step.n_replays - before

    with pytest.warns(RuntimeWarning, match=f"has {MAX_GRAPHS} graphs in use"):
        assert run(range(1, MAX_GRAPHS + 3), 5) in (2 * MAX_GRAPHS, 2 * MAX_GRAPHS + 1)
    assert run([50], 60) > 30


def test_an_argument_is_written_back_in_inference_mode(graphs):
    step = tnn.graphed(lambda total: total.add_(1))
    with torch.inference_mode():
        total = torch.zeros((), device=graphs)
        for _ in range(8):
            step(total)
    assert total == 8 and step.n_replays == 5


def test_a_step_that_fills_its_argument_runs_eagerly(graphs):
    step, state = tnn.graphed(lambda s: s.update(x=s["x"] + 1)), {"x": torch.zeros(1).to(graphs)}
    with pytest.warns(RuntimeWarning, match="changes a container"):
        for _ in range(12):
            step(state)
    assert state["x"] == 12


def test_a_method_may_be_graphed_and_its_object_may_count(graphs):
    class Counting:
        def __init__(self, factor):
            self.factor, self.step, self.optimizer = factor, 0, torch.optim.SGD([torch.ones(1)])

        @tnn.graphed
        def run(self, x):
            self.optimizer.step()
            return self.factor * x

    first, second, x = Counting(2), Counting(3), torch.ones((), device=graphs)
    for first.step in range(8):
        assert (first.run(x), second.run(x)) == (2, 3)
    assert first.run.n_replays >= 10


def changing_steps(device):
    model, counter, log = torch.nn.Linear(1, 1).to(device), types.SimpleNamespace(n=0), []
    optimizer, numbers = torch.optim.SGD(model.parameters(), 1.0), iter(range(99))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def count(x):
        counter.n += 1
        return x * counter.n

    def scheduled(x):
        optimizer.step()
        schedule.step()
        return x * optimizer.param_groups[0]["lr"]

    def decayed(x):
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.5
        return x * optimizer.param_groups[0]["lr"]

    file, logger = io.StringIO(), logging.Logger("step")
    logger.addHandler(logging.NullHandler())
    return {
        "sets a learning rate": decayed,
        "calls manual_seed": lambda x: (torch.manual_seed(1), torch.rand_like(x))[1],
        "calls write": lambda x: x * file.write("a"),
        "logs a message": lambda x: logger.info("a") or x,
        "changes counter.n": count,
        "changes log": lambda x: log.append(x) or x * len(log),
        "changes .*schedule": scheduled,
        "draws random numbers": lambda x: x * random.random(),
        "draws random numbers on": lambda x: x + 0 * np.random.default_rng().normal(),
        "draws random numbers on the": lambda x: x + 0 * random.Random().random(),
        "draws from numbers": lambda x: x * next(numbers),
        "calls print": lambda x: print(end="") or x,
        "requires a gradient": lambda x: 0 * model(x) + x,
    }


@pytest.mark.parametrize("reason", changing_steps("cpu"))
def test_a_step_that_a_replay_would_not_repeat_runs_eagerly(graphs, reason):
    def loop(wrap):
        random.seed(0)
        step = wrap(changing_steps(graphs)[reason])
        return step, [step(torch.ones(1, device=graphs)) for _ in range(12)]

    with pytest.warns(RuntimeWarning, match=f"runs eagerly, since .*{reason}"):
        assert assert_same_loops(loop, graphs) == 0


def test_values_that_change_at_every_call_are_named(graphs):
    x, step = torch.ones((), device=graphs), tnn.graphed(lambda x, i: x * i)
    with pytest.warns(RuntimeWarning, match="Pass a number that changes often as a tensor"):
        assert [step(x, i).item() for i in range(70)] == list(range(70))
    step = tnn.graphed(lambda: x * weight)
    with pytest.warns(RuntimeWarning, match="weight changes too often"):
        for weight in range(12):
            assert step() == weight


WAITS = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x if x.sum() > 0 else -x,
    "nonzero": lambda x: x.nonzero(),
    "tensor": lambda x: x + torch.tensor([1.0], device=x.device),
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.mark.parametrize("is_only_thread", [True, False])
@pytest.mark.parametrize("name", WAITS)
def test_a_call_that_waits_is_named(graphs, name, is_only_thread, monkeypatch):
    monkeypatch.setattr(devices, "_is_only_thread", lambda: is_only_thread)
    if graphs.type == "xpu" or (name == "synchronize" and graphs.type != "cuda"):
        pytest.skip("is for CUDA")
    step, x = tnn.graphed(WAITS[name]), torch.ones(3, device=graphs)
    with pytest.raises(RuntimeError, match=rf"failed at `.*{name}.*test_graphed.py.*torch.where"):
        for _ in range(4):
            step(x)
    # The device and its generator still work, in a graph too.
    step = tnn.graphed(lambda x: torch.rand_like(x))
    assert len({step(x)[0].item() for _ in range(6)}) == 6 and step.n_replays == 3


def test_another_thread_may_wait_during_a_capture(graphs):
    x, sums = torch.ones(3, device=graphs), []
    asked, answered = threading.Semaphore(0), threading.Semaphore(0)

    def read():
        asked.acquire()
        try:
            sums.append(x.sum().item())
        finally:
            answered.release()

    threading.Thread(target=read, daemon=True).start()
    memory = devices.new_memory(graphs)
    devices.capture(graphs, memory, lambda: (asked.release(), answered.acquire(), x + 1), [])
    assert sums == [3]


def test_an_optimizer_that_is_not_capturable_is_named(graphs):
    model = torch.nn.Linear(1, 1).to(graphs)
    adam = torch.optim.Adam(model.parameters())
    step = tnn.graphed(lambda x: (model(x).sum().backward(), adam.step()))
    with pytest.raises(RuntimeError, match=r"Adam optimizer is not capturable.*capturable=True"):
        for _ in range(4):
            step(torch.ones(1, device=graphs))


@pytest.mark.parametrize("fault", [None, "empty", "partial", "raises", "absent"])
def test_an_untrusted_device_is_checked_once(graphs, fault, monkeypatch):
    capture = devices.capture

    def faulty(*arguments):
        if fault == "raises":
            raise RuntimeError("unsupported")
        graph = capture(*arguments)
        if fault == "partial" and graphs.type == "cpu":
            del graph.launches[-3:]
            return graph
        return types.SimpleNamespace(replay=lambda: None) if fault else graph

    def loop(wrap):
        program = Program(graphs, "ours", wrap)
        return program.step, program.run(9) + list(program.model.parameters())

    monkeypatch.setattr(devices, "capture", faulty)
    monkeypatch.setattr(devices, "is_trusted", lambda device: False)
    monkeypatch.setattr(devices, "has_graphs", lambda device: fault != "absent")
    notice = (
        pytest.warns(RuntimeWarning, match="runs eagerly") if fault else contextlib.nullcontext()
    )
    with notice:
        assert (assert_same_loops(loop, graphs) > 0) == (fault is None)


def test_cuda_has_no_graphs_without_its_caching_allocator(monkeypatch):
    assert devices.has_graphs(torch.device("cuda"))
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    assert not devices.has_graphs(torch.device("cuda"))


def test_on_the_cpu_it_just_calls():
    calls = []
    step = tnn.graphed(lambda x: calls.append(x.item()))
    for i in range(20):
        step(torch.tensor(i))
    assert calls == list(range(20)) and step.n_replays == 0


ADAM = {"learning_rate": 1e-2, "epsilon": 1e-3}
DECAY = {"otype": "ExponentialDecay", "decay_start": 2, "decay_interval": 2, "decay_base": 0.7}
CONFIGS = {
    "Adam": ADAM,
    "SGD": {**DECAY, "nested": {"otype": "SGD", "learning_rate": 0.1}},
    "EMA": {"otype": "EMA", "decay": 0.8, "nested": {**DECAY, "nested": ADAM}},
    "Composite": {
        "otype": "Composite",
        "nested": [{**ADAM, "n_params_to_optimize": 700}, {**DECAY, "nested": ADAM}],
    },
    "Batched": {"otype": "Batched", "batch_size_multiplier": 3, "nested": ADAM},
}


def new_trainer(device, name, is_plain=True):
    model = new_model(device)
    config = {"loss": {"otype": "L2"}, "optimizer": CONFIGS[name]}
    return tnn.Trainer(model[0] if is_plain else model, config)


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_trainer_replays_by_default(graphs, name, is_plain):
    def loop(wrap):
        trainer, results = new_trainer(graphs, name, is_plain), []
        if wrap is not tnn.graphed:
            trainer.replay = False
        for i in range(16):
            x = torch.rand(32, 3, device=graphs)
            results += [trainer.training_step(x, x[:, :2]), trainer.inference(x)]
            if i == 6:
                saved = copy.deepcopy(trainer.state_dict())
            if i == 8:
                trainer.load_state_dict(saved)
        assert trainer.n_steps == 14 and (trainer.n_replays > 0) == trainer.replay
        return trainer, [*results, pickle.loads(pickle.dumps(trainer)).inference(x)]

    assert assert_same_loops(loop, graphs) >= 6


@pytest.mark.parametrize(
    ("name", "n_inside"), [("Adam", 2), ("EMA", 1), ("EMA", 2), ("Batched", 1)]
)
def test_a_trainer_works_inside(graphs, name, n_inside):
    def loop(wrap):
        trainer = new_trainer(graphs, name)
        trainer.replay = False

        def step():
            for _ in range(n_inside):
                x = torch.rand(32, 3, device=graphs)
                loss = trainer.training_step(x, x[:, :2])
            return loss

        step = wrap(step)
        losses = [step() for _ in range(12)]
        assert trainer.n_steps == 12 * n_inside
        return step, [*losses, trainer.inference_model.params]

    is_replayed = name == "Adam" or (name, n_inside) == ("EMA", 1)
    with contextlib.nullcontext() if is_replayed else pytest.warns(match="runs eagerly"):
        assert (assert_same_loops(loop, graphs) >= 6) == is_replayed


@pytest.mark.parametrize("name", ["forward", "global", "gradient", "step"])
def test_a_hook_that_comes_after_the_capture_runs(graphs, name):
    trainer, x, calls = new_trainer(graphs, "Adam"), torch.rand(8, 3, device=graphs), []
    register = {
        "forward": trainer.model.register_forward_hook,
        "global": torch.nn.modules.module.register_module_forward_hook,
        "gradient": trainer.model.params.register_hook,
        "step": trainer.optimizer.register_step_post_hook,
    }
    for _ in range(6):
        trainer.training_step(x, x[:, :2])
    with register[name](lambda *_: calls.append(name)):
        for _ in range(8):
            trainer.training_step(x, x[:, :2])
    assert trainer.n_replays == 3 and len(calls) == 8


def test_a_trainer_goes_on_where_its_model_waits(graphs):
    class Waiting(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x / x.max().item())

    trainer, x = tnn.Trainer(Waiting(1, 1).to(graphs), {}), torch.ones(4, 1, device=graphs)
    with pytest.warns(RuntimeWarning, match=r"runs eagerly.*item\(\)"):
        losses = [trainer.training_step(x, x).item() for _ in range(8)]
    assert losses == sorted(set(losses), reverse=True)


def test_a_trainer_and_its_graphs_are_freed_at_once(graphs):
    trainer, x = new_trainer(graphs, "Adam"), torch.rand(8, 3, device=graphs)
    for _ in range(8):
        trainer.training_step(x, x[:, :2])
    gc.collect()
    reference, n_replays = weakref.ref(trainer._graphed_step._cache), trainer.n_replays
    del trainer
    assert n_replays and reference() is None


def test_a_programs_own_graph_follows_adams_rate(graphs):
    params = torch.nn.Parameter(torch.zeros(600, device=graphs))
    params.grad, adam = torch.ones_like(params), tnn.Adam([params], lr=1.0, l2_reg=0)
    with pytest.raises(RuntimeError, match="first step"):
        devices.capture(graphs, devices.new_memory(graphs), adam.step, [])
    adam.step()
    saved = copy.deepcopy(adam.state_dict())
    schedule = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)
    graph = devices.capture(graphs, devices.new_memory(graphs), adam.step, [])
    for n_steps, expected in enumerate((2, 2.5, 2.75), 2):
        graph.replay()
        schedule.step()
        assert params[0].item() == pytest.approx(-expected, rel=1e-4)
        assert adam.state[params]["steps"].tolist() == [n_steps] * 600
    adam.load_state_dict(saved)
    graph.replay()
    assert params[0].item() == pytest.approx(-3.75, rel=1e-4)
    assert adam.state[params]["steps"].tolist() == [2] * 600
    with pytest.warns(RuntimeWarning, match="keeps its old eps"):
        adam.param_groups[0]["eps"] = 1.0


def test_a_compiled_function_works_inside(graphs):
    if graphs.type == "cpu":
        pytest.skip("the stand-in would be compiled too")
    settings = types.SimpleNamespace(target=2)

    def loop(wrap):
        model, losses, settings.target = new_model(graphs)[0], [], 2
        adam = OPTIMIZERS["ours"](model.parameters())
        loss_of = torch.compile(
            lambda x: (model(x) - settings.target).square().mean(), backend="aot_eager"
        )

        def step(x):
            adam.zero_grad()
            (loss := loss_of(x)).backward()
            adam.step()
            return loss.detach()

        step = wrap(step)
        for settings.target in [2] * 8 + [4] * 8:
            losses.append(step(torch.rand(64, 3, device=graphs)))
        return step, losses

    assert assert_same_loops(loop, graphs) >= 6


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_torchs_compiler_replays_our_modules(backend):
    from torch._dynamo.utils import counters

    def loop(wrap):
        model = new_model(backend.device)[0]
        adam, call, losses = OPTIMIZERS["ours"](model.parameters()), wrap(model), []
        for _ in range(8):
            torch.compiler.cudagraph_mark_step_begin()
            loss = call(torch.rand(64, 3, device=backend.device)).square().mean()
            loss.backward()
            adam.step()
            adam.zero_grad()
            losses.append(loss.item())
        return torch.tensor(losses)

    counters.clear()
    got = loop(lambda model: torch.compile(model, mode="reduce-overhead", fullgraph=True))
    assert_close(got, loop(lambda model: model), 5e-3)
    assert not counters["inductor"]["cudagraph_skips"]


@tnn.graphed
def doubled(x):
    return 2 * x


def test_a_step_can_be_pickled_however_it_was_wrapped():
    assert [pickle.loads(pickle.dumps(doubled))(3) for _ in range(2)] == [6, 6]
    assert pickle.loads(pickle.dumps(tnn.graphed(abs)))(-2) == 2
