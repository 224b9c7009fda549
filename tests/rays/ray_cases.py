"""Calls of nerfacc's interface, whose results tests/recorded/rays.npz holds."""

import numpy as np
import torch

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class Draw:
    """Inputs that are the same in every version of torch."""

    def __init__(self, seed, device):
        self.random, self.device = np.random.RandomState(seed), device

    def tensor(self, values, dtype=torch.float32):
        return torch.as_tensor(np.asarray(values), dtype=dtype, device=self.device)

    def uniform(self, *shape, low=0.0, high=1.0):
        return self.tensor(self.random.uniform(low, high, shape))

    def rays(self, n, distance=3.0):
        """Most look at the middle. A few start inside, run along an axis or look away."""
        origins = torch.nn.functional.normalize(self.tensor(self.random.randn(n, 3))) * distance
        directions = torch.nn.functional.normalize(self.uniform(n, 3, low=-0.8, high=0.8) - origins)
        origins[:8] *= 0.1
        directions[8:16] *= -1
        directions[16:19] = torch.eye(3, device=self.device)
        origins[16:19] = self.uniform(3, 3, low=-0.4, high=0.4) - distance * directions[16:19]
        return origins, directions

    def packed(self, n_rays, longest):
        """ray_indices, t_starts and t_ends; every fifth ray, and the last, has no sample."""
        counts = self.random.randint(1, longest, n_rays)
        counts[::5] = counts[-1] = 0
        indices = np.repeat(np.arange(n_rays), counts)
        position = np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
        starts = self.tensor(0.5 + 0.02 * position)
        return (
            self.tensor(indices, torch.int64),
            starts,
            starts + self.uniform(len(starts), low=0.005, high=0.02),
        )

    def estimator(self, lib, resolution, levels):
        """An occupancy grid whose cells are set where `density` is above 1."""
        grid = lib.OccGridEstimator([-1.0, -1.0, -1.0, 1.0, 1.0, 1.0], resolution, levels).to(
            self.device
        )
        axes = [(torch.arange(n, device=self.device) + 0.5) / n for n in grid.binaries.shape[1:]]
        unit = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
        values = torch.stack([density(box[:3] + unit * (box[3:] - box[:3])) for box in grid.aabbs])
        grid.binaries, grid.occs = values > 1, values.flatten() * 0.01
        return grid


def density(x):
    return 30 * (torch.sin(3.1 * x + 0.4).prod(-1) - 0.2).clamp(min=0)


def along(origins, directions, function):
    return lambda t0, t1, i: function(origins[i] + directions[i] * ((t0 + t1) / 2)[:, None])


def march_sums(indices, starts, ends, n_rays):
    assert (indices[1:] >= indices[:-1]).all() and (ends > starts).all()

    def total(v):
        return torch.zeros(n_rays, device=v.device).index_add_(0, indices, v)

    return {
        "march_count": total(torch.ones_like(starts)),
        "march_length": total(ends - starts),
        "march_moment": total((ends - starts) * (ends + starts)),
    }


def with_gradients(draw, outputs, **inputs):
    loss = sum((v * draw.uniform(*v.shape, low=-1)).sum() for v in outputs.values())
    return outputs | {
        f"d_{k}": g
        for k, g in zip(inputs, torch.autograd.grad(loss, list(inputs.values())), strict=True)
    }


def march(lib, draw, resolution, levels, pruned_by=None, **options):
    origins, directions = draw.rays(256)
    if pruned_by == "sigma":
        options["sigma_fn"] = along(origins, directions, density)
    if pruned_by == "alpha":
        options["alpha_fn"] = along(
            origins, directions, lambda x: 1 - torch.exp(-0.02 * density(x))
        )
    return march_sums(
        *draw.estimator(lib, resolution, levels).sampling(origins, directions, **options), 256
    )


@case
def march_one_level(lib, draw):
    return march(lib, draw, 32, 1, render_step_size=0.005)


@case
def march_uneven_cells(lib, draw):
    return march(lib, draw, [16, 24, 40], 1, render_step_size=0.01, near_plane=2.4, far_plane=3.5)


@case
def march_limits_by_ray(lib, draw):
    return march(
        lib,
        draw,
        32,
        2,
        render_step_size=0.01,
        t_min=draw.uniform(256, high=2.5),
        t_max=draw.uniform(256, low=2, high=5),
    )


@case
def march_cone(lib, draw):
    return march(lib, draw, 32, 4, render_step_size=0.002, cone_angle=0.004, near_plane=0.2)


@case
def march_pruned_by_density(lib, draw):
    return march(
        lib, draw, 64, 2, "sigma", render_step_size=0.005, alpha_thre=0.01, early_stop_eps=0.01
    )


@case
def march_pruned_by_alpha(lib, draw):
    return march(lib, draw, 32, 1, "alpha", render_step_size=0.01, alpha_thre=0.001)


@case
def march_in_rounds(lib, draw):
    """As a viewer renders: a few samples a round, from where each live ray stopped."""
    (origins, directions), grid = draw.rays(256), draw.estimator(lib, 32, 2)
    near, live, sums = torch.zeros_like(origins[:, 0]), draw.uniform(256) < 0.8, {}
    for _ in range(3):
        intervals, samples, near = lib.traverse_grids(
            origins,
            directions,
            grid.binaries,
            grid.aabbs,
            near,
            torch.full_like(near, 1e10),
            0.01,
            0.0,
            16,
            True,
            live,
        )
        found = march_sums(
            samples.ray_indices[samples.is_valid],
            intervals.vals[intervals.is_left],
            intervals.vals[intervals.is_right],
            256,
        )
        sums = {k: sums.get(k, 0) + v for k, v in found.items()}
        live = live & (samples.packed_info[:, 1] == 16)
    return sums


