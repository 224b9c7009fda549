"""The optimizers that wrap others, and those that work layer by layer."""

import io
import pickle

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, assert_close, draw_inputs, make
from tiny_dpcpp_nn._training.defaults import choose_config

SGD = {"otype": "SGD", "learning_rate": 1, "l2_reg": 0}
DECAY = {"otype": "ExponentialDecay", "decay_start": 1, "decay_interval": 1, "decay_base": 0.5}


class Sloped(torch.nn.Module):
    """Under `run`, its gradient is the input."""

    def __init__(self, values):
        super().__init__()
        self.values = torch.nn.Parameter(values.double().clone())

    def forward(self, slope):
        return (self.values * slope).sum().view(1)


def run(optimizer, start, gradients):
    """The trainer, and the parameters after each step."""
    trainer = tnn.Trainer(Sloped(start), {"loss": {"otype": "L1"}, "optimizer": optimizer})
    history = []
    for gradient in gradients:
        trainer.training_step(torch.as_tensor(gradient), torch.tensor([-1e9]))
        history.append(trainer.model.values.detach().clone())
    return trainer, torch.stack(history)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ({"otype": "Batched", "batch_size_multiplier": 2, "nested": SGD}, [0, 1.5, 1.5, 5]),
        (
            {"otype": "Batched", "batch_size_multiplier": 2, "nested": {**DECAY, "nested": SGD}},
            [0, 1.5, 1.5, 3.25],
        ),
        (
            {**DECAY, "nested": {"otype": "Batched", "batch_size_multiplier": 2, "nested": SGD}},
            [0, 0.75, 0.75, 1.1875],
        ),
        ({"otype": "Lookahead", "n_steps": 2, "alpha": 0.25, "nested": SGD}, [1, 0.75, 3.75, 2.5]),
    ],
)
def test_steps_of_the_wrappers(optimizer, expected):
    _, history = run(optimizer, torch.zeros(1), [-1.0, -2.0, -3.0, -4.0])
    assert history.flatten().tolist() == expected


@pytest.mark.parametrize("n_steps", [2, 3, 7])
def test_average_is_the_mean_of_the_last_steps(n_steps):
    optimizer = {"otype": "Average", "n_samples": 3, "nested": SGD}
    trainer, history = run(optimizer, torch.zeros(4), torch.randn(n_steps, 4))
    assert_close(trainer.inference_model.values, history[-3:].mean(0), 1e-12)


def test_composite_gives_each_range_its_optimizer():
    nested = [{**SGD, "n_params_to_optimize": 2}, {**DECAY, "nested": {"learning_rate": 0.1}}]
    start, gradients = torch.randn(5), torch.randn(3, 5)
    _, history = run({"otype": "Composite", "nested": nested}, start, gradients)
    assert torch.equal(history[:, :2], run(nested[0], start[:2], gradients[:, :2])[1])
    assert torch.equal(history[:, 2:], run(nested[1], start[2:], gradients[:, 2:])[1])


def test_composite_keeps_a_grid_sparse(any_backend):
    def trained(optimizer):
        torch.manual_seed(0)
        module = make("both", any_backend)
        trainer = tnn.Trainer(module, {"optimizer": optimizer})
        trainer.training_step(draw_inputs(module, 2), torch.ones(2, 2))
        return module.params

    adam = {"l2_reg": 0.1, "learning_rate": 0.1}
    nested = [{**adam, "n_params_to_optimize": 100}, adam]
    assert_close(trained({"otype": "Composite", "nested": nested}), trained(adam), 1e-6)


def test_novograd_follows_its_formula():
    w, gradients = torch.randn(6).double(), torch.randn(4, 6).double()
    optimizer = {"otype": "Novograd", "relative_decay": 0.5, "absolute_decay": 0.25}
    _, history = run(optimizer, w, gradients)
    v, m = gradients[0].square().sum(), gradients[0] / (gradients[0].norm() + 1e-8)
    for g, got in zip(gradients, history, strict=True):
        v = 0.999 * v + 0.001 * g.square().sum()
        m = 0.9 * m + 0.1 * g / (v.sqrt() + 1e-8)
        w = w - 1e-3 * (m + 0.5 * w + 0.25 * w.sign())
        assert_close(got, w, 1e-12)


