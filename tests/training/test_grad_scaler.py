"""GradScaler, against torch's on the CPU. `make test-xpu` also runs this with no float64."""

import copy
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tiny_dpcpp_nn as tnn

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def history(scaler, device, faults):
    """Scales and parameters after each step of two optimizers. `faults` spoil the second's."""
    first, second = (torch.ones(3, device=device, requires_grad=True) for _ in range(2))
    optimizers = [torch.optim.SGD([params], 0.1) for params in (first, second)]
    rows = []
    for fault in faults:
        first.grad = second.grad = None
        scaler.scale((first.square() + second.square()).sum() / 1024).backward()
        second.grad[1] += fault
        scaler.unscale_(optimizers[0])
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        rows.append((scaler.state_dict(), first.detach().cpu().clone(), second.tolist()))
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {"growth_interval": 3},
        {"init_scale": 2.0**126, "growth_interval": 1},
        {"init_scale": 1000.0, "growth_factor": 1.5, "backoff_factor": 0.75, "growth_interval": 2},
        {"enabled": False},
    ],
    ids=["usual", "largest", "odd", "off"],
)
def test_it_follows_torch(options):
    faults = [0, 0, 0, 0, 0, torch.inf, 0, torch.nan, -torch.inf, 0, 0, 0, 0]
    got = history(tnn.GradScaler(DEVICE, **options), DEVICE, faults)
    expected = history(torch.amp.GradScaler("cpu", **options), "cpu", faults)
    torch.testing.assert_close(got, expected, rtol=1e-6, atol=0, equal_nan=True)


def test_it_never_uses_float64():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert torch.float64 not in [getattr(x, "dtype", None) for x in tree_leaves(result)]
            assert "_amp_update_scale" not in str(function)
            return result

    with Watch():
        rows = history(tnn.GradScaler(init_scale=8.0), DEVICE, [0, torch.inf])
    assert [state["scale"] for state, *_ in rows] == [8, 4]


@pytest.mark.filterwarnings("error")
def test_it_stays_on_without_cuda():
    assert tnn.GradScaler("cuda").scale(torch.ones((), device=DEVICE)) == 2**16


@pytest.mark.parametrize("value", [4.0, 4, torch.tensor([4.0])])
def test_the_scale_can_be_set(value):
    scaler = tnn.GradScaler()
    scaler.scale(torch.ones((), device=DEVICE))
    scaler.update(value)
    assert scaler.get_scale() == 4


def test_state_passes_to_and_from_torch():
    scaler = tnn.GradScaler(growth_interval=5)
    history(scaler, DEVICE, [torch.inf, 0, 0])
    theirs, ours = torch.amp.GradScaler("cpu"), tnn.GradScaler()
    theirs.load_state_dict(scaler.state_dict())
    ours.load_state_dict(theirs.state_dict())
    for restored in (ours, copy.deepcopy(scaler), pickle.loads(pickle.dumps(scaler))):
        assert history(restored, DEVICE, [0, 0, 0])[-1][0]["scale"] == 2**16


def test_misuse_is_named():
    with pytest.raises(TypeError, match="device must be a name"):
        tnn.GradScaler(1024.0)
    scaler, params = tnn.GradScaler(), torch.ones(1, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([params])
    scaler.scale(params.sum()).backward()
    with pytest.raises(AssertionError, match=r"needs a call of step\(\)"):
        scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.unscale_(optimizer)
