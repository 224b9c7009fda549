"""Draws torch operations to go before and after a module, and compares with `to_torch()`.

Arguments: the first seed, and how many. A case is printed first, so that a crash names it.
"""

import random
import sys

import torch
from torch.nn import functional

from support import MODULES, TOLERANCE, draw_inputs, randomize

# Any number of rows may come out, but the same number of columns.
ROW_OPERATIONS = {
    "flip": lambda t: t.flip(0),
    "roll": lambda t: t.roll(1, -1),
    "cat": lambda t: torch.cat([t, t / 2]),
    "tail": lambda t: t[len(t) // 3 :],
    "every other": lambda t: t[::2],
    "index": lambda t: t[torch.arange(len(t), device=t.device) // 2],
    "transpose": lambda t: t.T.contiguous().T,
    "stride": lambda t: torch.stack([t, t], -1)[..., 1],
    "columns": lambda t: torch.cat([t, t], 1)[:, 1 : 1 + t.shape[1]],
    "expand": lambda t: t[:1].expand(3, -1),
    "unbind": lambda t: torch.stack(t.unbind()[::-1]),
    "pad": lambda t: functional.pad(t, (0, 0, 1, 2), value=0.5),
    "double": lambda t: t.double().float(),
    "imaginary": lambda t: torch.complex(t, -t).conj().imag,
    "in place": lambda t: t.clone().mul_(0.5),
    "square": torch.square,
    "sin": torch.sin,
}
# Those with a kink take their side of it from `signs`, so that rounding cannot change the side.
OUTPUT_OPERATIONS = {
    **ROW_OPERATIONS,
    "abs": lambda t: (t + 100 * signs(t)).abs() - 100,
    "relu": lambda t: (t + 100 * signs(t)).relu() - 50 * (1 + signs(t)),
    "sign": lambda t: t + (t + 100).sign(),
    "floor": lambda t: t + (t / 1000 + 0.5).floor(),
    "where": lambda t: torch.where(signs(t) > 0, t, 0),
    "negate": torch.neg,
    "one column": lambda t: t[:, -1:],
    "sum": lambda t: t.sum(0, keepdim=True) / len(t),
    "cumsum": lambda t: t.cumsum(0) / len(t),
}
PENALTIES = {
    "square": lambda y, normal: normal.square().mean(),
    "sum": lambda y, normal: normal.sum() / len(normal),
    "with y": lambda y, normal: normal.square().mean() + y.square().mean(),
    "one row": lambda y, normal: normal[-1].sum() + y.mean(),
}


def signs(tensor):
    places = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    return (places % 3 != 1) * 2.0 - 1


def run(model, x, before, after, penalty):
    """y, its gradient to x, and the gradients of a penalty on that to x and the parameters."""
    x = x.detach().requires_grad_()
    outputs = []
    for names in before:
        rows = x
        for name in names:
            rows = ROW_OPERATIONS[name](rows)
        outputs.append(model(rows))
    y = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    for name in after:
        y = OUTPUT_OPERATIONS[name](y)
    (normal,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    loss = PENALTIES[penalty](y, normal)
    dx, *dparams = torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)
    return y, normal, dx, dparams


def check(module, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    before = [
        draw.sample(list(ROW_OPERATIONS), draw.randint(0, 3)) for _ in range(draw.randint(1, 3))
    ]
    after = draw.sample(list(OUTPUT_OPERATIONS), draw.randint(0, 3))
    case = (before, after, draw.choice(list(PENALTIES)))
    print(seed, *case, file=sys.stderr, flush=True)

    x = draw_inputs(randomize(module), draw.choice([1, 2, 8, 33]))
    *got, (dparams,) = run(module, x, *case)
    *expected, twin_gradients = run(module.to_torch(), x, *case)
    # `to_torch()` is linear in the parameters, so the two agree along any direction.
    direction = (
        dparams / dparams.norm().clamp_min(1e-30) + torch.randn_like(dparams) / len(dparams) ** 0.5
    )
    module.params.data.copy_(direction)
    pairs = zip(module.to_torch().parameters(), twin_gradients, strict=True)
    got.append(dparams @ direction)
    expected.append(sum((part * gradient).sum() for part, gradient in pairs))
    for name, a, b in zip(("y", "normal", "dx", "dparams"), got, expected, strict=True):
        error = (a - b).norm() / b.norm().clamp_min(1)
        assert error <= 2 * TOLERANCE[module.dtype], f"{name} is off by {error:.3g}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    modules = [make(output_dtype=torch.float32) for make in MODULES.values()]
    for seed in range(first, first + count):
        check(modules[seed % len(modules)], seed)
    print(*{module.backend for module in modules})
