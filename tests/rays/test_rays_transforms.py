"""The compositing calls under torch.compile and torch's other transforms."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support import assert_close
from tiny_dpcpp_nn import rays


def inputs(n_rays, device):
    indices = torch.randint(n_rays, (20 * n_rays,)).sort().values.to(device)
    starts = 0.02 * torch.arange(len(indices), device=device)
    sigmas, rgbs = 5 * torch.rand_like(starts), torch.rand(len(starts), 3, device=device).half()
    return sigmas.requires_grad_(), rgbs.requires_grad_(), starts, indices, n_rays


def loss(sigmas, rgbs, starts, indices, n_rays):
    ends, white = starts + 0.02, torch.ones_like(starts[:3])
    colours, _, depths, extras = rays.rendering(
        starts, ends, indices, n_rays, lambda *_: (rgbs, sigmas), render_bkgd=white
    )
    packed_info = rays.pack_info(indices, n_rays)
    weights, trans = rays.render_weight_from_alpha(extras["alphas"], packed_info)
    terms = (
        colours,
        depths,
        rays.accumulate_along_rays(weights, rgbs, indices, n_rays),
        rays.distortion(weights, starts, ends, indices, n_rays),
        rays.inclusive_sum(weights, packed_info) * rays.exclusive_prod(trans, indices=indices),
        rays.render_weight_from_density(*(x.view(4, -1) for x in (starts, ends, sigmas)))[0],
    )
    return sum(term.square().mean() for term in terms)


def assert_same_gradients(function, arguments):
    found = [function(*arguments), loss(*arguments)]
    assert_close(*found, 1e-5)
    for got, expected in zip(*(torch.autograd.grad(x, arguments[:2]) for x in found), strict=True):
        assert_close(got, expected, 2e-3 if got.dtype == torch.float16 else 1e-5)


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_one_graph_serves_any_number_of_samples(any_backend, launches, compiler):
    torch.compiler.reset()
    compiled = torch.compile(loss, backend=compiler, fullgraph=True, dynamic=True)
    assert_same_gradients(compiled, inputs(7, any_backend.device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_gradients(compiled, inputs(12, any_backend.device))
        launches.clear()
        compiled(*inputs(9, any_backend.device)).backward()
    assert (("CompositeBackward", any_backend.name) in launches) == (
        any_backend.name != "reference"
    )


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_compiled_calls_can_be_replayed(backend):
    torch.compiler.reset()
    compiled = torch.compile(loss, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        assert_same_gradients(compiled, inputs(7, backend.device))


def test_checkpointing_and_autocast(device):
    arguments = inputs(5, device)
    assert_same_gradients(lambda *x: checkpoint(loss, *x, use_reentrant=False), arguments)
    assert_same_gradients(torch.autocast(device.type)(loss), arguments)


def test_function_transforms(device):
    sigmas, *rest = inputs(5, device)
    (expected,) = torch.autograd.grad(loss(sigmas, *rest), sigmas)
    sigmas = sigmas.detach()
    gradients = torch.func.vmap(torch.func.grad(lambda x: loss(x, *rest)))(sigmas.expand(2, -1))
    assert_close(gradients[1], expected, 1e-5)
    _, slope = torch.func.jvp(lambda x: loss(x, *rest), (sigmas,), (expected,))
    assert_close(slope, expected @ expected, 1e-4)


def test_batched_gradients(device):
    sigmas, *rest = inputs(5, device)
    total, scales = loss(sigmas, *rest), torch.tensor([1.0, -3], device=device)
    (got,) = torch.autograd.grad(total, sigmas, scales, retain_graph=True, is_grads_batched=True)
    assert_close(got, scales[:, None] * torch.autograd.grad(total, sigmas)[0], 1e-5)


def test_float64_passes_gradcheck():
    sigmas, rgbs, starts, *rest = inputs(2, "cpu")
    doubles = [x.detach().double().requires_grad_() for x in (sigmas, rgbs, starts)]
    assert torch.autograd.gradcheck(lambda *x: loss(*x, *rest), doubles, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *x: loss(*x, *rest), doubles, fast_mode=True)
