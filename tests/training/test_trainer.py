import copy
import io
import json
import pickle

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import grid, mlp

PLAIN_SGD = {"otype": "SGD", "learning_rate": 1, "l2_reg": 0}
CONFIG = {
    "encoding": grid(),
    "network": mlp(32, 2),
    "loss": {"otype": "L2"},
    "optimizer": {
        "otype": "Ema",
        "decay": 0.8,
        "nested": {
            "otype": "ExponentialDecay",
            "decay_start": 3,
            "decay_interval": 2,
            "decay_base": 0.98,
            "nested": {"otype": "Adam", "learning_rate": 0.01},
        },
    },
}


class Constant(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = torch.nn.Parameter(value.clone())

    def forward(self, _):
        return self.value.clone()


def sloped(optimizer):
    """A trainer, and a step whose gradient is always 1."""
    config = {"loss": {"otype": "L1"}, "optimizer": optimizer}
    trainer = tnn.Trainer(Constant(torch.zeros(1, dtype=torch.float64)), config)
    return trainer, lambda: trainer.training_step(None, torch.tensor([-1e9]))


P = torch.tensor([[0.2, 0.9, 0.5], [0.7, 0.1, 0.4]], dtype=torch.float64)
T = torch.tensor([[0.5, 0.0, 0.46], [0.1, 0.6, 1.0]], dtype=torch.float64)
D = P - T
Y = P @ torch.tensor([[0.299], [0.587], [0.114]], dtype=torch.float64)


def absolute(size):
    return D.abs() / size, D.sign() / size


def squared(size):
    return D**2 / size, 2 * D / size


VALUES_AND_SLOPES = {
    "L1": absolute(1),
    "L2": squared(1),
    "Huber": (
        torch.where(D.abs() < 0.1, D**2, (D.abs() - 0.05) / 5),
        2 * D.clamp(-0.1, 0.1),
    ),
    "LogL1": ((1 + D.abs()).log(), D.sign() / (1 + D.abs())),
    "RelativeL1": absolute(P + 0.01),
    "RelativeL2": squared(P**2 + 0.01),
    "RelativeL2Luminance": squared(Y**2 + 0.01),
    "MAPE": absolute(T + 0.01),
    "SMAPE": absolute((P + T) / 2 + 0.01),
    "CrossEntropy": (-T * P.log(), -T / P),
    "Variance": (T**2 * (1 / P - 1), -(T**2) / P**2),
    None: squared(P**2 + 0.01),
}


@pytest.mark.parametrize("otype", VALUES_AND_SLOPES)
def test_losses(otype):
    values, slopes = VALUES_AND_SLOPES[otype]
    loss = {"otype": otype.lower()} if otype else {}
    trainer = tnn.Trainer(Constant(P), {"loss": loss, "optimizer": PLAIN_SGD})
    torch.testing.assert_close(trainer.training_step(None, T), values.mean())
    torch.testing.assert_close(P - trainer.inference(None), slopes / P.numel())


def test_cross_entropy_survives_a_zero_where_the_target_is_zero():
    trainer = tnn.Trainer(Constant(torch.eye(2)), {"loss": {"otype": "CrossEntropy"}})
    assert trainer.training_step(None, torch.eye(2)) == 0
    assert trainer.inference(None).isfinite().all()


def test_sgd_regularises():
    trainer, step = sloped({"otype": "SGD", "learning_rate": 0.5, "l2_reg": 0.1})
    step(), step()
    assert trainer.inference(None).item() == pytest.approx(-0.5 - 0.5 * (1 - 0.05))


def test_decay_starts_repeats_and_ends():
    keys = {"decay_start": 2, "decay_interval": 3, "decay_end": 6, "decay_base": 0.5}
    trainer, step = sloped({"otype": "ExponentialDecay", "nested": PLAIN_SGD, **keys})
    rates = []
    for _ in range(10):
        before = trainer.inference(None)
        step()
        rates.append((before - trainer.inference(None)).item())
    assert rates == [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25, 0.25]


def test_inference_uses_the_bias_corrected_average():
    trainer, step = sloped({"otype": "EMA", "decay": 0.9, "nested": PLAIN_SGD})
    biased = 0
    for k in range(1, 6):
        step()
        biased = 0.9 * biased + 0.1 * -k
        assert trainer.model.value.item() == -k
        assert trainer.inference(None).item() == pytest.approx(biased / (1 - 0.9**k), rel=1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"loss": {"otype": "Hinge"}}, "L1, L2, RelativeL1, .*Variance.*'Hinge'"),
        ({"optimizer": {"otype": "Lion"}}, "Adam, SGD, ExponentialDecay, EMA.*'Lion'"),
        ({"optimizer": {"otype": "EMA", "nested": {"beta1": 1}}}, r"\['nested'\]\['beta1'\]"),
        ({"optimizer": {"otype": "EMA", "nested": {"otype": "EMA"}}}, "only one"),
        ({"optimizer": {"otype": "ExponentialDecay", "decay_interval": 0}}, "decay_interval"),
    ],
)
def test_bad_configs_are_explained(config, message):
    with pytest.raises(ValueError, match=message):
        tnn.create_from_config(2, 3, {**CONFIG, **config})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"optimiser": {}}, "Did you mean 'optimizer'"),
        ({"optimizer": {"learning_rte": 1}}, "Did you mean 'learning_rate'"),
    ],
)
def test_ignored_keys_are_not_silent(config, message):
    with pytest.warns(UserWarning, match=message):
        tnn.create_from_config(2, 3, {**CONFIG, **config})