def test_novograd_moves_each_layer_and_level_equally_far():
    module = MODULES["both"](device="cpu").double()
    before = [part.clone() for part in module.weights() + module.tables()]
    trainer = tnn.Trainer(module, {"optimizer": {"otype": "Novograd", "epsilon": 0}})
    trainer.training_step(torch.rand(64, 3), torch.rand(64, 2))
    for old, new in zip(before, module.weights() + module.tables(), strict=True):
        assert float((new - old).norm()) == pytest.approx(1e-3)


def test_shampoo_whitens_a_matrix():
    """With no blend, the first step is Adam's, made orthogonal but no shorter."""
    gradient = torch.tensor([[1.0, 2, -3], [4, -5, 6], [-7, 8, 9]]).double()
    optimizer = {"otype": "Shampoo", "identity": 0, "learning_rate": 1, "epsilon": 0}
    _, history = run(optimizer, torch.zeros(3, 3), [gradient])
    left, _, right = torch.linalg.svd(gradient.sign())
    assert_close(history[0], -(3**0.5) * left @ right, 1e-9)


def test_shampoo_is_adam_on_a_vector():
    start, gradients = torch.randn(5), torch.randn(4, 5)
    settings = {"beta2": 0.99, "epsilon": 0, "l2_reg": 1e-5}
    expected = run(settings, start, gradients)[1]
    assert_close(run({"otype": "Shampoo", "epsilon": 0}, start, gradients)[1], expected, 1e-12)


