"""Prints the rows of the accuracy table in docs/api.md, for the best back end present."""

import torch

import tiny_dpcpp_nn as tnn
from support import derivatives, grid, mlp, randomize, reference_of, relative_error

N_ROWS = 16384
GRID = grid(n_levels=16, log2_hashmap_size=15, base_resolution=16, per_level_scale=1.38)
MODELS = {
    "ReLU": lambda dtype: tnn.Network(64, 64, mlp(64, 4), dtype=dtype),
    "Grid, Softplus": lambda dtype: tnn.NetworkWithInputEncoding(
        3, 1, GRID, mlp(64, 2, "Softplus"), dtype=dtype
    ),
}


def errors(module):
    module.params.data *= 1 + torch.rand_like(module.params) / 64  # values that need rounding
    x = torch.rand(N_ROWS, module.n_input_dims)
    dy = (torch.randn(N_ROWS, module.n_output_dims) / 256).to(module.dtype)
    v = torch.randn(x.shape) / 4096
    expected = derivatives(reference_of(module), x, dy, v)
    got = derivatives(module, x.to(module.device), dy, v)
    return [relative_error(got[key], expected[key]) for key in ("y", "dx", "dparams", "ddparams")]


def main():
    is_cpu = MODELS["ReLU"](None).backend == "cpu"
    for dtype in [torch.float32, torch.bfloat16] if is_cpu else [torch.float16, torch.bfloat16]:
        for name, make in MODELS.items():
            torch.manual_seed(0)
            module = randomize(make(dtype))
            cells = [f"{error:.0e}".replace("e-0", "e-") for error in errors(module)]
            print("|", " | ".join([str(dtype)[6:], module.backend, name, *cells]), "|")


if __name__ == "__main__":
    main()
