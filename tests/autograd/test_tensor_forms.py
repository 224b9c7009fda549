"""Every form of tensor that torch can pass gives the result of a plain one, or is refused."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, draw_inputs, make, mlp, randomize


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("n_calls", [1, 2])
def test_an_unsigned_distance_field(backend, kind, n_calls):
    """The second derivative of abs is a zero with no memory, and cat hands on slices of it."""

    def gradient(model, x):
        distance = torch.cat([model(x / (i + 1)) for i in range(n_calls)]).abs()
        (normal,) = torch.autograd.grad(distance.sum(), x, create_graph=True)
        return torch.autograd.grad((normal.norm(dim=1) - 1).square().mean(), x)[0]

    module = make(kind, backend, output_dtype=torch.float32)
    x = draw_inputs(module, 8).requires_grad_()
    assert_close(gradient(module, x), gradient(module.to_torch(), x), 2 * TOLERANCE[module.dtype])


class Subclass(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """Holds its values in another tensor, as DTensor does."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.inner, (args, kwargs or {}))
        return function(*args, **kwargs)


def zeros_with_no_memory(tensor, n_skipped=0):
    shape = (len(tensor) + n_skipped, *tensor.shape[1:])
    return torch._efficientzerotensor(shape, dtype=tensor.dtype, device=tensor.device)[n_skipped:]


def in_a_larger_buffer(tensor):
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


# Each gives a tensor of the same shape, and all but the zeros and the expansions the same values.
FORMS = {
    "zeros": zeros_with_no_memory,
    "a slice of zeros": lambda t: zeros_with_no_memory(t, 16),
    "negated": lambda t: torch._neg_view(-t),
    "imaginary": lambda t: torch.complex(t.float(), -t.float()).conj().imag.to(t.dtype),
    "strided": lambda t: torch.stack([t, t], -1)[..., 0],
    "transposed": lambda t: t.t().contiguous().t(),
    "offset": in_a_larger_buffer,
    "one row": lambda t: t[:1].expand_as(t),
    "one value": lambda t: t.flatten()[0].expand_as(t),
    "overlapping": lambda t: t.as_strided(t.shape, [1] * t.dim()),
    "subclass": lambda t: t.as_subclass(Subclass),
    "wrapper": Wrapper,
}
GRADIENT_FORMS = {**FORMS, "sparse": torch.Tensor.to_sparse}


def plain(tensor):
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device) + tensor


def results(module, x, params, dy, v):
    x, params = x.detach().requires_grad_(), params.detach().requires_grad_()
    y = torch.func.functional_call(module, {"params": params}, (x,))
    dx, dparams = torch.autograd.grad(y, (x, params), dy, create_graph=True)
    return y, dx, dparams, *torch.autograd.grad(dx, (x, params), v)


def draw_arguments(module):
    x = draw_inputs(module, 9)
    dy = torch.randn(9, module.n_output_dims).to(x.device, module.output_dtype) / 16
    return {"x": x, "params": module.params.detach().clone(), "dy": dy, "v": x.cos() / 16}


def make_any(kind, backend):
    if kind in MODULES:
        return make(kind, backend)
    if not backend.is_gpu_code:
        pytest.skip("on a CPU, wide layers are torch's own")
    module = randomize(tnn.Network(3, 2, mlp(264, 2, "SiLU")))
    assert module.backend == f"{backend.name}+matmul"
    return module


@pytest.mark.parametrize("kind", [*MODULES, "wide"])
@pytest.mark.parametrize("name", ["x", "params", "dy", "v"])
def test_each_form_gives_the_plain_result(backend, kind, name):
    module = make_any(kind, backend)
    arguments = draw_arguments(module)
    for form, change in (FORMS if name in ("x", "params") else GRADIENT_FORMS).items():
        changed = change(arguments[name])
        expected = results(module, **{**arguments, name: plain(changed)})
        for got, wanted in zip(
            results(module, **{**arguments, name: changed}), expected, strict=True
        ):
            assert_close(plain(got), wanted, TOLERANCE[module.dtype], form)


@pytest.mark.parametrize("name", ["x", "params", "dy", "v"])
@pytest.mark.parametrize("n_bytes", [0, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("kind", ["both", "wide"])
def test_a_storage_that_has_shrunk_is_refused(backend, kind, name, n_bytes, dtype):
    """Sharded training frees a tensor's memory this way."""
    module = make_any(kind, backend)
    arguments = draw_arguments(module)
    if name in ("x", "params"):
        arguments[name] = arguments[name].to(dtype)
    elif dtype != torch.float32:
        pytest.skip("autograd decides this dtype")
    arguments[name].untyped_storage().resize_(n_bytes)
    with pytest.raises(ValueError, match=f"{name} has .* but a storage of {n_bytes} bytes"):
        results(module, **arguments)


def test_an_input_made_in_inference_mode(backend):
    module = make("both", backend)
    x = draw_inputs(module, 9)
    with torch.inference_mode():
        assert torch.equal(module(x.clone()), module(x))


def stepped(params, gradient):
    params = params.detach().requires_grad_()
    params.grad = gradient
    optimizer = tnn.Adam([params], 0.1, l2_reg=0.5)
    for _ in range(2):
        optimizer.step()
    return plain(params.detach())


@pytest.mark.parametrize("form", GRADIENT_FORMS)
def test_each_form_of_gradient_in_adam(any_backend, form):
    params, gradient = torch.randn(2, 6, 5, device=any_backend.device)
    gradient = GRADIENT_FORMS[form](gradient)
    assert torch.equal(stepped(params.clone(), gradient), stepped(params.clone(), plain(gradient)))


@pytest.mark.parametrize("form", ["negated", "strided", "transposed", "offset", "wrapper"])
def test_each_form_of_parameter_in_adam(any_backend, form):
    params, gradient = torch.randn(2, 6, 5, device=any_backend.device)
    assert torch.equal(stepped(FORMS[form](params.clone()), gradient), stepped(params, gradient))


@pytest.mark.parametrize("name", ["parameter", "gradient", "steps"])
def test_adam_refuses_a_storage_that_has_shrunk(any_backend, name):
    params = torch.ones(4096, device=any_backend.device, requires_grad=True)
    params.grad = torch.ones_like(params)
    optimizer = tnn.Adam([params])
    optimizer.step()
    tensors = {"parameter": params, "gradient": params.grad, **optimizer.state[params]}
    tensors[name].untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="but a storage of 8 bytes"):
        optimizer.step()


@pytest.mark.parametrize("name", ["x", "target", "params"])
@pytest.mark.parametrize("params_dtype", [torch.float32, torch.float64], ids=["direct", "autograd"])
def test_a_trainer_refuses_a_storage_that_has_shrunk(name, params_dtype):
    module = MODULES["both"](device="cpu").to(params_dtype)
    trainer = tnn.Trainer(module, {"optimizer": {"otype": "Lookahead"}})
    batch = {"x": torch.rand(4, 5, 3).transpose(0, 1), "target": torch.rand(5, 4, 2).half()}
    module.params.grad = torch.ones_like(module.params)
    {**batch, "params": module.params}[name].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="but a storage of 0 bytes"):
        trainer.optimizer.step() if name == "params" else trainer.training_step(**batch)
