"""What `to_torch()` gives runs alike in TorchScript, onnxruntime and OpenVINO."""

import copy
import io

import numpy as np
import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import TOLERANCE, assert_close, draw_inputs, grid, mlp, randomize

EVERY_ENCODING = {
    "otype": "Composite",
    "nested": [
        {**config, "n_dims_to_encode": 3, "dims_to_encode_begin": 0}
        for config in (
            {"otype": "Identity"},
            grid(interpolation="Smoothstep"),
            {"otype": "Frequency", "n_frequencies": 2},
            {"otype": "TriangleWave", "n_frequencies": 2},
            {"otype": "OneBlob", "n_bins": 2},
            {"otype": "SphericalHarmonics", "degree": 2},
        )
    ],
}


pytestmark = pytest.mark.filterwarnings("ignore:.*outside their grid")


def composite(*parts):
    return {"otype": "Composite", "nested": [{"dims_to_encode": [0, 1, 2], **p} for p in parts]}


def fine(**keys):
    return grid(n_levels=5, base_resolution=16, per_level_scale=4, **keys)


ENCODINGS = {
    "every kind": EVERY_ENCODING,
    "table sizes": composite(
        *(fine(log2_hashmap_size=n) for n in (4, 14, 19)),
        grid(otype="DenseGrid", base_resolution=23, n_levels=3),
        fine(otype="TiledGrid", bounds=[-1.3, 2.1]),
    ),
    # Past 2^24 entries, float32 no longer holds an index.
    "large": grid(n_levels=2, n_features_per_level=1, base_resolution=301, log2_hashmap_size=25),
}


@pytest.fixture(scope="module", params=["every kind", "table sizes"])
def model(request):
    return new_model(request.param)


def new_model(name):
    torch.manual_seed(0)
    config = mlp(16, 2, "Squareplus", "Sine", skip_layers=[1])
    module = randomize(tnn.NetworkWithInputEncoding(3, 2, ENCODINGS[name], config, device="cpu"))
    x = draw_inputs(module, 133, -0.5, 1.5)
    return module.to_torch(), x, module(x)


def export(plain):
    shapes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(plain, (torch.rand(5, 3),), dynamic_shapes=shapes, strict=True)


def to_onnx(program):
    pytest.importorskip("onnxscript")
    return torch.onnx.export(program, dynamo=True, verbose=False).model_proto.SerializeToString()


@pytest.fixture(scope="module")
def program(model):
    return export(model[0])


@pytest.fixture(scope="module")
def onnx(program):
    return to_onnx(program)


def in_onnxruntime(onnx, x):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: np.asarray(x)})[0])


def in_openvino(onnx, x):
    core = pytest.importorskip("openvino").Core()
    compiled = core.compile_model(core.read_model(onnx), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return torch.from_numpy(compiled(np.asarray(x))[0])


def test_export(model, program):
    _, x, y = model
    assert "tiny_dpcpp_nn" not in program.graph_module.code
    values = [node.meta.get("val") for node in program.graph.nodes]
    assert torch.float64 not in {getattr(value, "dtype", None) for value in values}
    assert_close(program.module()(x), y, TOLERANCE[torch.float32])


@pytest.mark.parametrize("run", [in_onnxruntime, in_openvino])
def test_onnx(model, onnx, run):
    _, x, y = model
    assert_close(run(onnx, x), y, TOLERANCE[torch.float32] if run is in_onnxruntime else 1e-3)


@pytest.mark.full
def test_onnx_with_a_large_table():
    plain, x, y = new_model("large")
    onnx = to_onnx(export(plain))
    for run in (in_onnxruntime, in_openvino):
        assert_close(run(onnx, x), y, 1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript(model):
    plain, x, y = model
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(plain), file)
    scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_close(scripted(x.view(7, 19, 3)), y.view(7, 19, 2), TOLERANCE[torch.float32])
    scripted(x).sum().backward()
    assert all(parameter.grad.any() for parameter in scripted.parameters())
    assert torch.equal(copy.deepcopy(plain)(x), plain(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("encoding", [grid(bounds=[4.5e6, 4.5e6 + 10]), {"otype": "Frequency"}])
def test_float64_inputs_keep_their_digits(encoding):
    module = randomize(tnn.NetworkWithInputEncoding(2, 1, encoding, mlp(), device="cpu"))
    x = 4.5e6 + 10 * torch.rand(50, 2, dtype=torch.float64)
    for plain in (module.to_torch(), torch.jit.script(module.to_torch())):
        assert plain(x).dtype == torch.float32
        assert_close(plain(x), module(x), TOLERANCE[torch.float32])
    assert plain.state_dict().keys() == module.to_torch().state_dict().keys()
    assert module.to_torch().double()(x).dtype == torch.float64