def test_target_is_never_broadcast():
    with pytest.raises(ValueError, match=r"\[5, 1\].*\[5\]"):
        tnn.create_from_config(2, 1, CONFIG).training_step(torch.rand(5, 2), torch.rand(5))


def test_config_file_trains(backend, tmp_path):
    path = tmp_path / "config.json"
    path.write_text("// a comment\n" + json.dumps(CONFIG))
    trainer = tnn.create_from_config(2, 3, path)
    assert trainer.model.backend == trainer.inference_model.backend == backend.name
    x = torch.rand(256, 2, device=backend.device)
    target = torch.stack([(6 * x[:, 0]).sin(), x.prod(1), x[:, 1]], 1)
    for _ in range(150):
        trainer.training_step(x, target)
    assert (trainer.inference(x) - target).square().mean() < 2e-3


def through_state_dict(trainer):
    torch.save(trainer.state_dict(), file := io.BytesIO())
    twin = tnn.create_from_config(2, 3, CONFIG, seed=5, device="cpu")
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return twin


@pytest.mark.parametrize(
    "duplicate", [through_state_dict, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_copy_continues_exactly(duplicate):
    trainer = tnn.create_from_config(2, 3, CONFIG, device="cpu")
    batches = torch.rand(10, 8, 5)
    for batch in batches[:4]:
        trainer.training_step(batch[:, :2], batch[:, 2:])
    twin = duplicate(trainer)
    for batch in batches[4:]:
        for each in (trainer, twin):
            each.training_step(batch[:, :2], batch[:, 2:])
    assert twin.n_steps == 10
    assert torch.equal(twin.inference_model.params, trainer.inference_model.params)


def test_an_average_follows_a_model_that_is_loaded_or_converted():
    trainer, other = (tnn.create_from_config(3, 2, CONFIG, seed) for seed in (1, 2))
    x = torch.rand(7, 3, device=trainer.model.device)
    trainer.model.load_state_dict(other.model.state_dict())
    assert torch.equal(trainer.inference(x), other.model(x))
    trainer.training_step(x, x[:, :2])
    trainer.model.double()
    trainer.training_step(x, x[:, :2])
    assert trainer.inference_model.params.dtype == torch.float64


def test_an_average_of_bfloat16_parameters_does_not_stall():
    model = Constant(torch.ones(1, dtype=torch.bfloat16))
    nested = {**PLAIN_SGD, "learning_rate": 0}
    trainer = tnn.Trainer(model, {"optimizer": {"otype": "EMA", "nested": nested}})
    for step in range(900):
        model.value.data.fill_(1 if step < 300 else 1.125)
        trainer.training_step(None, torch.zeros(1))
    assert trainer.inference(None).item() == 1.125


def test_inference_is_in_eval_mode():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.ReLU().eval())
    tnn.Trainer(model, {}).inference(torch.rand(1, 3))
    assert not model[0].running_mean.any()
    assert [module.training for module in model.modules()] == [True, True, True, False]


def test_the_state_of_another_optimizer_is_refused():
    with pytest.raises(ValueError, match="optimizer is Adam, but the state is another's"):
        sloped({})[0].load_state_dict(sloped(PLAIN_SGD)[0].state_dict())


def test_mistaken_settings_get_a_warning():
    model = Constant(torch.ones(1))
    with pytest.warns(UserWarning, match="Did you mean 'optimizer'"):
        tnn.Trainer(model, {"optimiser": {}})


@pytest.mark.parametrize("average", [{"decay": 0}, {"otype": "Average", "n_samples": 1}])
def test_an_average_has_the_active_levels_of_its_model(average):
    model = tnn.Encoding(2, grid(n_levels=3), dtype=torch.float32)
    model.n_active_levels = 1
    trainer = tnn.Trainer(torch.nn.Sequential(model), {"optimizer": {"otype": "EMA", **average}})
    x = torch.rand(8, 2, device=model.device)
    for n_levels in (2, None, 1):
        model.n_active_levels = n_levels
        trainer.training_step(x, torch.ones_like(model(x)))
        torch.testing.assert_close(trainer.inference(x), model(x))
