"""Calls of nerfacc 0.3.5's interface, whose results tests/recorded/rays_03.npz holds."""

import numpy as np
import torch

CASES = {}
BOX = [-1.0, -0.8, -1.1, 0.9, 1.0, 1.2]
KINDS = ("AABB", "UN_BOUNDED_TANH", "UN_BOUNDED_SPHERE")


def case(function):
    CASES[function.__name__] = function
    return function


class Draw:
    """A case's inputs: drawn on the CPU when recording, and read from the file when checking."""

    def __init__(self, name, seed, device, recorded=None):
        self.name, self.device, self.recorded, self.inputs = name, device, recorded, {}
        self.random = np.random.RandomState(seed)
        self.box = torch.tensor(BOX, device=device)

    def tensor(self, values, dtype=np.float32):
        key = f"inputs/{self.name}/{len(self.inputs)}"
        self.inputs[key] = (
            np.asarray(values, dtype) if self.recorded is None else self.recorded[key]
        )
        return torch.tensor(self.inputs[key], device=self.device)

    def uniform(self, *shape, low=0.0, high=1.0):
        return self.tensor(self.random.uniform(low, high, shape))

    def directions(self, n):
        return unit(self.random.randn(n, 3))

    def rays(self, n=128, distance=3.0):
        """Most look at the middle. A few start inside, look away, pass by or run along an axis."""
        origins = self.directions(n) * distance
        directions = unit(self.random.uniform(-0.8, 0.8, (n, 3)) - origins)
        origins[:10] *= 0.1
        directions[10:18] *= -1
        directions[18:26] = unit(np.cross(origins[18:26], self.directions(8)))
        directions[26:32] = np.concatenate([np.eye(3), -np.eye(3)])
        origins[26:32] = self.random.uniform(-0.4, 0.4, (6, 3)) - distance * directions[26:32]
        return self.tensor(np.stack([origins, directions])).unbind()

    def packed(self, n_rays, longest):
        """ray_indices, t_starts and t_ends. Every fifth ray, and the last, has no sample."""
        counts = self.random.randint(1, longest, n_rays)
        counts[::5] = counts[-1] = 0
        counts[1], counts[2], counts[3] = 7, 1, longest
        indices = np.repeat(np.arange(n_rays), counts)
        starts = 0.5 + 0.02 * (np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices])
        ends = starts + self.random.uniform(0.005, 0.02, len(starts))
        return (
            self.tensor(indices, np.int64),
            self.tensor(starts[:, None]),
            self.tensor(ends[:, None]),
        )

    def cells(self, shape):
        """About a third are set, in blobs."""
        centres = np.stack(
            np.meshgrid(*[(np.arange(n) + 0.5) / n for n in shape], indexing="ij"), -1
        )
        return self.tensor(
            np.sin(centres * [9, 11, 13] + self.random.uniform(0, 6, 3)).prod(-1) > 0.08, bool
        )

    def grid(self, lib, kind="AABB", shape=(16, 24, 20)):
        grid = lib.OccupancyGrid(BOX, list(shape), lib.ContractionType[kind]).to(self.device)
        grid._binary = self.cells(shape)
        return grid


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def density(x):
    return 30 * (torch.sin(3.1 * x + 0.4).prod(-1, keepdim=True) + 0.2).clamp(min=0)


def along(origins, directions, function):
    return lambda t0, t1, i: function(origins[i] + directions[i] * (t0 + t1) / 2)


def by_ray(indices, starts, ends, n_rays=128):
    """A row for each ray: count, first start, last end, total length and mean midpoint."""
    assert indices.dtype == torch.int64 and starts.dtype == ends.dtype == torch.float32, (
        "a march's dtypes"
    )
    assert indices.dim() == 1 and starts.shape == ends.shape == (len(indices), 1), (
        "a march's shapes"
    )
    assert (indices[1:] >= indices[:-1]).all() and (ends > starts).all(), "a march's order"
    indices, starts, ends = indices.cpu(), starts[:, 0].cpu().double(), ends[:, 0].cpu().double()
    rows = torch.zeros(n_rays, 5)
    for ray in indices.unique():
        t0, t1 = starts[indices == ray], ends[indices == ray]
        rows[ray] = torch.tensor([len(t0), t0[0], t1[-1], (t1 - t0).sum(), (t0 + t1).mean() / 2])
    return rows


