"""The trainer's step with no autograd gives what autograd does."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, draw_inputs, make, reference_of
from tiny_dpcpp_nn._backends.operation import backend_for
from tiny_dpcpp_nn._module.bounds import N_WATCHED_CALLS
from tiny_dpcpp_nn._reference.losses import LOSSES
from tiny_dpcpp_nn._training.loss_kernel import loss_and_gradient

STILL = {"optimizer": {"otype": "SGD", "learning_rate": 0}}


@pytest.mark.parametrize("shape", [(1, 3), (64, 4), (1001, 3), (70, 131)])
def test_the_kernel_of_each_loss(backend, shape):
    prediction, target = torch.rand(2, *shape) + 1e-3
    target[::3, 1], target[::2, 2] = 0, prediction[::2, 2]
    target[::5, 0] = prediction[::5, 0] + 1e-6
    assert backend_for(backend.device).name == backend.name
    for kind, (name, loss) in enumerate(LOSSES.items()):
        exact = prediction.double().requires_grad_()
        expected = loss(exact, target.double())
        shares, gradient = loss_and_gradient(
            prediction.to(backend.device), target.to(backend.device), kind
        )
        assert_close(shares.sum(), expected, TOLERANCE[torch.float32], name)
        assert_close(
            gradient, *torch.autograd.grad(expected, exact), TOLERANCE[torch.float32], name
        )


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("shape", [(130,), (10, 13)])
def test_a_step_needs_no_autograd(backend, kind, shape, monkeypatch):
    module = make(kind, backend, output_dtype=torch.float32)
    reference, x = reference_of(module), draw_inputs(module, 130).view(*shape, 3)
    target = torch.rand(*shape, module.n_output_dims, dtype=torch.float64)
    config = {**STILL, "loss": {"otype": "L2"}}
    expected = tnn.Trainer(reference, config).training_step(x.cpu(), target)
    monkeypatch.delattr(torch.autograd, "backward")
    trainer = tnn.Trainer(module, config)
    for _ in range(2):
        assert_close(trainer.training_step(x, target), expected, TOLERANCE[module.dtype])
        assert_close(module.params.grad, reference.params.grad, TOLERANCE[module.dtype])


WATCHERS = {
    "forward": lambda m, x, hook: m.register_forward_hook(hook),
    "before forward": lambda m, x, hook: m.register_forward_pre_hook(hook),
    "global": lambda m, x, hook: torch.nn.modules.module.register_module_forward_hook(hook),
    "gradient": lambda m, x, hook: m.params.register_hook(hook),
    "accumulated": lambda m, x, hook: m.params.register_post_accumulate_grad_hook(hook),
    "input": lambda m, x, hook: x.requires_grad_().register_hook(hook),
}


@pytest.mark.parametrize("name", WATCHERS)
def test_hooks_still_run(name):
    module, calls = MODULES["both"](), []
    x = draw_inputs(module, 4)
    with WATCHERS[name](module, x, lambda *_: calls.append(name)):
        tnn.Trainer(module, STILL).training_step(x, torch.ones(4, 2))
    assert calls == [name]


def test_a_step_does_not_wait_for_the_device(backend):
    if backend.name != "cuda":
        pytest.skip("needs CUDA")
    module = make("both", backend)
    trainer = tnn.Trainer(
        module, {"optimizer": {"otype": "EMA", "nested": {"otype": "ExponentialDecay"}}}
    )
    x, target = draw_inputs(module, 64), torch.ones(64, 2, device=module.device)
    for _ in range(N_WATCHED_CALLS):
        trainer.training_step(x, target)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.training_step(x, target) for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0]


def test_a_parameter_outside_the_model_does_not_step_on_an_old_gradient(backend):
    model = make("both", backend)
    x = draw_inputs(model, 8)
    target, shift = torch.ones_like(model(x)), torch.zeros_like(x, requires_grad=True)
    trainer = tnn.Trainer(model, {})
    trainer.optimizer.add_param_group({"params": [shift]})
    trainer.training_step(x + shift, target)
    before = shift.detach().clone()
    trainer.training_step(x, target)
    assert before.any()
    assert torch.equal(shift, before)
