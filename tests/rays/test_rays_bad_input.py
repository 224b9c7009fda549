"""On the CPU, bad indices are refused. A GPU cannot look without a wait, and must survive."""

import pytest
import torch

from tiny_dpcpp_nn import rays
from tiny_dpcpp_nn._backends.operation import OPERATIONS
from tiny_dpcpp_nn.rays import _arguments, _packing

RAY_OPERATIONS = [name for name in OPERATIONS if not name.startswith(("Adam", "Loss"))]
# Those in which some other argument tells every size of every tensor.
FULLY_SIZED = ["Composite", "Accumulate", "AccumulateByIndex", "Scan", "Distortion"]
FULLY_SIZED += [f"{name}Backward" for name in FULLY_SIZED]
FULLY_SIZED.remove("Scan")
FULLY_SIZED += ["Resample", "IntersectBoxes", "PackGrid", "CountSamples", "PlaceSamples"]
FULLY_SIZED += ["CountVisible", "CopyVisible", "RayGradients", "RayLoss"]
WILD = [-(2**63), -(2**40), -7, -1, 0, 1, 5, 100, 10**6, 2**31, 2**40, 2**63 - 1]


@pytest.mark.parametrize("name", RAY_OPERATIONS)
def test_wild_values_stay_in_bounds(backend, launches, name):
    """compute-sanitizer sees what this does not."""
    operation = OPERATIONS[name]
    floats = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1e30, -1e30, 1e-40])
    example = operation.example(backend.device)
    for position, tensor in enumerate(example):
        if isinstance(tensor, torch.Tensor):
            wild = floats if tensor.is_floating_point() else torch.tensor(WILD)
            values = wild[torch.randint(len(wild), tensor.shape)].to(tensor)
            arguments = list(example)
            arguments[position] = values.where(
                torch.rand(tensor.shape).to(tensor.device) < 0.3, tensor
            )
            operation(*arguments)
    assert operation.find_fault(operation.backend([example[0]])) is None
    assert set(launches) == {(name, backend.name)}