def with_gradients(outputs, **inputs):
    loss = 0
    for k, value in enumerate(outputs.values()):
        factors = np.cos((1.7 + k) * np.arange(value.numel())).reshape(value.shape)
        loss = loss + (value * torch.tensor(factors, dtype=value.dtype, device=value.device)).sum()
    return outputs | {
        f"d_{k}": g
        for k, g in zip(inputs, torch.autograd.grad(loss, list(inputs.values())), strict=True)
    }


@case
def march_in_a_box(lib, draw):
    rays, grid = draw.rays(), draw.grid(lib)
    march = lambda **options: by_ray(*lib.ray_marching(*rays, grid=grid, **options))  # noqa: E731
    return {
        "march": march(scene_aabb=draw.box, render_step_size=0.01),
        "march_planes": march(
            scene_aabb=draw.box * 1.5, near_plane=2.4, far_plane=3.5, render_step_size=0.013
        ),
        "march_cone": march(
            scene_aabb=draw.box, near_plane=0.2, render_step_size=0.008, cone_angle=0.01
        ),
    }


@case
def march_without_a_grid(lib, draw):
    rays, t_min, t_max = draw.rays(), draw.uniform(128, high=2.5), draw.uniform(128, low=2, high=5)
    march = lambda **options: by_ray(*lib.ray_marching(*rays, render_step_size=0.03, **options))  # noqa: E731
    _, starts, _ = lib.ray_marching(
        *rays, t_min, t_min + 0.049, render_step_size=0.03, stratified=True
    )
    counts, shifts = march(t_min=t_min, t_max=t_min + 0.3, stratified=True)[:, :2].unbind(1)
    shifts = (shifts - t_min.cpu()) / 0.03
    return {
        "march_box_with_half_the_limits": march(scene_aabb=draw.box, t_min=t_min),
        "march_limits": march(
            t_min=t_min, t_max=t_max, scene_aabb=draw.box, near_plane=0.7, far_plane=4.1
        ),
        "march_cone": march(near_plane=0.1, far_plane=50.0, cone_angle=0.04),
        "stratified": torch.tensor(
            [
                -1e-3 < shifts.min() < 0.2,
                0.8 < shifts.max() < 1.001,
                ((counts == 9) | (counts == 10)).all(),
                128 < len(starts) < 192,
            ]
        ),
    }


def march_contracted(lib, draw, kind):
    """The last is instant-nsr-pl's background: it starts where each ray leaves the box."""
    rays, grid = draw.rays(), draw.grid(lib, kind)
    march = lambda **options: by_ray(*lib.ray_marching(*rays, grid=grid, **options))  # noqa: E731
    _, leave = lib.intersection.ray_aabb_intersect(*rays, draw.box)
    return {
        "march": march(far_plane=7.0, render_step_size=0.03),
        "march_cone": march(
            near_plane=0.2, far_plane=100.0, render_step_size=0.02, cone_angle=0.02
        ),
        "march_near_by_ray": march(
            near_plane=torch.where(leave > 1e9, 0.1, leave),
            far_plane=1e3,
            render_step_size=0.05,
            cone_angle=0.1,
        ),
    }


@case
def march_tanh(lib, draw):
    return march_contracted(lib, draw, "UN_BOUNDED_TANH")


@case
def march_sphere(lib, draw):
    return march_contracted(lib, draw, "UN_BOUNDED_SPHERE")


