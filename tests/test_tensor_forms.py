"""Every form of tensor that torch can pass gives the result of a plain one, or is refused."""

import pytest
import torch

from support import MODULES, TOLERANCE, assert_close, draw_inputs, make


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("n_calls", [1, 2])
def test_an_unsigned_distance_field(backend, kind, n_calls):
    """The second derivative of abs is a zero with no memory, and cat hands on slices of it."""

    def gradient(model, x):
        distance = torch.cat([model(x / (i + 1)) for i in range(n_calls)]).abs()
        (normal,) = torch.autograd.grad(distance.sum(), x, create_graph=True)
        return torch.autograd.grad((normal.norm(dim=1) - 1).square().mean(), x)[0]

    module = make(kind, backend, output_dtype=torch.float32)
    x = draw_inputs(module, 8).requires_grad_()
    assert_close(gradient(module, x), gradient(module.to_torch(), x), 2 * TOLERANCE[module.dtype])
