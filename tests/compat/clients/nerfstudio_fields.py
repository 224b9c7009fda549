"""nerfstudio's fields, unmodified, train on this package. `make test-nerfstudio` runs this."""

import pytest
import torch

import tiny_dpcpp_nn as tnn

tnn.install_as_tinycudann()

from nerfstudio.cameras.rays import Frustums, RaySamples  # noqa: E402
from nerfstudio.field_components.field_heads import FieldHeadNames as Head  # noqa: E402
from nerfstudio.field_components.spatial_distortions import SceneContraction  # noqa: E402
from nerfstudio.fields.nerfacto_field import NerfactoField  # noqa: E402
from nerfstudio.fields.sdf_field import SDFField, SDFFieldConfig  # noqa: E402

pytestmark = pytest.mark.parametrize("backend", ["cpu"], indirect=True)

BOX = torch.tensor([[-1.0] * 3, [1.0] * 3])
N_RAYS, N_SAMPLES, N_STEPS = 32, 16, 30


def draw_samples():
    def per_ray(values):
        return values[:, None].expand(-1, N_SAMPLES, -1)

    directions = torch.nn.functional.normalize(torch.randn(N_RAYS, 3))
    edges = torch.linspace(0, 2, N_SAMPLES + 1).expand(N_RAYS, -1)[..., None]
    starts, ends = edges[:, :-1], edges[:, 1:]
    origins = torch.rand(N_RAYS, 3) * 0.4 - directions
    frustums = Frustums(per_ray(origins), per_ray(directions), starts, ends, torch.ones_like(ends))
    cameras = per_ray(torch.zeros(N_RAYS, 1, dtype=torch.long))
    return RaySamples(frustums, cameras, deltas=ends - starts)


def assert_trains(field, loss_of, learning_rate, n_modules):
    ours = [module for module in field.modules() if isinstance(module, tnn.Module)]
    assert [module.backend for module in ours] == ["cpu"] * n_modules
    before = [module.get_params() for module in ours]
    optimizer = torch.optim.Adam(field.parameters(), learning_rate, eps=1e-15)
    losses = []
    for _ in range(N_STEPS):
        optimizer.zero_grad()
        samples = draw_samples()
        loss = loss_of(field(samples), samples.frustums.get_start_positions())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}")
    assert max(losses[-3:]) < losses[0] / 2
    for module, params in zip(ours, before, strict=True):
        assert not params.numel() or not torch.equal(module.params, params)


def colour_error(outputs, positions):
    return (outputs[Head.RGB] - torch.sigmoid(3 * positions)).square().mean()


def test_nerfacto_field(backend):
    def loss(outputs, positions):
        density = 2 * torch.exp(-2 * positions.square().sum(-1, keepdim=True))
        return colour_error(outputs, positions) + (outputs[Head.DENSITY] - density).square().mean()

    field = NerfactoField(BOX, 1, spatial_distortion=SceneContraction(), implementation="tcnn")
    assert_trains(field, loss, 1e-2, n_modules=4)


def test_sdf_field(backend):
    def loss(outputs, positions):
        distance = positions.norm(dim=-1, keepdim=True) - 0.4
        eikonal = (outputs[Head.GRADIENT].norm(dim=-1) - 1).square().mean()
        error = (outputs[Head.SDF] - distance).square().mean()
        return colour_error(outputs, positions) + error + 0.1 * eikonal

    config = SDFFieldConfig(use_grid_feature=True, inside_outside=False, num_layers=2)
    field = SDFField(config, BOX, 1, spatial_distortion=SceneContraction())
    assert_trains(field, loss, 1e-3, n_modules=1)