@case
def march_pruned(lib, draw):
    rays, grid = draw.rays(), draw.grid(lib)

    def march(**options):
        return lib.ray_marching(
            *rays, scene_aabb=draw.box, grid=grid, render_step_size=0.02, **options
        )

    sigma_fn, alpha_fn = (
        along(*rays, density),
        along(*rays, lambda x: 1 - torch.exp(-0.1 * density(x))),
    )
    out = {
        "march_sigma": by_ray(*march(sigma_fn=sigma_fn, early_stop_eps=0.2, alpha_thre=0.08)),
        "march_alpha": by_ray(*march(alpha_fn=alpha_fn)),
    }
    grid._binary = torch.zeros_like(grid.binary)
    indices, starts, ends = march(sigma_fn=sigma_fn)
    weights = lib.render_weight_from_density(
        starts, ends, torch.ones_like(starts), ray_indices=indices, n_rays=128
    )
    return out | {
        "no_indices": indices,
        "no_starts": starts,
        "no_weights": weights,
        "no_colours": lib.accumulate_along_rays(weights, indices, starts.expand(-1, 3), 128),
    }


@case
def march_as_sdfstudio(lib, draw):
    rays, grid, cells = (
        draw.rays(),
        lib.OccupancyGrid(draw.box, resolution=4),
        draw.cells((12, 12, 12)),
    )
    info, indices, starts, ends = lib.cuda.ray_marching(
        *rays,
        draw.uniform(128, high=2.5),
        draw.uniform(128, low=3, high=5),
        grid.roi_aabb,
        cells,
        grid.contraction_type.to_cpp_version(),
        0.02,
        0.0,
    )
    assert info.dtype == torch.int32 and torch.equal(info, lib.pack_info(indices, 128)), (
        "packed_info"
    )
    return {"march": by_ray(indices, starts, ends)}


@case
def boxes(lib, draw):
    t_min, t_max = lib.ray_aabb_intersect(*draw.rays(64), draw.box)
    missed = t_max > 1e9
    return {
        "t_min": t_min[~missed],
        "t_max": t_max[~missed],
        "missed": missed,
        "missed_t_min": t_min[missed],
        "missed_t_max": t_max[missed],
    }


@case
def contractions(lib, draw):
    points = draw.tensor(draw.directions(96) * np.exp(draw.random.uniform(-1.5, 2.5, (96, 1))))
    inside = draw.tensor(0.5 + draw.directions(48) * draw.random.uniform(0, 0.47, (48, 1)))
    values, out = (
        draw.uniform(5, 6, 7),
        {"values": torch.tensor([lib.ContractionType[k].value for k in KINDS])},
    )
    for name in KINDS:
        kind = lib.ContractionType[name]
        out |= {
            name: lib.contract(x=points, roi=draw.box, type=kind),
            f"{name}_inverse": lib.contract_inv(inside, draw.box, kind),
            f"{name}_query_grid": lib.query_grid(points, draw.box, values, kind),
            f"{name}_query_occ": draw.grid(lib, name, (8, 10, 12)).query_occ(points),
        }
    return out | {
        "differentiable": torch.tensor(
            lib.contract(points.requires_grad_(), draw.box).requires_grad
        )
    }


@case
def weights(lib, draw):
    indices, starts, ends = draw.packed(12, 70)
    sigmas = draw.uniform(len(starts), 1, high=12).requires_grad_()
    alphas = draw.uniform(len(starts), 1, high=0.3).requires_grad_()
    by_index, by_info = (
        {"ray_indices": indices, "n_rays": 12},
        {"packed_info": lib.pack_info(indices, 12)},
    )
    out = {
        "from_density": lib.render_weight_from_density(starts, ends, sigmas, **by_index),
        "from_density_by_info": lib.render_weight_from_density(
            t_starts=starts, t_ends=ends, sigmas=sigmas, **by_info
        ),
        "from_alpha": lib.render_weight_from_alpha(alphas, **by_index),
        "trans_from_density": lib.render_transmittance_from_density(
            starts, ends, sigmas, ray_indices=indices
        ),
        "trans_from_alpha": lib.render_transmittance_from_alpha(alphas, **by_info),
    }
    return with_gradients(out, sigmas=sigmas, alphas=alphas) | {
        "visible": lib.render_visibility(alphas, early_stop_eps=0.05, alpha_thre=0.04, **by_index),
        "visible_by_default": lib.render_visibility(alphas * 3, **by_info),
    }


