"""torch.compile, torch.func, autocast, checkpointing, graph capture and streams."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import tiny_dpcpp_nn as tnn
from support import (
    MODULES,
    TOLERANCE,
    assert_close,
    draw_inputs,
    grid,
    make,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._autograd import operators as _ops


def gradients(function, module, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y.float().sin().sum(), (x, module.params))


def assert_all_close(got, expected, module):
    for a, b in zip(got, expected, strict=True):
        assert_close(a, b, 2 * TOLERANCE[module.dtype])


def check_compiled(module, compiler):
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend=compiler)
    for i, n_rows in enumerate((37, 101)):
        x = draw_inputs(module, n_rows)
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            assert_all_close(gradients(compiled, module, x), gradients(module, module, x), module)
            with torch.no_grad():
                assert_all_close([compiled(x)], [module(x)], module)


@pytest.mark.parametrize("kind", MODULES)
def test_compile_with_dynamic_batches(backend, kind):
    check_compiled(make(kind, backend), "inductor" if kind == "both" else "aot_eager")


@pytest.mark.parametrize("any_backend", ["reference"], indirect=True)
def test_compile_the_reference(any_backend, full):
    check_compiled(make("both", any_backend), "inductor" if full else "eager")


def test_compile_a_composed_module(backend):
    nested = [grid(n_dims_to_encode=2), grid(n_dims_to_encode=2)]
    config = {"otype": "Composite", "reduction": "Product", "nested": nested}
    module = tnn.NetworkWithInputEncoding(4, 2, config, mlp(264, 1, "Tanh"))
    check_compiled(randomize(module), "aot_eager")


def test_opcheck(backend):
    module = make("both", backend)
    key = module._plan.stage.key
    x = draw_inputs(module, 9).requires_grad_()
    y, features = _ops.forward(x, module.params, key, True)
    dy = torch.randn_like(y).requires_grad_()
    tolerances = {"atol": 1e-2, "rtol": 1e-2} if backend.is_gpu_code else {}
    for op, arguments in (
        (_ops.forward, (x, module.params, key, True)),
        (_ops.backward, (x, module.params, dy, None, features, key, True, False, False)),
    ):
        assert set(torch.library.opcheck(op, arguments, **tolerances).values()) == {"SUCCESS"}


def call(module):
    return lambda params, x: func.functional_call(module, {"params": params}, (x,)).double()


def loss(module):
    return lambda params, x: call(module)(params, x).sin().sum()


def dual(module, params, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.cos()))).tangent


def ensemble(params):
    return torch.stack([params, params / 2, -params])


TRANSFORMS = {
    "grad": lambda m, p, x: func.grad(loss(m))(p, x),
    "vmap": lambda m, p, x: func.vmap(m, 1)(torch.stack([x, x / 2], 1)),
    "vmap of rows": lambda m, p, x: func.vmap(m)(x),
    "ensemble": lambda m, p, x: func.vmap(call(m), (0, None))(ensemble(p), x),
    "per-sample grad": lambda m, p, x: func.vmap(func.grad(loss(m)), (None, 0))(p, x),
    "grad of vmap": lambda m, p, x: func.grad(lambda p: func.vmap(loss(m), (None, 0))(p, x).sum())(
        p
    ),
    "jacrev": lambda m, p, x: func.vmap(func.jacrev(m))(x),
    "jacrev to params": lambda m, p, x: func.jacrev(call(m))(p, x[0]),
    "jacrev twice": lambda m, p, x: func.jacrev(func.jacrev(loss(m), 1), 1)(p, x[0]),
    "jacrev thrice": lambda m, p, x: func.jacrev(func.jacrev(func.grad(loss(m), 1), 1), 1)(p, x[0]),
    "jvp": lambda m, p, x: func.jvp(call(m), (p, x), (p.sin(), x.cos()))[1],
    "hessian": lambda m, p, x: func.hessian(loss(m), 1)(p, x[0]),
    "jacfwd twice": lambda m, p, x: func.jacfwd(func.jacfwd(loss(m), 1), 1)(p, x[0]),
    "functionalize": lambda m, p, x: func.functionalize(m)(x),
    "functionalize of grad": lambda m, p, x: func.functionalize(func.grad(loss(m)))(p, x),
    "grad of functionalize": lambda m, p, x: func.grad(func.functionalize(loss(m)))(p, x),
    "functionalized vjp": lambda m, p, x: func.functionalize(func.vjp(loss(m), p, x)[1])(
        x.new_ones((), dtype=torch.float64)
    )[0],
    "linearize": lambda m, p, x: func.linearize(m, x)[1](x.cos()),
    "linearize to params": lambda m, p, x: func.linearize(lambda p: call(m)(p, x), p)[1](p.sin()),
    "linearize of grad": lambda m, p, x: func.linearize(func.grad(lambda x: loss(m)(p, x)), x)[1](
        x
    ),
    "chunked vmap": lambda m, p, x: func.vmap(m, chunk_size=2)(x),
    "jacrev of jacfwd": lambda m, p, x: func.jacrev(func.jacfwd(loss(m), 1), 1)(p, x[0]),
    "dual tensors": dual,
    "vectorized jacobian": lambda m, p, x: torch.autograd.functional.jacobian(m, x, vectorize=True),
}


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms(backend, kind, name):
    module = make(kind, backend)
    reference, x = reference_of(module), draw_inputs(module, 5)
    got = TRANSFORMS[name](module, module.params.detach(), x)
    expected = TRANSFORMS[name](reference, reference.params.detach(), x.cpu())
    assert_close(got, expected, 3 * TOLERANCE[module.dtype])


def test_an_empty_ensemble(backend):
    module = make("both", backend)
    y = func.vmap(call(module), (0, None))(ensemble(module.params)[:0], draw_inputs(module, 5))
    assert y.shape == (0, 5, 2)


def test_backward_through_a_transform(backend):
    def penalty(module, x):
        total = func.vmap(func.jacrev(module))(x).square().mean()
        return torch.autograd.grad(total, module.params)

    module = make("both", backend)
    x = draw_inputs(module, 9)
    assert_all_close(penalty(module, x), penalty(reference_of(module), x.cpu()), module)


@pytest.mark.parametrize("transform", [lambda f: f, func.jacrev, func.jacfwd, func.hessian])
def test_backward_through_vmap_makes_no_parameter_gradient_for_each_row(transform):
    module = tnn.Network(2, 1, mlp(64, 2, "Tanh", bias=True), device="cpu")
    x = draw_inputs(module, 200)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as trace:
        got = torch.autograd.grad(func.vmap(transform(module))(x).square().sum(), module.params)
    assert max(event.self_cpu_memory_usage for event in trace.events()) < len(x) * 64 * 64 * 4
    exact = reference_of(module).double()
    total = func.vmap(transform(exact))(x.double()).square().sum()
    assert_all_close(got, torch.autograd.grad(total, exact.params), module)


def test_compile_of_a_transform(backend):
    module = make("network", backend)
    function, x = func.vmap(func.jacrev(module)), draw_inputs(module, 9)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_all_close([compiled(x)], [function(x)], module)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(backend, reentrant):
    module = make("both", backend)
    x = draw_inputs(module, 33).requires_grad_()
    y = checkpoint(module, x, use_reentrant=reentrant)
    y.float().sin().sum().backward()
    assert_all_close((y, x.grad, module.params.grad), gradients(module, module, x), module)


def test_autocast_with_a_gradient_scaler(any_backend):
    device = any_backend.device
    module = make("both", any_backend)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), module, torch.nn.Linear(2, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    scaler = tnn.GradScaler(device.type, init_scale=2.0**22)
    x, losses = draw_inputs(module, 64), []
    for _ in range(50):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16):
            error = (model(x).float() - 1 - x[:, :1]).square().mean()
        scaler.scale(error).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(error.item())
    assert scaler.get_scale() < 2.0**22
    assert losses[-1] < losses[0] / 2
    plain = module(x)
    with torch.autocast(device.type, torch.bfloat16):
        assert torch.equal(module(x), plain)


@pytest.mark.parametrize("kind", MODULES)
def test_side_stream(backend, kind):
    if backend.device.type == "cpu":
        pytest.skip("the CPU has no streams")
    module, gpu = make(kind, backend), torch.get_device_module(backend.device)
    source = draw_inputs(module, 4099)
    expected = gradients(module, module, source)
    x, busy = torch.zeros_like(source), torch.ones(4096, 4096, device=backend.device)
    gpu.synchronize()
    with gpu.stream(gpu.Stream()):
        # A kernel on any other stream would read x before this late copy.
        got = gradients(module, module, x.copy_(source + 0 * (busy @ busy @ busy)[0, 0]))
    gpu.synchronize()
    assert_all_close(got, expected, module)


@pytest.mark.parametrize("kind", MODULES)
def test_cuda_graph(backend, kind):
    if backend.name != "cuda":
        pytest.skip("needs CUDA")
    module = make(kind, backend)
    x = draw_inputs(module, 4099)
    with torch.cuda.stream(torch.cuda.Stream()):
        gradients(module, module, x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = gradients(module, module, x)
    for _ in range(2):
        x.uniform_()
        randomize(module)
        graph.replay()
        assert_all_close(got, gradients(module, module, x), module)


def test_vmap_over_an_empty_batch():
    module = MODULES["both"]()
    for function in (module, module.to_torch()):
        assert torch.func.vmap(function)(torch.rand(0, 3, device=module.device)).shape == (0, 2)
