import copy
import io
import math
import warnings
import weakref

import pytest
import torch
from torch.nn.utils import parametrize, prune
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import tiny_dpcpp_nn as tnn
from support import MODULES, assert_close, draw_inputs, grid, make, mlp, randomize, reference_of
from tiny_dpcpp_nn._module import owners
from tiny_dpcpp_nn.optim._step import adam_step

SETTINGS = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-6, "l2_reg": 0.05}
N_WEIGHTS = 16 * 16 * 2


def small_model(**options):
    return tnn.NetworkWithInputEncoding(2, 1, grid(n_levels=2), mlp(16, 1), **options)


def sparse_gradients(params, n_steps):
    shape = (n_steps, params.numel())
    return torch.randn(shape) * (torch.rand(shape) < 0.5)


def by_the_formula(start, gradients, n_dense, **options):
    def clamp(value, key):
        limit = options.get(key) or math.inf
        return min(max(value, -limit), limit)

    (beta1, beta2), result, get = SETTINGS["betas"], [], options.get
    for i, (w, history) in enumerate(zip(start.tolist(), gradients.T.tolist(), strict=True)):
        m = v = k = 0
        is_matrix = i < n_dense
        is_trained = get(f"optimize_{'' if is_matrix else 'non_'}matrix_params", True)
        for step, g in enumerate(history if is_trained else [], 1):
            if g == 0 and not is_matrix and get("skip_zero_grad_non_matrix_params", True):
                continue
            g += (SETTINGS["l2_reg"] if is_matrix else get("non_matrix_l2_reg", 0)) * w
            g = clamp(g, "gradient_clipping_magnitude")
            k, m, v = k + 1, beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
            rate = SETTINGS["lr"] * math.sqrt(1 - beta2**k) / (1 - beta1**k)
            rate *= 1 if is_matrix else get("non_matrix_learning_rate_factor", 1)
            factor, c = rate / (math.sqrt(v) + SETTINGS["eps"]), (1 - beta2) * step
            if get("adabound"):
                factor = min(max(factor, 0.1 - 0.1 / (c + 1)), 0.1 + 0.1 / c)
            decay = get("relative_decay", 0) * w + get("absolute_decay", 0) * ((w > 0) - (w < 0))
            w = clamp(w - factor * m - rate * decay, "clipping_magnitude")
        result.append(w)
    return torch.tensor(result, dtype=torch.float64)


def take_steps(adam, params, gradients):
    for gradient in gradients:
        params.grad = gradient.view(params.shape).to(params)
        adam.step()


def assert_follows_the_formula(params, n_dense, tolerance=2e-6):
    gradients = sparse_gradients(params, 6)
    expected = by_the_formula(params.detach().flatten(), gradients, n_dense)
    take_steps(tnn.Adam([params], **SETTINGS), params, gradients)
    assert (params.detach().cpu().flatten() - expected).abs().max() < tolerance


def test_step_follows_the_formula(any_backend, monkeypatch):
    if any_backend.name != "reference":
        monkeypatch.setattr(adam_step, "reference", lambda *_: pytest.fail("no kernel ran"))
    model = small_model()
    assert model.backend == any_backend.name
    assert_follows_the_formula(model.params, N_WEIGHTS)


def test_counts_stay_right_between_dense_and_sparse_steps(any_backend):
    """Blocks of 256 share a count while all their entries are touched."""
    encoding = tnn.Encoding(2, grid(log2_hashmap_size=10, base_resolution=8))
    params = encoding.params
    gradients = torch.randn(9, params.numel())
    gradients[2, 300:700:3] = gradients[4, :900] = gradients[5, 1000] = gradients[7, 1001:1280] = 0
    expected = by_the_formula(params.detach(), gradients, 0)
    adam = tnn.Adam([params], **SETTINGS)
    for n_steps, some in ((4, gradients[:4]), (9, gradients[4:])):
        take_steps(adam, params, some)
        counts = (gradients[:n_steps] != 0).sum(0).tolist()
        (copied,) = copy.deepcopy(adam).state.values()
        assert copied["steps"].tolist() == adam.state_dict()["state"][0]["steps"].tolist() == counts
    assert params.numel() > 1536 and (params.detach().cpu() - expected).abs().max() < 2e-6