@case
def boxes(lib, draw):
    corners = draw.uniform(5, 3, low=-1, high=0)
    found = lib.ray_aabb_intersect(
        *draw.rays(64),
        torch.cat([corners, corners + draw.uniform(5, 3, low=0.5)], 1),
        0.1,
        3.4,
        -1.0,
    )
    return dict(zip(("t_min", "t_max", "hit"), found, strict=True))


@case
def scans(lib, draw):
    indices, starts, _ = draw.packed(24, 80)
    x = draw.uniform(len(starts), low=0.8, high=1.2).requires_grad_()
    rows = draw.uniform(6, 40, low=0.8, high=1.2).requires_grad_()
    info, out = lib.pack_info(indices, 24), {}
    for name in ("inclusive_sum", "exclusive_sum", "inclusive_prod", "exclusive_prod"):
        scan = getattr(lib, name)
        out |= {
            name: scan(x, info),
            f"{name}_by_index": scan(x, indices=indices),
            f"{name}_of_rows": scan(rows),
        }
    return with_gradients(draw, out, x=x, rows=rows) | {"packed_info": info}


@case
def weights_from_density(lib, draw):
    indices, starts, ends = draw.packed(24, 150)
    sigmas, before = draw.uniform(len(starts), high=12).requires_grad_(), draw.uniform(24)[indices]
    where = {"ray_indices": indices, "n_rays": 24}
    out = dict(
        zip(
            ("weights", "trans", "alphas"),
            lib.render_weight_from_density(starts, ends, sigmas, **where),
            strict=True,
        )
    )
    out["continued"], _ = lib.render_transmittance_from_density(
        starts, ends, sigmas, packed_info=lib.pack_info(indices, 24), prefix_trans=before
    )
    out["opacity"] = lib.accumulate_along_rays(out["weights"], None, indices, 24)
    out["distortion"] = lib.distortion(out["weights"], starts, ends, indices, 24)
    visible = lib.render_visibility_from_density(
        starts, ends, sigmas, early_stop_eps=0.05, alpha_thre=0.02, **where
    )
    return with_gradients(draw, out, sigmas=sigmas) | {"visible": visible}


@case
def weights_from_alpha(lib, draw):
    indices, starts, _ = draw.packed(24, 60)
    alphas, rows = (
        draw.uniform(len(starts), high=0.3).requires_grad_(),
        draw.uniform(6, 40).requires_grad_(),
    )
    where = {"ray_indices": indices, "n_rays": 24}
    out = dict(
        zip(("weights", "trans"), lib.render_weight_from_alpha(alphas, **where), strict=True)
    )
    out["trans_of_rows"] = lib.render_transmittance_from_alpha(rows)
    out["sum_of_rows"] = lib.accumulate_along_rays(
        lib.render_weight_from_alpha(rows)[0], draw.uniform(6, 40, 5)
    )
    visible = lib.render_visibility_from_alpha(
        alphas, early_stop_eps=0.05, alpha_thre=0.02, **where
    )
    return with_gradients(draw, out, alphas=alphas, rows=rows) | {"visible": visible}


@case
def rendering(lib, draw):
    indices, starts, ends = draw.packed(24, 100)
    rgbs, sigmas = (
        draw.uniform(len(starts), 3).requires_grad_(),
        draw.uniform(len(starts), high=9).requires_grad_(),
    )
    background, out = draw.uniform(3).requires_grad_(), {}
    for name, values in (("rgb_sigma_fn", sigmas), ("rgb_alpha_fn", sigmas / 40)):
        *pictures, extras = lib.rendering(
            starts,
            ends,
            indices,
            24,
            render_bkgd=background,
            **{name: lambda *_, values=values: (rgbs, values)},
        )
        out |= dict(
            zip((f"{name}_{k}" for k in ("colours", "opacities", "depths")), pictures, strict=True)
        )
        out[f"{name}_weights"] = extras["weights"]
    return with_gradients(draw, out, rgbs=rgbs, sigmas=sigmas, background=background)


@case
def resampling(lib, draw):
    edges, cdfs = (draw.uniform(12, 33, low=0.05).cumsum(1) for _ in range(2))
    cdfs = (cdfs - cdfs[:, :1]) / (cdfs[:, -1:] - cdfs[:, :1])
    intervals, samples = lib.importance_sampling(lib.RayIntervals(vals=edges), cdfs, 20, False)
    queries = draw.uniform(12, 9, low=-1, high=22).sort().values
    left, right = lib.searchsorted(lib.RayIntervals(vals=edges), lib.RayIntervals(vals=queries))
    return {"edges": intervals.vals, "samples": samples.vals, "left": left, "right": right}


@case
def proposals(lib, draw):
    centre, out = draw.uniform(12, 1, low=2, high=4).requires_grad_(), {}
    for spacing in ("uniform", "lindisp"):
        estimator = lib.PropNetEstimator().to(draw.device)

        def bump(t0, t1, shift=0.0):
            return 0.05 + 4 * torch.exp(-8 * ((t0 + t1) / 2 - centre - shift) ** 2)

        starts, ends = estimator.sampling(
            [bump, bump], [48, 24], 16, 12, 0.5, 8.0, spacing, requires_grad=True
        )
        trans, _ = lib.render_transmittance_from_density(
            starts, ends, bump(starts, ends, 0.4).detach()
        )
        loss = estimator.compute_loss(trans)
        out |= {
            f"{spacing}_starts": starts,
            f"{spacing}_ends": ends,
            f"march_{spacing}_loss": loss,
            f"march_{spacing}_d_centre": torch.autograd.grad(loss, centre)[0],
        }
    return out