@case
def rendering(lib, draw):
    indices, starts, ends = draw.packed(12, 40)
    rgbs, sigmas = (
        draw.uniform(len(starts), 3).requires_grad_(),
        draw.uniform(len(starts), 1, high=9).requires_grad_(),
    )
    background, weights = (
        draw.uniform(3).requires_grad_(),
        draw.uniform(len(starts), 1).requires_grad_(),
    )
    out = {
        "sums": lib.accumulate_along_rays(weights, indices, rgbs, 12),
        "sums_of_weights": lib.accumulate_along_rays(weights, indices),
    }
    for name, values, colour in (
        ("rgb_sigma_fn", sigmas, background),
        ("rgb_alpha_fn", sigmas / 40, None),
    ):
        colours, opacities, depths = lib.rendering(
            starts,
            ends,
            indices,
            12,
            render_bkgd=colour,
            **{name: lambda *_, values=values: (rgbs, values)},
        )
        out |= {
            f"{name}_colours": colours,
            f"{name}_opacities": opacities,
            f"{name}_depths": depths,
        }
    return with_gradients(out, rgbs=rgbs, sigmas=sigmas, background=background, weights=weights)


@case
def packing(lib, draw):
    rows, mask = draw.uniform(7, 9, 2).requires_grad_(), draw.uniform(7, 9) < 0.5
    mask[2] = mask[6] = mask[:, 4] = False
    mask[0, 0] = True
    data, info = lib.pack_data(rows, mask)
    indices = lib.unpack_info(info, len(data))
    out = {
        "data": data,
        "rows": lib.unpack_data(info, data),
        "longer_rows": lib.unpack_data(info, data, 11),
    }
    return with_gradients(out, rows=rows) | {
        "info": info,
        "indices": indices,
        "repacked": lib.pack_info(indices, 9),
        "inferred": lib.pack_info(indices),
    }


@case
def resampling(lib, draw):
    indices, starts, ends = draw.packed(12, 30)
    weights, info = (
        (draw.uniform(len(starts)) ** 3 * (indices != 1)).requires_grad_(),
        lib.pack_info(indices, 12),
    )
    out = dict(
        zip(
            ("info", "starts", "ends"),
            lib.ray_resampling(info, starts, ends, weights.detach(), 9),
            strict=True,
        )
    )
    return out | with_gradients(
        {"distortion": lib.loss_distortion(info, weights, starts, ends)}, weights=weights
    )