def test_counts_stay_right_at_any_density(any_backend):
    """Blocks of 256 also share a step that touches most of their entries."""
    encoding = tnn.Encoding(2, grid(log2_hashmap_size=10, base_resolution=8))
    params = encoding.params
    densities = torch.tensor([0.9, 0.95, 0.75, 0.3, 1, 0.76, 0, 0.99, 0.5, 0.8])[:, None]
    gradients = torch.randn(10, params.numel()) * (torch.rand(10, params.numel()) < densities)
    gradients[:3, 512:528] = gradients[:, 800:808] = 0
    expected = by_the_formula(params.detach(), gradients, 0)
    adam = tnn.Adam([params], **SETTINGS)
    take_steps(adam, params, gradients)
    assert adam.state[params]["steps"].tolist() == (gradients != 0).sum(0).tolist()
    assert (params.detach().cpu() - expected).abs().max() < 2e-6


def test_grid_entries_are_recognised_in_copies_and_bare_encodings():
    duplicate, encoding = copy.deepcopy(small_model()), tnn.Encoding(2, grid(n_levels=2))
    assert_follows_the_formula(duplicate.params, N_WEIGHTS)
    assert_follows_the_formula(encoding.params, 0)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-12), (torch.float16, 3e-3)]
)
def test_ordinary_parameters_are_dense_in_any_layout(dtype, tolerance):
    assert_follows_the_formula(torch.nn.Parameter(torch.rand(5, 7, dtype=dtype).T), 35, tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_saved_state_continues_exactly(dtype):
    model = small_model().to(dtype)
    gradients = sparse_gradients(model.params, 4)
    adam = tnn.Adam(model.parameters(), **SETTINGS)
    take_steps(adam, model.params, gradients[:2])
    torch.save(adam.state_dict(), file := io.BytesIO())
    twin = copy.deepcopy(model)
    resumed = tnn.Adam(twin.parameters())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True))
    take_steps(adam, model.params, gradients[2:])
    take_steps(resumed, twin.params, gradients[2:])
    assert torch.equal(model.params, twin.params)


def test_state_of_another_model_is_refused():
    params = torch.nn.Parameter(torch.ones(3))
    adam = tnn.Adam([params])
    take_steps(adam, params, torch.ones(1, 3))
    with pytest.raises(ValueError, match="for 4 parameters"):
        tnn.Adam([torch.nn.Parameter(torch.ones(4))]).load_state_dict(adam.state_dict())


def test_closure_and_parameters_with_nothing_to_update():
    used, unused = torch.nn.Parameter(torch.ones(1)), torch.nn.Parameter(torch.ones(1))
    adam = tnn.Adam([used, unused, tnn.Encoding(2, {"otype": "Identity"}).params], lr=0.5)

    def closure():
        (loss := 3 * used.sum()).backward()
        return loss

    assert adam.step(closure) == 3
    assert (used.item(), unused.item()) == pytest.approx((0.5, 1))


