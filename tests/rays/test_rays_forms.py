"""The calls round compositing, with 16-bit or bad arguments, under autocast and in transforms."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.nn.functional import normalize

from support import assert_close
from tiny_dpcpp_nn import rays

SAMPLER = rays.CubeSampler(20)
BOX = torch.tensor([[-1.0, -1, -1, 1, 1, 1]])


@pytest.fixture(params=["reference", "cpu"], autouse=True)
def _backend(request, monkeypatch):
    """What is tested here is decided before a kernel is chosen."""
    monkeypatch.setenv("TINY_DPCPP_NN_BACKEND", request.param)


def one_camera():
    sizes = torch.tensor([[4, 3]])
    return rays.Cameras(torch.eye(4)[None, :3], sizes, torch.full((1, 2), 3.0), sizes / 2)


def scene_results(dtype):
    """Of arguments that are exact in float16."""

    def rounded(values):
        return values.half().to(dtype)

    torch.manual_seed(0)
    lines = rounded(torch.cat([torch.rand(6, 3) / 5, normalize(torch.randn(6, 3))], 1))
    cells, sky = torch.rand(4, 4, 4) < 0.7, rounded(torch.rand(3))
    samples = SAMPLER.sample(lines, cells, rounded(torch.rand(6)))
    pool = rays.PixelPool(one_camera(), torch.randint(256, (1, 3, 4, 4), dtype=torch.uint8))
    batch, values = pool.draw(6, 0, sky), rounded(samples.positions)
    return [
        *samples,
        *batch,
        *rays.ray_loss(samples, values[:, 0], values, batch),
        *SAMPLER.render(lines, cells, lambda at: (9 * at.positions[:, 0], at.positions)),
        rays.traverse_grids(*lines.split(3, 1), cells[None], rounded(BOX), step_size=0.1)[1].vals,
        rays.join_features(values, lines, samples.ray_indices)[0],
    ]


def test_half_arguments_and_autocast_cost_no_digits():
    expected = scene_results(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(scene_results(torch.float16), expected)


def test_autocast_hides_no_cell():
    lens, pose = torch.tensor([[[900.0, 0, 350], [0, 900, 250], [0, 0, 1]]]), torch.eye(4)[None]
    grids = [rays.OccGridEstimator(BOX[0], 32) for _ in range(2)]
    pose += 0.1 * torch.rand(4, 4)
    for grid, is_on in zip(grids, (False, True), strict=True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_on):
            grid.mark_invisible_cells(lens, pose, 700, 500)
    assert torch.equal(grids[0].occs, grids[1].occs)


def test_a_loss_that_places_its_own_samples_can_be_transformed():
    grid, (origins, directions) = rays.OccGridEstimator(BOX[0], 4), torch.rand(2, 5, 3)
    grid.binaries.fill_(True)

    def loss(density):
        indices, starts, ends = grid.sampling(origins, directions, render_step_size=0.1)
        sigmas = density * starts
        return rays.render_weight_from_density(starts, ends, sigmas, None, indices, 5)[0].sum()

    density = torch.ones((), requires_grad=True)
    (expected,) = torch.autograd.grad(loss(density), density)
    assert_close(func.grad(loss)(density.detach()), expected, 1e-5)


def test_joined_features_have_second_derivatives():
    """As a loss on a density's normals needs. The first gradient here is a constant."""
    features = torch.tensor([[0.5, 1], [20, 1]], requires_grad=True)
    densities, _ = rays.join_features(features, torch.ones(1, 1), torch.tensor([0, 0]))
    (slopes,) = torch.autograd.grad(densities.sum(), features, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes.sum() + 0 * features.sum(), features)
    torch.testing.assert_close(
        curvatures, torch.tensor([[0.5, -torch.inf], [15, -torch.inf]]).exp()
    )


def test_joined_features_under_transforms():
    features, tangent = torch.randn(2, 9, 4)
    shared, indices, distances = torch.randn(3, 2), torch.arange(9) // 3, 2 * torch.rand(9)
    features[0, 0] = 20

    def loss(features):
        densities, joined = rays.join_features(features, shared, indices, distances)
        return densities.log().sum() + joined.sin().sum()

    expected = torch.autograd.functional.jacobian(loss, features)
    assert_close(torch.autograd.functional.jacobian(loss, features, vectorize=True), expected, 1e-5)
    assert_close(func.vmap(func.grad(loss))(features[None])[0], expected, 1e-5)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(loss(forward_ad.make_dual(features, tangent))).tangent
    assert_close(slope, (expected * tangent).sum(), 1e-5)


@pytest.mark.parametrize("index", [-1, 12])
def test_an_index_out_of_range_is_refused(index):
    indices = torch.tensor([0, index])
    with pytest.raises(ValueError, match=r"ray_indices .* out of range"):
        rays.join_features(torch.ones(2, 4), torch.ones(12, 4), indices)
    with pytest.raises(ValueError, match=r"pixels .* out of range"):
        one_camera()[[0, 0]].rays(0, indices)


def test_cameras_refuse_a_storage_that_has_shrunk():
    fields = one_camera().fields()
    fields["focals"].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"focals has .* but a storage of 0 bytes"):
        rays.Cameras(**fields)