FAST = {"learning_rate": 1e-2}
OPTIMIZERS = {
    "Average": {"otype": "Average", "n_samples": 4, "nested": FAST},
    "Batched": {"otype": "Batched", "batch_size_multiplier": 3, "nested": FAST},
    "Lookahead": {"otype": "Lookahead", "n_steps": 3, "nested": FAST},
    "Novograd": {"otype": "Novograd", "learning_rate": 0.1},
    "Shampoo": {"otype": "Shampoo", **FAST},
}
OPTIMIZERS["Composite"] = {
    "otype": "Composite",
    "nested": [
        {**OPTIMIZERS["Shampoo"], "n_params_to_optimize": 700},
        {
            **DECAY,
            "decay_base": 0.99,
            "nested": OPTIMIZERS["Batched"],
            "n_params_to_optimize": 1500,
        },
        {"otype": "Lookahead", "nested": OPTIMIZERS["Novograd"]},
    ],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("n_before", [0, 14])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_learns_and_resumes_exactly(name, n_before, dtype):
    def new_trainer():
        config = {"loss": {"otype": "L2"}, "optimizer": OPTIMIZERS[name]}
        return tnn.Trainer(MODULES["both"](device="cpu").to(dtype), config)

    def train(trainer, n_steps):
        return [float(trainer.training_step(x, x[:, :2])) for _ in range(n_steps)]

    x, trainer, restored, file = torch.rand(64, 3), new_trainer(), new_trainer(), io.BytesIO()
    before = train(trainer, n_before)
    torch.save(trainer.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    copies = [restored, pickle.loads(pickle.dumps(trainer))]
    after = train(trainer, 16)
    assert after[-1] < 0.8 * (before + after)[0]
    for copy in copies:
        assert train(copy, 16) == after
        assert torch.equal(copy.inference(x), trainer.inference(x))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_follows_its_model_to_a_device(backend, name, monkeypatch):
    if backend.device.type == "cpu":
        pytest.skip("needs a second device")
    monkeypatch.delenv("TINY_DPCPP_NN_BACKEND")  # The first steps are on the CPU.
    model = torch.nn.Linear(40, 60)
    trainer = tnn.Trainer(model, {"loss": {"otype": "L2"}, "optimizer": OPTIMIZERS[name]})
    x, losses = torch.rand(8, 40), []
    for device in ("cpu", backend.device):
        model.to(device)
        losses += [float(trainer.training_step(x.to(device), torch.ones(8, 60))) for _ in range(4)]
    assert losses[-1] < losses[3]
    assert trainer.inference(x.to(device)).device == device


def bare_optimizer(name):
    """The parameters of a small model, and the trainer's optimizer for them."""
    config = OPTIMIZERS[name]
    if name == "Composite":
        config = {**config, "nested": [{**SGD, "n_params_to_optimize": 2}, OPTIMIZERS["Batched"]]}
    trainer = tnn.Trainer(Sloped(torch.arange(6).view(2, 3)), {"optimizer": config})
    return trainer.model.values, trainer.optimizer


def step_by_hand(optimizer, *tensors):
    optimizer.zero_grad()
    sum(tensor.sin().sum() for tensor in tensors).backward()
    optimizer.step()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_takes_a_closure_and_step_hooks(name):
    (values, optimizer), (expected, plain), calls = bare_optimizer(name), bare_optimizer(name), []

    def closure():
        optimizer.zero_grad()
        values.sin().sum().backward()
        calls.append("closure")
        return 7

    optimizer.register_step_post_hook(lambda *_: calls.append("hook"))
    for _ in range(3):
        with torch.no_grad():
            assert optimizer.step(closure) == 7
        step_by_hand(plain, expected)
    pickle.loads(pickle.dumps(optimizer)).step()
    assert calls == ["closure", "hook"] * 3
    assert torch.equal(values, expected)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_steps_under_a_gradient_scaler(name):
    (values, optimizer), (expected, plain) = bare_optimizer(name), bare_optimizer(name)
    scaler = tnn.GradScaler("cpu")
    for size in (1, torch.inf, 1, 1):
        optimizer.zero_grad()
        scaler.scale(size * values.sin().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    for _ in range(3):
        step_by_hand(plain, expected)
    assert torch.equal(values, expected)


@pytest.mark.parametrize("name", ["Batched", "Lookahead", "Novograd", "Shampoo"])
def test_an_added_group_is_trained_and_resumed(name):
    def two_groups():
        values, optimizer = bare_optimizer(name)
        added = torch.nn.Parameter(values.detach().clone())
        optimizer.add_param_group({"params": [added]})
        return optimizer, values, added

    first, second = two_groups(), two_groups()
    for _ in range(4):
        step_by_hand(*first)
    second[0].load_state_dict(pickle.loads(pickle.dumps(first[0].state_dict())))
    second[1].data, second[2].data = first[1].detach().clone(), first[2].detach().clone()
    for each in [first, second] * 2:
        step_by_hand(*each)
    assert all(torch.equal(first[1], other) for other in (first[2], *second[1:]))


def test_what_a_wrapper_cannot_do_is_refused():
    _, optimizer = bare_optimizer("Composite")
    with pytest.raises(NotImplementedError, match="no further parameters"):
        optimizer.add_param_group({"params": [torch.zeros(1)]})
    with pytest.raises(NotImplementedError, match="no state dict hook"):
        optimizer.register_state_dict_post_hook(print)


def test_lookahead_pulls_back_a_parameter_that_joins_late():
    config = {"otype": "Lookahead", "n_steps": 2, "alpha": 0.25, "nested": SGD}
    trainer = tnn.Trainer(Sloped(torch.zeros(1)), {"optimizer": config})
    trainer.optimizer.step()
    step_by_hand(trainer.optimizer, trainer.model.values)
    assert trainer.model.values.item() == -0.25


def test_the_state_of_another_optimizer_is_refused():
    first, second = (
        tnn.Trainer(Sloped(torch.ones(1)), {"optimizer": OPTIMIZERS[name]})
        for name in ("Batched", "Shampoo")
    )
    with pytest.raises(ValueError, match=r"is Shampoo, but .* Batched\(Adam\)"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"otype": "Average", "n_samples": 0}, "n_samples"),
        ({"otype": "Average", "nested": {"otype": "EMA"}}, "only one"),
        ({"otype": "Batched", "batch_size_multiplier": 0.5}, "batch_size_multiplier"),
        ({"otype": "Lookahead", "alpha": 2}, "alpha"),
        ({"otype": "Novograd", "beta2": 1}, "beta2"),
        ({"otype": "Shampoo", "identity": -1}, "identity"),
        ({"otype": "Composite"}, "list of one or more"),
        ({"otype": "Composite", "nested": [{}, {}]}, "only one .* n_params_to_optimize"),
        ({"otype": "Composite", "nested": [{"n_params_to_optimize": 3}] * 2}, "adds up to 6"),
        ({"otype": "Composite", "nested": [{"otype": "EMA"}]}, "round the Composite"),
    ],
)
def test_bad_configs_are_explained(optimizer, message):
    with pytest.raises(ValueError, match=message):
        tnn.Trainer(Sloped(torch.ones(4)), {"optimizer": optimizer})


def test_a_wrapper_shows_the_nested_state():
    trainer, _ = run({"otype": "Lookahead"}, torch.zeros(2), torch.ones(1, 2))
    assert trainer.optimizer.state[trainer.model.values]["steps"].tolist() == [1, 1]
    assert trainer.optimizer.defaults["lr"] == 1e-3