@pytest.mark.parametrize("bad", [{"lr": -1}, {"betas": (0.9, 1)}, {"eps": math.nan}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        tnn.Adam(small_model().parameters(), **bad)


class Twice(torch.nn.Module):
    def forward(self, values):
        return 2 * values


def parametrized(module):
    return parametrize.register_parametrization(module, "params", Twice())


@pytest.mark.parametrize(
    "change",
    [
        parametrized,
        lambda module: copy.deepcopy(parametrized(module)),
        lambda module: prune.identity(module, "params"),
    ],
    ids=["parametrized", "a copy of that", "pruned"],
)
def test_a_reparametrized_grid_stays_sparse(any_backend, change):
    module = change(make("both", any_backend))
    (params,) = module.parameters()
    optimizer, before = tnn.Adam([params], l2_reg=0.1), params.detach().clone()
    module(draw_inputs(module, 2)).sum().backward()
    optimizer.step()
    n_dense, has_moved = module._spec.n_network_params, params != before
    assert has_moved[:n_dense].all()
    assert torch.equal(has_moved[n_dense:], params.grad[n_dense:] != 0)
    assert not has_moved.all()


@pytest.mark.parametrize("config", [{}, {"otype": "Composite", "nested": [{}]}])
def test_a_grid_of_another_size_stays_sparse(config):
    class Tiled(torch.nn.Module):
        def forward(self, values):
            return values.repeat(2)

        def right_inverse(self, values):
            return values[: len(values) // 2]

    module = parametrize.register_parametrization(MODULES["grid"](), "params", Tiled())
    (params,) = module.parameters()
    before = params.detach().clone()
    optimizer = tnn.Trainer(module, {"optimizer": config}).optimizer
    module(draw_inputs(module, 1)).sum().backward()
    optimizer.step()
    assert torch.equal(params != before, params.grad != 0) and not params.grad.all()


def test_a_first_step_does_not_visit_every_module(monkeypatch):
    modules, visits = [tnn.Encoding(2, grid(n_levels=1)) for _ in range(40)], []
    named = torch.nn.Module.named_parameters
    owners.spec_of(modules[0].params)
    monkeypatch.setattr(tnn.Encoding, "named_parameters", lambda m: visits.append(m) or named(m))
    for params in [m.params for m in modules] + [torch.nn.Parameter(torch.ones(2))] * 40:
        take_steps(tnn.Adam([params]), params, torch.ones(1, params.numel()))
    assert len(visits) == len(modules)


@pytest.mark.parametrize(
    "replace",
    [
        lambda module: setattr(module, "params", torch.nn.Parameter(module.params.detach())),
        lambda module: module.load_state_dict(module.state_dict(), assign=True),
        lambda module: module.to("meta").to_empty(device="cpu"),
        lambda module: torch.nn.utils.parametrizations.weight_norm(module, "params", dim=None),
    ],
)
def test_replaced_parameters_are_recognised(replace):
    module = small_model()
    assert owners.spec_of(old := module.params) is module._spec
    replace(module)
    assert all(owners.spec_of(params) is module._spec for params in module.parameters())
    assert owners.spec_of(old) is None


def test_a_parameter_that_was_replaced_is_freed():
    optimizer, references = tnn.Adam([torch.ones(1, requires_grad=True)]), []
    group = optimizer.param_groups[0]["params"]
    for size in (2, 3, 4):
        optimizer.state.pop(group[0], None)
        group[0] = torch.ones(size, requires_grad=True)
        group[0].grad = torch.ones(size)
        references.append(weakref.ref(group[0]))
        optimizer.step()
    assert [reference() is None for reference in references] == [True, True, False]


def test_weight_normalisation_of_a_grid_is_not_reported():
    module = torch.nn.utils.parametrizations.weight_norm(small_model(), "params", dim=None)
    module(draw_inputs(module, 2)).sum().backward()
    optimizer = tnn.Adam(module.parameters())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer.step()
    assert [state["n_dense"] for state in optimizer.state.values()] == [1, N_WEIGHTS]


@pytest.mark.parametrize(
    "register",
    [
        tnn.Adam.register_step_pre_hook,
        tnn.Adam.register_step_post_hook,
        lambda _, hook: register_optimizer_step_pre_hook(hook),
        lambda _, hook: register_optimizer_step_post_hook(hook),
    ],
    ids=["before", "after", "before-all", "after-all"],
)
def test_a_step_hook_runs_once_a_step(register):
    adam, calls = tnn.Adam(small_model().parameters()), []
    adam.step()
    with register(adam, lambda optimizer, *_: calls.append(optimizer)):
        adam.step()
    adam.step()
    assert calls == [adam]


def test_a_subclass_runs_its_step_hooks_once():
    class Own(tnn.Adam):
        def step(self, closure=None):
            return super().step(closure)

    adam, calls = Own(small_model().parameters()), []
    adam.register_step_post_hook(lambda optimizer, *_: calls.append(optimizer))
    adam.step()
    assert calls == [adam]


def test_a_profile_shows_the_step():
    adam = tnn.Adam(small_model().parameters())
    with torch.profiler.profile(acc_events=True) as profile:
        adam.step()
    assert [event.name for event in profile.events()].count("Optimizer.step#Adam.step") == 1


OPTIONS = [
    {"optimize_matrix_params": False},
    {"optimize_non_matrix_params": False},
    {"skip_zero_grad_non_matrix_params": False},
    {"non_matrix_l2_reg": 0.3, "non_matrix_learning_rate_factor": 2.5},
    {"gradient_clipping_magnitude": 0.4},
    {"relative_decay": 2.0, "absolute_decay": 0.5},
    {"clipping_magnitude": 0.2},
    {"adabound": True},
]
OPTIONS.append({key: value for each in OPTIONS[2:] for key, value in each.items()})


@pytest.mark.parametrize("options", OPTIONS, ids=lambda each: "+".join(each)[:40])
def test_tiny_cuda_nns_options_follow_their_formulas(any_backend, options):
    model = randomize(small_model())
    gradients = sparse_gradients(model.params, 6)
    expected = by_the_formula(model.params.detach(), gradients, N_WEIGHTS, **options)
    config = {"learning_rate": 0.01, "beta1": 0.8, "beta2": 0.95, "epsilon": 1e-6, "l2_reg": 0.05}
    adam = tnn.Trainer(model, {"optimizer": config | options}).optimizer
    take_steps(adam, model.params, gradients[:3])
    resumed = tnn.Adam(model.parameters())
    resumed.load_state_dict(adam.state_dict())
    take_steps(resumed, model.params, gradients[3:])
    assert model.backend == any_backend.name
    assert (model.params.detach().cpu() - expected).abs().max() < 2e-6
    has_moved = resumed.state[model.params]["steps"] > 0
    assert has_moved[:N_WEIGHTS].any() == options.get("optimize_matrix_params", True)
    assert has_moved[N_WEIGHTS:].any() == options.get("optimize_non_matrix_params", True)


@pytest.mark.parametrize("scaler", [tnn.GradScaler, torch.amp.GradScaler])
def test_a_scaler_skips_a_step_on_the_device(any_backend, scaler):
    params = (_model := small_model()).params
    gradients = sparse_gradients(params, 3)
    expected = by_the_formula(params.detach(), gradients[::2], N_WEIGHTS)
    gradients[1, 7] = torch.inf
    adam, scaler = tnn.Adam([params], **SETTINGS), scaler(params.device.type)
    for gradient in gradients.to(params):
        params.grad = scaler.scale(gradient)
        scaler.step(adam)
        scaler.update()
    assert torch.equal(params.grad, gradient)
    assert (params.detach().cpu() - expected).abs().max() < 2e-6


@pytest.mark.parametrize(
    "key", ["weight_decay", "momentum", "maximize", "amsgrad", "learning_rate", "beta1", "LR"]
)
def test_a_setting_that_would_be_ignored_is_refused(key):
    params = [torch.nn.Parameter(torch.ones(1))]
    adam = tnn.Adam([{"params": params, "name": "mine", "weight_decay": 0}])
    for attempt in (
        lambda: tnn.Adam(params, **{key: 0.5}),
        lambda: tnn.Adam([{"params": params, key: 0.5}]),
        lambda: adam.param_groups[0].update({key: 0.5}),
    ):
        with pytest.raises(ValueError, match=f"no setting '{key}'"):
            attempt()


def test_a_stored_group_loads_with_a_key_that_its_release_ignored():
    params = torch.nn.Parameter(torch.ones(1))
    group = {**SETTINGS, "weight_decay": 0.1, "params": [0]}
    adam = tnn.Adam([params])
    with pytest.warns(UserWarning, match="drops the stored weight_decay"):
        adam.load_state_dict({"state": {}, "param_groups": [group]})
    take_steps(adam, params, torch.ones(1, 1))
    assert params.item() == pytest.approx(0.99)


def test_small_tensors_share_a_launch(any_backend, monkeypatch):
    """The last has a gradient only now and then, and the second is stored column by column."""
    shapes = [(3,), (7, 5), (), (300,), (16, 16), (9,)]
    params = [torch.nn.Parameter(torch.rand(shape, device=any_backend.device)) for shape in shapes]
    params[1].data = params[1].data.T.contiguous().T
    gradients = [sparse_gradients(each, 8) for each in params]
    taken = [*gradients[:-1], gradients[-1][::3]]
    expected = [
        by_the_formula(x.detach().flatten(), g, x.numel())
        for x, g in zip(params, taken, strict=True)
    ]
    adam, launches = tnn.Adam(params, **SETTINGS), []
    monkeypatch.setattr(tnn.optim, "adam_step", lambda *x: launches.append(i) or adam_step(*x))
    for i in range(8):
        for each, gradient in zip(params, gradients, strict=True):
            each.grad = gradient[i].view(each.shape).to(each)
        params[-1].grad = None if i % 3 else params[-1].grad
        adam.step()
        if i == 4:
            adam.load_state_dict(copy.deepcopy(adam.state_dict()))
    assert launches == [0, 1, 2, 3, 3, 4, 5, 6, 6, 7]
    for each, values, own in zip(params, expected, taken, strict=True):
        assert (each.detach().cpu().flatten() - values).abs().max() < 2e-6
        assert adam.state[each]["steps"].tolist() == [len(own)] * each.numel()


def test_the_programs_own_group_stays_in_use():
    params = torch.nn.Parameter(torch.zeros(1))
    group = {"params": iter([params])}
    adam = tnn.Adam([group], lr=1.0)
    group["lr"] *= 0.25
    take_steps(adam, params, torch.ones(1, 1))
    assert params.item() == pytest.approx(-0.25)


@pytest.mark.parametrize("betas", [(0.9, 0.99), (0.999, 0.5), (0, 0), (0.9, 0.999999)])
def test_a_large_table_at_any_age(backend, betas):
    """The CPU takes the bias corrections of such a table from a list."""
    params = (_grid := tnn.Encoding(2, grid(log2_hashmap_size=14, base_resolution=200))).params
    exact = (_twin := reference_of(_grid)).params
    counts = torch.tensor([0, 1, 30, 1700, 16_990, 10**6, 2**31 - 1], dtype=torch.int32)
    counts, gradients = counts[torch.randint(7, params.shape)], sparse_gradients(params, 3)
    gradients[1, : len(params) // 2] = 1
    for each in (params, exact):
        adam = tnn.Adam([each], **{**SETTINGS, "betas": torch.tensor(betas).tolist()})
        take_steps(adam, each, torch.zeros_like(gradients[:1]))
        adam.state[each]["steps"].copy_(counts.clamp(max=2**31 - 9))
        take_steps(adam, each, gradients)
    assert_close(params, exact, 1e-5)


def test_a_compiled_step_equals_an_eager_one():
    def train(wrap):
        model, x = tnn.Network(3, 1, mlp(), device="cpu"), torch.linspace(0, 1, 27).view(9, 3)
        adam = tnn.Adam(model.parameters(), lr=0.01)
        trainer = tnn.Trainer(model, {})

        def step():
            adam.zero_grad()
            model(x).square().mean().backward()
            adam.step()
            trainer.training_step(x, x[:, :1])

        step = wrap(step)
        for _ in range(3):
            step()
        return model.params

    compiled = train(lambda step: torch.compile(step, backend="aot_eager"))
    assert_close(compiled, train(lambda step: step), 1e-5)


def test_a_programs_own_group_stays_in_step():
    group = {"params": [torch.ones(1, requires_grad=True)], "lr": 0.5}
    adam = tnn.Adam([group])
    adam.param_groups[0]["lr"] = 0.1  # as a scheduler does
    assert group["lr"] == 0.1
    group["lr"] = 0.5
    assert adam.state_dict()["param_groups"][0]["lr"] == 0.5


def test_an_old_pickle_goes_on_without_the_keys_that_it_ignored():
    state = tnn.Adam([torch.ones(1, requires_grad=True)]).__getstate__()
    state["defaults"] = {key: state["defaults"][key] for key in SETTINGS}
    state["param_groups"] = [{**state["param_groups"][0], "relative_decay": 0.5}]
    adam = tnn.Adam.__new__(tnn.Adam)
    with pytest.warns(UserWarning, match="drops the stored relative_decay"):
        adam.__setstate__(state)
    assert adam.param_groups[0]["relative_decay"] == 0