@pytest.mark.parametrize("name", FULLY_SIZED)
def test_every_size_is_checked(backend, name):
    operation = OPERATIONS[name]
    example = operation.example(backend.device)
    free = {
        "Accumulate": (1, 1),
        "AccumulateByIndex": (1, 1),
        "IntersectBoxes": (2, 0),
        "CountVisible": (2, 0),
    }.get(name)
    for position, tensor in enumerate(example):
        for axis in range(tensor.dim() if isinstance(tensor, torch.Tensor) else 0):
            if (position, axis) == free or (name == "PackGrid" and position == 0 and axis):
                continue
            arguments = list(example)
            arguments[position] = tensor.narrow(axis, 0, tensor.shape[axis] // 2)
            with pytest.raises(ValueError, match="must have"):
                operation(*arguments)


@pytest.fixture
def unchecked(monkeypatch):
    """Skips the host's look at the indices, as on a GPU."""
    for module in (_arguments, _packing, rays._cameras):
        monkeypatch.setattr(module, "is_free_to_read", lambda _: False)
    monkeypatch.setattr(_packing, "_runs_of", _packing.find_runs_op)
    monkeypatch.setattr(
        _packing,
        "_packed_info_of",
        lambda x, n: _packing.pack_info_op(x, n, None, _packing.find_runs_op(x, n)),
    )


def calls_along_rays(x, indices, n_rays, packed_info=None):
    where = {"ray_indices": indices, "n_rays": n_rays, "packed_info": packed_info}
    return [
        *rays.composite(x, 2 * x, x, x[:, None].repeat(1, 5), **where),
        *rays.composite(x, 2 * x, x, x[:, None], **where),
        *rays.render_weight_from_alpha(x / 2, **where),
        rays.distortion(x, x, 2 * x, **where),
    ]


@pytest.mark.parametrize("indices", [[0, 2, 1, 2], [-1, 0, 1, 2], [0, 1, 2, 5], [0, 1, 0, 1]])
def test_bad_indices_never_give_a_plausible_result(device, unchecked, indices):
    indices, x = torch.tensor(indices, device=device), torch.ones(4, device=device)
    packed_info = rays.pack_info(indices, 5)
    found = calls_along_rays(x.requires_grad_(), indices, 5)
    found += calls_along_rays(x, None, None, packed_info)
    found += [rays.exclusive_sum(x, packed_info), rays.exclusive_prod(x, packed_info)]
    for i, result in enumerate(found):
        assert result.isnan().all(), i
        assert torch.autograd.grad(result.sum(), x, retain_graph=True)[0].isnan().all(), i


@pytest.mark.parametrize("indices", [[0, 2, 1, 2], [-1, 0, 1, 2], [0, 1, 2, 3]])
def test_the_host_refuses_bad_indices(indices):
    for call in (rays.pack_info, lambda *x: rays.distortion(ONES, ONES, ONES, *x)):
        with pytest.raises(ValueError, match=r"ray_indices must (be sorted|count the 3 rays)"):
            call(torch.tensor(indices), 3)


def test_a_packed_info_past_the_samples_taints_its_ray(device, unchecked):
    x, packed_info = torch.ones(4, device=device), torch.tensor([[0, 2], [2, 3]], device=device)
    sums = rays.accumulate_along_rays(x, packed_info=packed_info)
    edges, samples = rays.importance_sampling(rays.RayIntervals(x, packed_info), x, 3)
    for result in (sums, edges.vals, samples.vals):
        assert result[0].isfinite().all() and result[1].isnan().all()
    keys = rays.RayIntervals(x, packed_info)
    assert rays.searchsorted(keys, keys)[1].tolist() == [1, 1, 4, 4]


@pytest.mark.parametrize("wrong", [-1, 3, 2**40])
@pytest.mark.parametrize("n_shared", [8, 9])
def test_an_index_out_of_range_gives_nan(device, unchecked, wrong, n_shared):
    indices, x = torch.tensor([1, wrong, 1], device=device), torch.ones(3, 16, device=device)
    sums = rays.accumulate_along_rays(x[:, 0], None, indices, 3)[:, 0]
    assert sums[1] == 2 and sums.isnan().sum() == 1 and sums.nansum() == 2
    densities, joined = rays.join_features(x, x[:, :n_shared].contiguous(), indices)
    sizes = torch.tensor([[3, 1]] * 3, device=device)
    cameras = rays.Cameras(torch.eye(4, device=device)[:3].repeat(3, 1, 1), sizes, sizes, sizes)
    for result in (densities, joined[:, 16:], cameras.rays(0, indices), cameras.rays(indices, 0)):
        assert result[1].isnan().all() and result[::2].isfinite().all()


ONES, INDICES = torch.ones(4), torch.tensor([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: rays.inclusive_sum(ONES, torch.tensor([[0, 2], [2, 3]])),
            "ray 1 3 samples from 2",
        ),
        (lambda: rays.inclusive_sum(ONES, torch.tensor([[0, -1]])), "ray 0 -1 samples"),
        (lambda: rays.inclusive_sum(ONES, torch.tensor([0, 4])), r"packed_info must have shape"),
        (lambda: rays.inclusive_sum(ONES[:, None], indices=INDICES), "must be flat"),
        (
            lambda: rays.inclusive_sum(ONES, indices=INDICES[1:]),
            r"ray_indices .* \[4\], but has \[3\]",
        ),
        (lambda: rays.render_weight_from_density(ONES, ONES[1:], ONES), "t_ends must have shape"),
        (
            lambda: rays.render_weight_from_alpha(ONES, prefix_trans=ONES[:, None]),
            r"prefix_trans must have shape \[4\], .* but has \[4, 1\]",
        ),
        (
            lambda: rays.composite(ONES, ONES, ONES, torch.ones(4, 3), background=ONES),
            r"background must have shape \[3\]",
        ),
        (
            lambda: rays.OccGridEstimator([0, 0, 0, 1, 1, 1], 4).sampling(
                *torch.ones(2, 4, 3), t_min=ONES[:, None]
            ),
            r"t_min must have shape \[4\]",
        ),
        (lambda: rays.accumulate_along_rays(ONES, None, INDICES, 1), "out of range"),
        (lambda: rays.accumulate_along_rays(ONES, ONES, INDICES, 2), "dimension of channels"),
        (lambda: rays.accumulate_along_rays_(ONES, None, INDICES, torch.ones(2, 3)), "outputs"),
        (lambda: rays.rendering(ONES, ONES, INDICES, 2), "needs rgb_sigma_fn or rgb_alpha_fn"),
        (
            lambda: rays.rendering(ONES, ONES, INDICES, 2, lambda *_: (ONES, ONES[:, None])),
            r"sigmas must have shape \[4\], but has \[4, 1\]",
        ),
        (lambda: rays.importance_sampling(rays.RayIntervals(ONES), ONES, 0), "at least 1"),
        (lambda: rays.importance_sampling(rays.RayIntervals(ONES), ONES[1:], 2), "cdfs must have"),
        (lambda: rays.OccGridEstimator([0, 0, 0, 1, 1, 0]), "roi_aabb"),
        (lambda: rays.OccGridEstimator([0, 0, 0, 1, 1, 1], [4, 4]), "resolution"),
        (lambda: rays.OccGridEstimator([0, 0, 0, 1, 1, 1], 4, 0), "levels"),
        (lambda: rays.OccGridEstimator([0, 0, 0, 1, 1, 1], 4).sampling(ONES, ONES), "rays_o and"),
        (lambda: rays.PropNetEstimator().sampling([], [], 4, 2, 0.0, 1.0), "near_plane above 0"),
        (lambda: rays.PropNetEstimator().sampling([], [], 4, 2, 1, 2, "log"), "sampling_type"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