@case
def grid_updates(lib, draw):
    """The field is constant in each octant of the box, so that the random points do not matter."""
    table, out, seen = draw.tensor(draw.random.permutation(8) * 0.1 + 0.05), {}, []

    def field(x, scale=1.0):
        seen.append(x)
        side = (x > (draw.box[:3] + draw.box[3:]) / 2).long()
        return scale * table[side[:, 0] * 4 + side[:, 1] * 2 + side[:, 2], None]

    shape = torch.tensor([6, 8, 10])
    centres = torch.stack(
        torch.meshgrid(*[(torch.arange(n) + 0.5) / n for n in (6, 8, 10)], indexing="ij"), -1
    )
    clear = (((centres - 0.5).norm(dim=-1) - 0.5).abs() > 0.12).to(
        draw.device
    )  # Not cut by the ball's surface.
    for name in reversed(KINDS):
        grid = lib.OccupancyGrid(
            roi_aabb=BOX, resolution=[6, 8, 10], contraction_type=lib.ContractionType[name]
        )
        grid.to(draw.device).every_n_step(step=0, occ_eval_fn=field, occ_thre=0.1)
        cells = lib.contract(seen[-1], draw.box, grid.contraction_type).cpu() * shape
        out |= {
            f"{name}_occs": grid.occs.view(6, 8, 10)[clear],
            f"{name}_binary": grid.binary[clear],
            f"{name}_a_random_point_a_cell": torch.tensor(
                [
                    len(cells.long().unique(dim=0)) > 0.98 * len(cells),
                    0.25 < cells.frac().std() < 0.33,
                ]
            ),
        }
    seen.clear()
    grid.every_n_step(7, lambda x: field(x, 5.0))
    grid.every_n_step(16, lambda x: field(x, 0.5)[:, 0], occ_thre=1.0)
    out |= {"decayed": grid.occs.clone(), "above_the_mean": grid.binary.clone()}
    grid.every_n_step(256, lambda x: field(x, 2.0))
    grid.occs.fill_(1.0)
    grid._binary = few = draw.cells((6, 8, 10)) & (centres[..., 0] < 0.4).to(draw.device)
    grid.every_n_step(12, lambda x: field(x, 0.1), ema_decay=0.8, warmup_steps=12, n=4)
    out |= {
        "set_cells": grid.occs[few.flatten()],
        "points": torch.tensor([len(x) for x in seen]),
        "others_left_alone": (grid.occs[~few.flatten()] == 1).float().mean() > 0.6,
    }
    try:
        grid.eval().every_n_step(1, field)
    except RuntimeError:
        return out
    raise AssertionError("every_n_step must raise RuntimeError in eval mode")


@case
def state_dict(lib, draw):
    grid = lib.OccupancyGrid([0, 0, 0, 1, 1, 1], [6, 8, 10]).to(draw.device)
    out = {f"fresh_{key}": value.clone() for key, value in grid.state_dict().items()}
    grid.load_state_dict(
        {
            "_roi_aabb": torch.tensor(BOX),
            "_binary": draw.cells((6, 8, 10)).cpu(),
            "resolution": torch.tensor([6, 8, 10], dtype=torch.int32),
            "occs": draw.uniform(480).cpu(),
        }
    )
    assert isinstance(grid, lib.Grid) and grid.device == draw.box.device and grid.num_cells == 480
    found = lib.ray_marching(
        *draw.rays(), scene_aabb=grid.roi_aabb, grid=grid, render_step_size=0.02
    )
    return out | {
        "roi_aabb": grid.roi_aabb,
        "binary": grid.binary,
        "occs": grid.occs,
        "march": by_ray(*found),
    }


def run_case(lib, name, seed, device, recorded=None):
    torch.manual_seed(seed)
    draw = Draw(name, seed, device, recorded)
    results = {
        f"{name}/{key}": value.detach().cpu().numpy()
        for key, value in CASES[name](lib, draw).items()
    }
    for key, value in results.items():
        assert np.isfinite(value).all(), f"{key} is not finite"
    return results, draw.inputs


def compare(key, got, want):
    assert got.shape == want.shape, f"{key} has shape {got.shape}, not {want.shape}"
    assert got.dtype == want.dtype, f"{key} is {got.dtype}, not {want.dtype}"
    if "/march" in key:
        differing = (~np.isclose(got, want, rtol=1e-4, atol=1e-4)).any(1).sum()
        assert differing <= 0.05 * len(want), f"{key} differs on {differing} of {len(want)} rays"
        most = np.abs(got - want)[:, 0].max()
        assert most <= 4, f"{key} has a ray that is off by {most:.0f} samples"
    elif want.dtype.kind == "f":
        error, size = np.linalg.norm(got.astype(float) - want), np.linalg.norm(want.astype(float))
        assert error <= 2e-4 * size, f"{key} is off by {error / max(size, 1e-30):.2g}"
    else:
        assert (got == want).all(), f"{key} differs in {(got != want).sum()} of {want.size} places"
