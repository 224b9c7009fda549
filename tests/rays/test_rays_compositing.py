"""Weights, sums, scans and distortion, against a loop over the rays in float64."""

import random

import pytest
import torch

from support import assert_close
from tiny_dpcpp_nn import rays

SCANS = ("inclusive_sum", "exclusive_sum", "inclusive_prod", "exclusive_prod")


def products_before(factors):
    return torch.cat([factors.new_ones(1), factors]).cumprod(0)[:-1]


def by_definition(counts, starts, ends, values, rgbs, background, is_density):
    rows = []
    columns = [x.split(counts) for x in (starts, ends, values, rgbs)]
    for t0, t1, value, rgb, behind in zip(*columns, background, strict=True):
        alpha = 1 - torch.exp(-value * (t1 - t0)) if is_density else value
        trans, middle = products_before(1 - alpha), (t0 + t1) / 2
        weight = trans * alpha
        opacity, sums = weight.sum(0, keepdim=True), weight @ rgb
        depth = weight @ middle / opacity.clamp(min=2**-23)
        pairs = weight @ (middle[:, None] - middle).abs() @ weight
        distortion = pairs + (weight**2 * (t1 - t0)).sum(0, keepdim=True) / 3
        by_ray = (sums + (1 - opacity) * behind, opacity, depth, sums, distortion)
        rows.append((*(x[None] for x in by_ray), weight, trans, alpha))
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def by_library(counts, starts, ends, values, rgbs, background, is_density):
    indices, n = indices_of(counts, starts.device), len(counts)
    field = {"rgb_sigma_fn" if is_density else "rgb_alpha_fn": lambda *_: (rgbs, values)}
    *pictures, extras = rays.rendering(starts, ends, indices, n, render_bkgd=background, **field)
    weights = extras["weights"]
    sums = rays.accumulate_along_rays(weights, rgbs, indices, n)
    distortion = rays.distortion(weights, starts, ends, indices, n)
    return *pictures, sums, distortion, weights, extras["trans"], extras["alphas"]


def indices_of(counts, device):
    return torch.repeat_interleave(torch.tensor(counts)).to(device)


def draw(counts, n_channels=3, high=9.0):
    starts = torch.cat([1 + 0.03 * torch.arange(n) for n in counts])
    n = len(starts)
    ends, values = starts + 0.01 + 0.02 * torch.rand(n), high * (0.01 + 0.99 * torch.rand(n))
    return [starts, ends, values, torch.rand(n, n_channels), torch.rand(len(counts), n_channels)]


def derivatives(function, inputs, order=1):
    """The results, the gradients of a random sum of them, and those of a random sum of these."""
    generator = torch.Generator().manual_seed(1)
    inputs = [x.detach().requires_grad_() for x in inputs]
    found = last = list(function(*inputs))
    for i in range(order):
        total = sum((x * torch.rand(x.shape, generator=generator).to(x)).sum() for x in last)
        last = torch.autograd.grad(
            total, inputs, create_graph=i < order - 1, materialize_grads=True
        )
        found = [*found, *last]
    return found


def assert_same(ours, theirs, inputs, device, order=1, tolerance=2e-5):
    got = derivatives(ours, [x.to(device) for x in inputs], order)
    expected = derivatives(theirs, [x.double() for x in inputs], order)
    for i, (a, b) in enumerate(zip(got, expected, strict=True)):
        rounding = torch.finfo(a.dtype).eps if a.itemsize == 2 else 0
        assert_close(a, b, tolerance + 2 * rounding, f"result {i}")


def assert_renders(counts, inputs, is_density, device, **options):
    assert_same(
        lambda *x: by_library(counts, *x, is_density),
        lambda *x: by_definition(counts, *x, is_density),
        inputs,
        device,
        **options,
    )


