"""On the CPU, bad indices are refused. A GPU cannot look without a wait, and must survive."""

import pytest
import torch

from tiny_dpcpp_nn import rays
from tiny_dpcpp_nn._backends.operation import OPERATIONS, Operation
from tiny_dpcpp_nn._operations.rays import compositing, marching

RAY_OPERATIONS = [
    each.name
    for each in (*vars(compositing).values(), *vars(marching).values())
    if isinstance(each, Operation)
]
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


@pytest.mark.parametrize("name", sorted(set(RAY_OPERATIONS) - {"PackInfo"}))
def test_every_size_is_checked(backend, name):
    operation = OPERATIONS[name]
    example = operation.example(backend.device)
    free = {"Accumulate": (1, 1), "IntersectBoxes": (2, 0)}.get(name)
    for position, tensor in enumerate(example):
        for axis in range(tensor.dim() if isinstance(tensor, torch.Tensor) else 0):
            if (position, axis) == free or (name == "PackGrid" and position == 0 and axis):
                continue
            arguments = list(example)
            arguments[position] = tensor.narrow(axis, 0, tensor.shape[axis] // 2)
            with pytest.raises(ValueError, match="must have"):
                operation(*arguments)


@pytest.mark.parametrize("indices", [[0, 2, 1, 2], [-1, 0, 1, 2], [0, 1, 2, 3]])
def test_bad_indices_never_give_a_plausible_result(device, indices):
    indices, ones = torch.tensor(indices, device=device), torch.ones(4, device=device)
    where = (3, compositing.pack_info(indices, 3), indices)
    assert where[1][:, 1].sum() == 4
    assert compositing.accumulate(ones, None, *where).isnan().any()
    assert compositing.composite(ones, None, None, None, None, *where, False, True)[1].isnan().any()
    if device.type == "cpu":
        with pytest.raises(
            ValueError, match=r"ray_indices must be (sorted|from 0 to below n_rays)"
        ):
            rays.accumulate_along_rays(ones, None, indices, 3)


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