def test_composite_refuses_parameters_that_are_not_contiguous():
    with pytest.raises(ValueError, match="contiguous"):
        run({"otype": "Composite", "nested": [{}]}, torch.zeros(2, 3).T, [])


def test_parameters_that_a_composite_leaves_out_are_reported():
    optimizer = {"otype": "Composite", "nested": [{"n_params_to_optimize": 3}]}
    with pytest.warns(UserWarning, match="last 1 parameters untrained"):
        _, history = run(optimizer, torch.zeros(4), torch.ones(1, 4))
    assert (history[0] != 0).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"lr": 1}, "no setting 'lr'.*Did you mean 'learning_rate'"),
        ({"weight_decay": 0.1}, "no setting 'weight_decay'.*Did you mean 'l2_reg'"),
        ({"maximize": True}, "no setting 'maximize'"),
        ({"LearningRate": 1}, "no setting 'LearningRate'.*Did you mean 'learning_rate'"),
        ({"decay_start": 5}, "no setting 'decay_start'"),
        ({"nested": {}}, "no setting 'nested'"),
        ({"n_params_to_optimize": 2}, "n_params_to_optimize.* Composite"),
        ({"otype": "SGD", "momentum": 0.9}, "SGD, has no setting 'momentum'"),
        ({"otype": "SGD", "optimize_matrix_params": False}, "no setting 'optimize_matrix_params'"),
        ({"otype": "Novograd", "l2_reg": 0.1}, "no setting 'l2_reg'"),
        ({"otype": "Shampoo", "clipping_magnitude": 1}, "no setting 'clipping_magnitude'"),
        ({"otype": "EMA", "learning_rate": 1}, "no setting 'learning_rate'.*Put it in 'nested'"),
        ({"otype": "EMA", "identity": 0.5, "nested": {"otype": "Shampoo"}}, "Put it in 'nested'"),
        ({"otype": "Lookahead", "nested": {"eps": 1}}, r"\['nested'\].* no setting 'eps'"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(optimizer, message):
    with pytest.raises(ValueError, match=message):
        tnn.Trainer(Sloped(torch.ones(4)), {"optimizer": optimizer})


@pytest.mark.filterwarnings("error")
def test_keys_that_change_nothing_are_accepted():
    """tiny-cuda-nn's samples give Adam the keys of Shampoo too."""
    keys = {"beta3": 0.9, "beta_shampoo": 0.0, "identity": 1e-4, "weight_decay": 0, "note": "x"}
    gradients = torch.randn(2, 4)
    assert torch.equal(run(keys, torch.ones(4), gradients)[1], run({}, torch.ones(4), gradients)[1])


@pytest.mark.parametrize("name", ["SGD", "Batched", "Novograd", "Shampoo"])
@pytest.mark.parametrize("key", ["learning_rate", "amsgrad"])
def test_a_group_with_a_key_that_would_be_ignored_is_refused(name, key):
    optimizer = tnn.Trainer(Sloped(torch.ones(1)), {"optimizer": {"otype": name}}).optimizer
    with pytest.raises(ValueError, match=f"no setting '{key}'"):
        optimizer.add_param_group({"params": [torch.zeros(1)], key: 1})


@pytest.mark.parametrize("name", ["Novograd", "Shampoo"])
def test_a_key_that_is_set_later_is_refused_and_a_stored_one_dropped(name):
    optimizer = tnn.Trainer(Sloped(torch.ones(1)), {"optimizer": {"otype": name}}).optimizer
    optimizer.param_groups[0]["weight_decay"] = 0.5
    with pytest.raises(ValueError, match="no setting 'weight_decay'"):
        optimizer.step()
    with pytest.warns(UserWarning, match="drops the stored weight_decay"):
        optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()


def test_a_stored_run_resumes_with_keys_that_its_release_ignored():
    leaf = {"learning_rate": 0.5, "n_params_to_optimize": 1}
    used = {"otype": "EMA", "nested": {"otype": "Composite", "nested": [leaf, SGD]}}
    nested = [{**leaf, "lr": 9}, {**SGD, "momentum": 0.9}]
    stored = {"otype": "EMA", "learning_rate": 9, "nested": {**used["nested"], "nested": nested}}
    base = {"encoding": {}, "optimizer": stored}
    for given in (None, base):
        assert choose_config(base, given, 1, resumed_format=3)["optimizer"] == used