@pytest.mark.parametrize("seed", range(6))
def test_drawn_rays_render_by_the_definition(device, seed):
    choose, is_density = random.Random(seed).choice, seed % 2 == 0
    counts = [
        choose([0, 0, 1, 2, 15, 16, 17, 31, 32, 33, 64, 97, 300]) for _ in range(1 + 4 * seed)
    ]
    counts[choose(range(len(counts)))] += 5
    inputs = draw(counts, (3, 1, 4, 7, 2, 3)[seed], 9 if is_density else 0.2)
    assert_renders(counts, inputs, is_density, device, order=1 + seed // 2 % 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_networks_columns_are_taken_as_they_come(device, dtype):
    counts = [40, 0, 7]
    starts, ends, sigmas, rgbs, background = draw(counts)
    output = torch.cat([sigmas[:, None], rgbs, rgbs], 1).to(dtype)

    def split(function):
        return lambda t0, t1, y, b: function(counts, t0, t1, y[:, 0], y[:, 1:4], b, True)

    inputs = [starts, ends, output, background]
    assert_same(split(by_library), split(by_definition), inputs, device)


def test_every_16_bit_value_is_read_and_written_exactly(device):
    for dtype in (torch.float16, torch.bfloat16):
        x = torch.arange(-(2**15), 2**15).short().view(dtype)
        x = x[x.isfinite() & ((x.abs() > 1e-30) | (x == 0))].to(device).requires_grad_()
        y = rays.inclusive_sum(x[:, None])
        assert torch.equal(y[:, 0], x.float())
        dy = y.detach() * (1 + torch.randint_like(y, 9) * torch.finfo(dtype).eps / 8)
        assert torch.equal(torch.autograd.grad(y, x, dy)[0], dy[:, 0].to(dtype))


@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_are_right_at_an_alpha_of_one(device, order):
    counts = [50, 3, 1, 4]
    inputs = draw(counts, high=0.1)
    inputs[2][[20, 40, 50, 53]] = 1
    assert_renders(counts, inputs, False, device, order=order)


def test_an_infinite_density_is_opaque(device):
    starts = torch.arange(3.0, device=device)
    sigmas = torch.tensor([0, torch.inf, 1], device=device, dtype=torch.float16).requires_grad_()
    weights, _, _ = rays.render_weight_from_density(starts, starts + 1, sigmas)
    assert weights.tolist() == [0, 1, 0]
    assert torch.autograd.grad(weights[1], sigmas)[0].tolist() == [-1, 0, 0]


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize("order", [1, 2])
def test_scans_with_zeros_in_every_layout(device, name, order):
    x = 0.8 + 0.4 * torch.rand(2, 3, 70)
    x[0, 0, 35] = x[0, 1, 0] = x[1, 2, 69] = x[1, 0, [3, 40]] = 0

    def defined(x):
        is_sum = name.endswith("sum")
        padded = torch.nn.functional.pad(x, (1, 0), value=float(not is_sum))
        through = padded.cumsum(-1) if is_sum else padded.cumprod(-1)
        y = through[..., 1:] if name.startswith("inclusive") else through[..., :-1]
        return y**2, y.flatten() ** 2, y.flatten() ** 2

    def scanned(x):
        scan, indices = getattr(rays, name), indices_of([70, 0, 70, 70, 70, 70, 70], device)
        found = (
            scan(x),
            scan(x.flatten(), indices=indices),
            scan(x.flatten(), rays.pack_info(indices)),
        )
        return [y**2 for y in found]

    assert_same(scanned, defined, [x], device, order)


def test_rows_equal_packed_rays(device):
    inputs = [x.to(device) for x in draw([20] * 6)]
    packed = rays.composite(
        *inputs[:4], ray_indices=indices_of([20] * 6, device), background=inputs[4][0]
    )
    rows = rays.composite(
        *(x.unflatten(0, (2, 3, 20)) for x in inputs[:4]), background=inputs[4][0]
    )
    assert (rows.colours.shape, rows.depths.shape) == ((2, 3, 3), (2, 3, 1))
    for a, b in zip(rows, packed, strict=True):
        assert_close(a.reshape(b.shape), b, 1e-6)


def test_padding_has_no_weight_and_no_gradient(device):
    starts, ends, sigmas, rgbs, _ = (x.to(device).requires_grad_() for x in draw([90]))
    packed_info = torch.tensor([[50, 10], [0, 0], [5, 40]], device=device)
    found = rays.composite(starts, ends, sigmas, rgbs, packed_info)
    alone = rays.composite(*(x[5:45] for x in (starts, ends, sigmas, rgbs)))
    assert_close(found.colours[2], alone.colours, 1e-6)
    gradients = torch.autograd.grad(found.colours.sum() + found.weights.sum(), (sigmas, rgbs))
    for values in (found.weights, found.trans, *gradients):
        assert values[5:45].all() and values[50:60].all()
        assert not (values[:5].any() or values[45:50].any() or values[60:].any())


@pytest.mark.parametrize("n_rays", [0, 3])
def test_no_samples_give_the_background(device, n_rays):
    empty = torch.zeros(0, device=device, requires_grad=True)
    background = torch.ones(3, device=device, requires_grad=True)
    indices = empty.long()
    colours, opacities, depths, _ = rays.rendering(
        empty, empty, indices, n_rays, lambda *_: (empty.view(0, 3), empty), None, background
    )
    assert colours.tolist() == [[1] * 3] * n_rays
    assert opacities.tolist() == depths.tolist() == [[0]] * n_rays
    (colours.sum() + rays.distortion(empty, empty, empty, indices, n_rays).sum()).backward()
    assert background.grad.tolist() == [n_rays] * 3 and empty.grad.shape == (0,)
    assert rays.exclusive_prod(empty, indices=indices).shape == (0,)
    assert rays.accumulate_along_rays(empty.view(n_rays, 0)).tolist() == [[0]] * n_rays


@pytest.mark.parametrize("background", [1, [1, 1, 1], torch.ones(1, 3), torch.ones(2, 1).half()])
def test_a_background_is_broadcast(background):
    nothing = torch.zeros(2, 4)
    found = rays.composite(nothing, nothing, nothing, torch.rand(2, 4, 3), background=background)
    assert found.colours.tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_masks_and_labels_are_accumulated(dtype):
    values = torch.tensor([[1, 0], [1, 1]], dtype=dtype)
    assert rays.accumulate_along_rays(torch.tensor([0.5, 0.25]), values).tolist() == [0.75, 0.25]


def test_results_may_be_changed_in_place(device):
    starts, ends, sigmas, rgbs, _ = (x.to(device).requires_grad_() for x in draw([9]))
    indices = indices_of([9], device)
    found = rays.composite(starts, ends, sigmas, rgbs, ray_indices=indices)
    (expected,) = torch.autograd.grad(2 * found.depths, sigmas, retain_graph=True)
    outputs = torch.ones(1, 3, device=device)
    rays.accumulate_along_rays_(found.weights, rgbs, indices, outputs)
    assert_close(outputs, 1 + found.colours, 1e-6)
    assert_close(torch.autograd.grad(found.depths.mul_(2), sigmas)[0], expected, 1e-6)


def test_the_same_call_gives_the_same_bits(device):
    counts = [50, 300, 0, 7] * 20
    inputs = [x.to(device) for x in draw(counts)]
    runs = [derivatives(lambda *x: by_library(counts, *x, True), inputs) for _ in range(2)]
    assert all(torch.equal(a, b) for a, b in zip(*runs, strict=True))


def test_rendering_is_one_kernel_each_way(backend, launches):
    starts, ends, sigmas, rgbs, background = (x.to(backend.device) for x in draw([5, 6]))
    packed_info = torch.tensor([[0, 5], [5, 6]], device=backend.device)
    found = rays.composite(
        starts, ends, sigmas.requires_grad_(), rgbs, packed_info, None, 2, background
    )
    found.colours.sum().backward()
    assert launches == [("Composite", backend.name), ("CompositeBackward", backend.name)]


@pytest.mark.parametrize("n_channels", [1, 3, 6, 32, 75])
@pytest.mark.parametrize("run_length", [1, 5, 46])
def test_sums_take_indices_in_any_order(device, n_channels, run_length):
    indices = torch.randint(9, (70,)).repeat_interleave(run_length)

    def defined(weights, values):
        return [values.new_zeros(11, n_channels).index_add(0, indices, weights[:, None] * values)]

    def summed(weights, values):
        return [rays.accumulate_along_rays(weights, values, indices.to(device), 11)]

    inputs = [torch.rand(len(indices)), torch.rand(len(indices), n_channels)]
    assert_same(summed, defined, inputs, device, order=1 + run_length % 2)
    ones, cycle = torch.ones(6, device=device), torch.tensor([2, 1, 0] * 2, device=device)
    assert rays.accumulate_along_rays(ones, None, cycle).tolist() == [[2]] * 3


def test_rays_may_come_in_any_order(device):
    counts, order = [40, 0, 7, 33], torch.tensor([2, 3, 0, 1], device=device)
    inputs, indices = [x.to(device) for x in draw(counts)[:4]], indices_of(counts, device)
    expected = rays.composite(*inputs, None, indices, 4)
    for where in ((None, order[indices], 4), (rays.pack_info(order[indices], 4),)):
        got = rays.composite(*inputs, *where)
        assert torch.equal(got.colours[order], expected.colours)
        assert torch.equal(got.weights, expected.weights)
