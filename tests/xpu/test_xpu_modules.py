"""Modules and training on device xpu. The kernels themselves are swept by the other tests."""

import io
import warnings

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import assert_matches_reference, draw_inputs, grid, mlp, randomize

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # such as that of a fallback

# One narrow model serves all, since each kernel is compiled for seconds.
ENCODING, NETWORK = grid(), mlp(16, 1)


def make(**options):
    options = {"output_dtype": torch.float32, **options}
    return randomize(tnn.NetworkWithInputEncoding(3, 3, ENCODING, NETWORK, **options))


@pytest.fixture
def module():
    made = make()
    assert (made.backend, made.device.type, made.dtype) == ("sycl", "xpu", torch.float16)
    return made


def test_the_stand_in_refuses_what_arc_a_refuses():
    if torch.xpu.get_device_properties().has_fp64:
        pytest.skip("this GPU has float64")
    x = torch.ones(2, device="xpu", requires_grad=True)
    scaler, optimizer = torch.amp.GradScaler("xpu"), torch.optim.Adam([x], fused=True)
    scaler.scale(x.sum()).backward()
    for call in (x.double, lambda: scaler.unscale_(optimizer), optimizer.step):
        with pytest.raises(RuntimeError, match="fp64"):
            call()
    with pytest.raises(RuntimeError, match="same device"):
        torch.cat([x, torch.ones(2)])
    with pytest.raises(torch.OutOfMemoryError, match="4 GiB"):
        torch.empty(2**30, device="xpu")


def test_derivatives_match_the_reference(module, full):
    assert_matches_reference(module, draw_inputs(module, 70), order=2 if full else 1)


def test_the_reference_needs_no_float64(monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_BACKEND", "reference")
    module = make(device="xpu")
    assert_matches_reference(module, draw_inputs(module, 70), order=2)


def test_a_side_stream(module):
    x = draw_inputs(module, 70)
    expected, stream = module(x), torch.xpu.Stream()
    stream.wait_stream(torch.xpu.current_stream())
    with torch.xpu.stream(stream):
        y = module(x)
    stream.synchronize()
    assert torch.equal(y, expected)


def test_moving_and_storing(module):
    x, file = draw_inputs(module, 70), io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    loaded = torch.load(file, "cpu", weights_only=False)
    assert (loaded.backend, loaded.to("xpu").backend) == ("cpu", "sycl")
    assert torch.equal(loaded(x), module(x))
    tnn.free_temporary_memory()


def test_autocast_with_a_scaler(module):
    model = torch.nn.Sequential(module, torch.nn.Linear(3, 1)).to("xpu")
    optimizer, scaler = tnn.Adam(model.parameters(), 3e-3), tnn.GradScaler("xpu", 2.0**22)
    x, losses = draw_inputs(module, 64), []
    for _ in range(50):
        optimizer.zero_grad()
        with torch.autocast("xpu"):
            loss = (model(x).float() - 1 - x[:, :1]).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert 1 < scaler.get_scale() < 2.0**22
    assert losses[-1] < losses[0] / 2


def test_the_trainer():
    adam = {"otype": "Adam", "learning_rate": 1e-2}
    config = {"encoding": ENCODING, "network": NETWORK, "loss": {"otype": "L2"}}
    trainer = tnn.create_from_config(3, 3, config | {"optimizer": {"otype": "EMA", "nested": adam}})
    assert (trainer.model.backend, trainer.model.device.type) == ("sycl", "xpu")
    x = torch.rand(256, 3, device="xpu")
    with warnings.catch_warnings(record=True) as notices:
        warnings.filterwarnings("always", "training_step runs eagerly")
        losses = [trainer.training_step(x, x).item() for _ in range(30)]
    assert len(notices) == (trainer.n_replays == 0)  # the stand-in has no graphs
    assert losses[-1] < losses[0] / 4
    assert trainer.inference(x).device.type == "xpu"
