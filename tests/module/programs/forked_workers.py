"""Forks before and after its first use of a module, then exits cleanly."""

import multiprocessing

import torch

from support import MODULES, assert_close, randomize

assert not torch.cuda.is_initialized() and not torch.xpu.is_initialized()


def first_use(x):
    with torch.no_grad():
        MODULES["network"](device="cpu")(x)


child = multiprocessing.get_context("fork").Process(
    target=first_use, args=(torch.rand(200_000, 3).sin(),), daemon=True
)
child.start()
child.join(120)
assert child.exitcode == 0

module = randomize(MODULES["both"](device="cpu"))
assert module.backend == "cpu"
batches = list(torch.rand(4, 20_000, 3))


@torch.no_grad()
def evaluate(batch):
    return module(batch)


expected = [evaluate(batch) for batch in batches]
loader = torch.utils.data.DataLoader(
    batches, None, num_workers=2, collate_fn=evaluate, multiprocessing_context="fork", timeout=120
)
for got, wanted in zip(loader, expected, strict=True):
    assert_close(got, wanted, 1e-6)
print("done")
