"""What any torch.nn.Module does."""

import copy
import gc
import pickle
import weakref

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import MODULES, TOLERANCE, assert_close, derivatives, draw_inputs, grid, make, mlp


@pytest.fixture(params=MODULES)
def module(request, any_backend):
    return make(request.param, any_backend)


def test_attributes(backend):
    module = tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(), 7)
    assert (module.n_input_dims, module.n_output_dims, module.seed) == (3, 2, 7)
    assert (module.encoding_config, module.network_config) == (grid(), mlp())
    assert (module.width, module.n_hidden_layers, module.device) == (32, 2, backend.device)
    expected = (torch.float16, 128) if backend.is_gpu_code else (torch.float32, 1)
    assert (module.dtype, module.loss_scale) == expected
    assert list(module.state_dict()) == ["params"]
    assert (module.params.dtype, module.params.dim()) == (torch.float32, 1)
    assert f"backend='{backend.name}'" in repr(module)
    module.jit_fusion, module.loss_scale = tnn.supports_jit_fusion(), 4
    assert (module.jit_fusion, module.loss_scale) == (True, 4)
    encoding_dtype = torch.float16 if backend.name == "cuda" else torch.float32
    assert tnn.Encoding(3, grid()).dtype == encoding_dtype
    tnn.free_temporary_memory()


def test_seeds(any_backend):
    def params(seed):
        return MODULES["both"](seed=seed).params

    state = torch.get_rng_state()
    assert torch.equal(params(1), params(1))
    assert not torch.equal(params(1), params(2))
    assert torch.equal(torch.get_rng_state(), state)
    first, second = params(None), params(None)
    torch.set_rng_state(state)
    assert torch.equal(params(None), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (2, 0, 4), (1, 2, 1, 3)])
def test_leading_dimensions(module, shape):
    x = torch.rand(*shape, 3, device=module.device, requires_grad=True)
    y = module(x)
    assert y.shape == (*shape, module.n_output_dims)
    assert torch.equal(y.reshape(-1, y.shape[-1]), module(x.reshape(-1, 3)))
    y.sum().backward()
    assert x.grad.shape == x.shape
    assert bool(module.params.grad.any()) == (x.numel() > 0)


LAYOUTS = {
    "transposed": lambda x: x.T.contiguous().T,
    "wide rows": lambda x: torch.cat([x, x[:, :2]], 1)[:, : x.shape[1]],
    "every other column": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "misaligned": lambda x: torch.cat([x[0, :1], x.flatten()])[1:].view(x.shape),
    "one row repeated": lambda x: x[:1].expand_as(x),
    "one value repeated": lambda x: x[0, 0].expand_as(x),
    "half": torch.Tensor.half,
    "bfloat16": torch.Tensor.bfloat16,
    "double": torch.Tensor.double,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_dtypes_of_inputs(module, layout):
    x = LAYOUTS[layout](draw_inputs(module, 35))
    dy = LAYOUTS[layout](torch.randn(35, module.n_output_dims).to(module.device, module.dtype))
    expected = derivatives(module, x.float().contiguous(), dy.contiguous())
    got = derivatives(module, x, dy)
    assert got["dx"].dtype == x.dtype
    tolerance = max(TOLERANCE[module.dtype], TOLERANCE.get(x.dtype, 0))
    for name, value in got.items():
        assert_close(value, expected[name], tolerance, name)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies(module, clone):
    module.note = "kept"
    x, twin = draw_inputs(module, 9), clone(module)
    assert (twin.backend, twin.note) == (module.backend, "kept")
    assert twin.params.data_ptr() != module.params.data_ptr()
    assert torch.equal(twin(x), module(x))


def test_share_memory(module):
    x = draw_inputs(module, 9)
    y = module(x)
    assert module.share_memory().params.is_shared()
    assert torch.equal(module(x), y)


def test_half_and_back(module):
    x = draw_inputs(module, 9)
    y, name = module(x), module.backend
    halved = module.half()(x.half())
    halved.sum().backward()
    assert {halved.dtype, module.dtype, module.params.grad.dtype} == {torch.float16}
    assert module.backend == name
    assert_close(module(x), y, TOLERANCE[torch.float16])
    assert (module.double()(x).dtype, module.backend) == (torch.float64, "reference")
    assert (module.float()(x).dtype, module.backend) == (y.dtype, name)


def test_params_stored_in_the_compute_dtype(backend):
    module = make("network", backend, dtype=torch.float16, store_params_as_full_precision=False)
    module(draw_inputs(module, 9)).sum().backward()
    assert module.params.dtype == module.params.grad.dtype == torch.float16


def test_made_on_the_meta_device(backend):
    module, source = MODULES["both"](device="meta"), make("both", backend)
    assert module(torch.empty(4, 3, device="meta")).shape == (4, 2)
    module.to_empty(device=backend.device).load_state_dict(source.state_dict())
    x = draw_inputs(source, 9)
    assert module.backend == backend.name
    assert torch.equal(module(x), source(x))


def test_hooks(module):
    seen = []
    module.register_full_backward_hook(lambda _, dx, dy: seen.append((dx[0].shape, dy[0].shape)))
    module.params.register_hook(torch.zeros_like)
    y = module(draw_inputs(module, 9).requires_grad_())
    y.sum().backward()
    assert seen == [((9, 3), y.shape)]
    assert not module.params.grad.any()


def test_two_calls_and_two_backward_passes_in_eval_mode(module):
    a, b = draw_inputs(module.eval(), 9), draw_inputs(module, 35)
    total = module(a).mul_(2).sum() + module(b).sum()
    total.backward(retain_graph=True)
    total.backward()
    both = torch.cat([a, a, b])
    (expected,) = torch.autograd.grad(2 * module(both).sum(), module.params)
    assert_close(module.params.grad, expected, TOLERANCE[module.dtype])


def test_changing_params_before_backward_is_an_error(backend):
    module = make("both", backend)
    y = module(draw_inputs(module, 9))
    module.weights()[0].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_writes_to_params_data_take_effect(module):
    x = draw_inputs(module, 9)
    with torch.inference_mode():
        assert module(x).any()
    module.params.data.zero_()
    assert not module(x).any()


def test_a_graph_outlives_its_module(backend):
    module = make("both", backend)
    x = draw_inputs(module, 9).requires_grad_()
    y, gone = module(x), weakref.ref(module)
    del module
    gc.collect()
    y.sum().backward()
    assert gone() is None
    assert x.grad.any()


def test_a_tensor_subclass(backend):
    class Tagged(torch.Tensor):
        pass

    module = make("both", backend)
    x = draw_inputs(module, 9)
    y = module(x.as_subclass(Tagged))
    y.sum().backward()
    assert type(y) is Tagged
    assert torch.equal(y, module(x))
    assert module.params.grad.any()


def test_an_encoding_with_no_features(any_backend):
    module = tnn.Encoding(3, {"otype": "Empty"})
    assert module(draw_inputs(module, 9)).shape == (9, 0)
    padded = tnn.Encoding(3, {"otype": "Empty"}, n_output_dims=2)
    assert padded(draw_inputs(module, 1)).tolist() == [[1, 1]]
