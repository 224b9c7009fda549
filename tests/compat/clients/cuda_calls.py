"""A program's CUDA calls. tests/compat/test_run.py runs these tests under `tiny-dpcpp-nn run`."""

import copy
import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tinycudann as tcnn
import torch
from torch import nn, zeros

TARGET = os.environ["TINY_DPCPP_NN_REDIRECT"]
SPELLINGS = ["cuda", "cuda:0", torch.device("cuda"), torch.device("cuda", 0), torch.device(0), 0]
NETWORK = {"n_neurons": 16, "n_hidden_layers": 1}

pytestmark = pytest.mark.filterwarnings("error:.*(Disabling|slow reference)")


def assert_moved(*tensors):
    assert [(t.device.type, t.is_cuda) for t in tensors] == [(TARGET, True)] * len(tensors)


def stored(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


# ---- Devices


@pytest.mark.parametrize("device", [*SPELLINGS, np.int64(0)], ids=repr)
def test_a_device_goes_anywhere(device):
    x = torch.ones(2)
    assert_moved(
        zeros(2, device=device),
        torch.tensor([1], device=device),
        torch.as_tensor(np.ones(2, np.float32), device=device),
        torch.randint(3, (2,), device=device),
        torch.normal(0.0, 1.0, (2,), device=device),
        torch.rand_like(x, device=device),
        torch.fft.fftfreq(4, device=device),
        x.new_full((2,), 1, device=device),
        x.to(device),
        x.to(device, torch.half, True),
        x.to(device=device, non_blocking=True),
        x.cuda(device),
        x.cuda(device=device, non_blocking=True),
        nn.Linear(1, 1, device=device).weight,
        nn.Linear(1, 1).to(device).weight,
        nn.Linear(1, 1).to(device=device, dtype=torch.half).weight,
        nn.LazyLinear(1).to(device).cuda().double().float()(x.cuda()),
        nn.BatchNorm1d(1).cuda(device).running_mean,
        nn.Linear(1, 1, device="meta").to_empty(device=device).weight,
        tcnn.Network(2, 1, NETWORK, device=device).params,
    )
    generator = torch.Generator(device).manual_seed(1)
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator)
    assert_moved(torch.rand(2, device=device, generator=generator))
    assert torch.Generator(device=device).device.type == TARGET


def test_every_operator_with_a_device_is_covered():
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::")]
    names = {s.name[6:] for s in schemas if "device" in [a.name for a in s.arguments]}
    names -= {"Generator", "empty_quantized", "from_file", "is_pinned"}
    found = [
        getattr(owner, n, None) for owner in (torch, torch.Tensor) for n in names if n[0] != "_"
    ]
    assert [f for f in found if f and not hasattr(f, "__wrapped__")] == []


def test_devices_compare_as_on_cuda():
    device, x = torch.device("cuda:0"), torch.ones(1).cuda()
    assert (device.type, x.device.type) == ("cuda", TARGET)
    assert x.device == device == torch.device(0) == torch.device(np.int64(0))
    assert torch.device(f"cuda:{x.get_device()}") == torch.device(torch.get_device(x)) == device
    assert torch.device("meta") != device != "cuda:0"


def test_other_devices_stay():
    x = torch.ones(2, device="cuda")
    assert (x.cpu().device.type, x.to("meta").is_cuda) == ("cpu", False)
    assert x.cuda() is x
    assert_moved(x.to(torch.half), zeros(1, device=x.get_device()), zeros(1, device=x.device))
    with pytest.raises(RuntimeError, match="Invalid device string"):
        x.to("cuda:first")


def test_a_module_starts_on_the_device():
    module = tcnn.Network(2, 1, NETWORK)
    assert_moved(module.params, module.cuda().params)
    assert module.backend == {"xpu": "sycl", "cpu": "cpu"}[TARGET]


def test_nerfacc_is_supplied():
    from nerfacc.estimators.occ_grid import OccGridEstimator

    estimator = OccGridEstimator([0, 0, 0, 1, 1, 1], resolution=4).cuda()
    assert type(estimator) is tcnn.rays.OccGridEstimator
    assert_moved(estimator.binaries, zeros(1, device=estimator.device))


def test_the_default_device():
    with torch.device("cuda"):
        assert_moved(zeros(1), nn.Linear(1, 1).weight)
    torch.set_default_device("cuda:0")
    try:
        assert_moved(torch.arange(2), torch.tensor(1.0))
    finally:
        torch.set_default_device(None)


def test_typed_tensors():
    x = torch.cuda.FloatTensor([1, 2])
    assert_moved(x, torch.cuda.LongTensor(2, 3), torch.cuda.FloatTensor(x))
    assert (x.tolist(), torch.cuda.ByteTensor(2, 3).shape) == ([1, 2], (2, 3))
    assert_moved(torch.cuda.IntTensor(size=(2, 3), device=None))
    assert isinstance(x, torch.cuda.FloatTensor)
    assert not isinstance(x, torch.cuda.HalfTensor)
    for kind in (torch.cuda.HalfTensor, "torch.cuda.HalfTensor"):
        assert isinstance(torch.ones(1).type(kind), torch.cuda.HalfTensor)
    assert x.type(x.type()) is x
    assert x.type(torch.int32).dtype == x.type(torch.IntTensor).dtype == torch.int32


@pytest.mark.parametrize("kind", ["torch.cuda.FloatTensor", torch.cuda.FloatTensor], ids=type)
def test_the_default_tensor_type(kind):
    torch.set_default_tensor_type(kind)
    try:
        assert_moved(torch.Tensor([1e10]), torch.Tensor(2, 3), zeros(1), nn.Linear(1, 1).weight)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.Tensor([1]).is_cpu
    assert zeros(1).is_cpu


def test_loading():
    x = torch.arange(3.0)
    for where in ("cuda", torch.device("cuda:0"), {"cpu": "cuda:0"}, lambda s, _: s.cuda(0)):
        loaded = torch.load(stored(x), map_location=where)
        assert_moved(loaded)
        assert loaded.tolist() == [0, 1, 2]

    from_cuda = io.BytesIO()
    with zipfile.ZipFile(stored(x)) as source, zipfile.ZipFile(from_cuda, "w") as changed:
        for name in source.namelist():
            changed.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    assert b"cuda:0" in from_cuda.getvalue()
    assert_moved(torch.load(io.BytesIO(from_cuda.getvalue())))
    assert torch.load(io.BytesIO(from_cuda.getvalue()), "cpu").is_cpu


def test_pinned_memory():
    for x in (torch.ones(2).pin_memory(), torch.ones(2, pin_memory=True)):
        assert x.is_cpu
        assert x.cuda(non_blocking=True).tolist() == [1, 1]
    (batch,) = torch.utils.data.DataLoader(torch.ones(2), 2, pin_memory=True)
    assert batch.tolist() == [1, 1]


def test_float64_from_numpy():
    wide = np.ones(2)
    for x in (
        torch.from_numpy(wide).cuda(),
        torch.tensor(wide, device="cuda", requires_grad=True),
        torch.ones(2, dtype=torch.float64, device="cuda"),
        torch.ones(2).to("cuda", torch.float64),
        torch.ones(2).cuda().double(),
        torch.ones(2).cuda().type(torch.float64),
        torch.cuda.DoubleTensor([1, 1]),
    ):
        assert_moved(x)
        assert x.is_leaf
        assert (x * 2).float().tolist() == [2, 2]
        assert x.to("cpu", torch.float64).dtype == torch.float64
    params = torch.ones(2, device="cuda", requires_grad=True)
    params.sum().backward()
    torch.optim.AdamW([params], 0.5, weight_decay=0, fused=True).step()
    assert params.tolist() == pytest.approx([0.5, 0.5])


# ---- torch.cuda


def test_the_device_is_described():
    cuda = torch.cuda
    cuda.init()
    assert (cuda.is_available(), cuda.is_initialized(), cuda.is_bf16_supported()) == (True,) * 3
    assert (cuda.device_count(), cuda.current_device()) == (1, 0)
    for device in SPELLINGS:
        properties = cuda.get_device_properties(device)
        assert properties.name == cuda.get_device_name(device)
        assert (properties.major, properties.minor) == cuda.get_device_capability(device)
        assert 0 < cuda.mem_get_info(device)[0] <= properties.total_memory
        cuda.synchronize(device)
        with cuda.device(device), cuda.device_of(zeros(1).cuda()), cuda.nvtx.range("name"):
            cuda.set_device("cuda:0")


def test_seeds():
    def draw():
        return torch.rand(3, device="cuda").tolist()

    for seed in (torch.cuda.manual_seed, torch.cuda.manual_seed_all, torch.manual_seed):
        seed(5)
        first, state = draw(), torch.cuda.get_rng_state("cuda")
        second = draw()
        torch.cuda.set_rng_state(state)
        assert draw() == second != first
        seed(5)
        with torch.random.fork_rng([0]):
            draw()
        assert (draw(), torch.cuda.initial_seed()) == (first, 5)
    torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())
    assert torch.cuda.default_generators[0].initial_seed() == 5
    assert len(torch.cuda.default_generators) == 1


def test_memory():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats("cuda")
    before = torch.cuda.memory_allocated()
    x = torch.ones(2**24, device="cuda")
    now = torch.cuda.memory.memory_allocated("cuda:0")
    assert now - before > x.nbytes / 2
    assert min(torch.cuda.max_memory_allocated(0), torch.cuda.memory_reserved()) >= now
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] >= now
    assert 0 <= torch.cuda.device_memory_used() < torch.cuda.mem_get_info()[1]
    assert "MiB in use" in torch.cuda.memory_summary()


def test_streams_and_events():
    start, end = (torch.cuda.Event(enable_timing=True, blocking=True) for _ in range(2))
    stream = torch.cuda.Stream(device="cuda", priority=0)
    start.record()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        x = torch.ones(2, device="cuda") * 2
        x.record_stream(stream)
        time.sleep(0.01)
    end.record(stream)
    torch.cuda.default_stream().wait_event(end)
    end.synchronize()
    stream.synchronize()
    assert (end.query(), stream.query(), x.tolist()) == (True, True, [2, 2])
    assert start.elapsed_time(end) > 0
    assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream)


def test_what_cannot_move_is_named(tmp_path):
    from torch.utils import cpp_extension

    with pytest.raises(RuntimeError, match=r"torch\.cuda\.cudart needs CUDA itself"):
        torch.cuda.cudart()
    with pytest.raises(RuntimeError, match=r"torch\.cuda\.profiler\.start needs CUDA itself"):
        torch.cuda.profiler.start()
    for name in ("utilization", "memory_snapshot"):
        with pytest.raises(RuntimeError, match=f"{name} needs CUDA itself"):
            getattr(torch.cuda, name)(0)
    with pytest.raises(RuntimeError, match=f"_marcher is a CUDA extension, .* move to {TARGET}"):
        cpp_extension.load("_marcher", [tmp_path / "bindings.cpp", tmp_path / "marcher.cu"])
    with pytest.raises(RuntimeError, match="inline is a CUDA extension"):
        cpp_extension.load_inline(name="inline", cpp_sources="", cuda_sources="void f() {}")


def test_a_built_extension_is_named(tmp_path, monkeypatch):
    link = ["cc", "-shared", "-x", "c", os.devnull, "-x", "none", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*link, "libcudart.so.1"], cwd=tmp_path, check=True)
    subprocess.run([*link, "rasteriser.so", "libcudart.so.1"], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"rasteriser is a CUDA extension.*libcudart"):
        __import__("rasteriser")


# ---- Mixed precision


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: torch.autocast("cuda"), torch.half),
        (lambda: torch.amp.autocast(device_type="cuda", dtype=torch.bfloat16), torch.bfloat16),
        (lambda: torch.cuda.amp.autocast(), torch.half),
    ],
)
def test_autocast(make, dtype):
    x = torch.full((2, 2), 3.0, device="cuda")
    with make():
        y = x @ x
        assert (y.dtype, torch.mv(x, x[0]).dtype) == (dtype, dtype)
        assert (torch.is_autocast_enabled(), torch.get_autocast_dtype("cuda")) == (True, dtype)
        for wide in (y.exp(), y**4, y.sum(), y.cumsum(0), y.norm(), torch.addcmul(x, y, y)):
            assert wide.dtype == torch.float32
            assert wide.isfinite().all()
        assert (x.long().sum().dtype, y.sum(dtype=dtype).dtype) == (torch.int64, dtype)
        with torch.autocast("cuda", enabled=False):
            assert ((x @ x).dtype, y.sum().dtype) == (torch.float32, dtype)
    assert ((x @ x).dtype, torch.is_autocast_enabled()) == (torch.float32, False)


def test_autocast_to_float32():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"), torch.autocast("cuda", torch.float32):
        assert (x.half() @ x).dtype == (x.half() @ x.half()).dtype == torch.float32


def test_autocast_is_left_by_the_devices_own_name():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"), torch.autocast(x.device.type, enabled=False):
        assert ((x @ x).dtype, torch.is_autocast_enabled()) == (torch.float32, False)
    with torch.autocast(x.device.type, enabled=False), torch.autocast("cuda"):
        assert (x @ x).dtype == torch.half


@pytest.mark.parametrize("device_type", ["cuda", TARGET])
def test_a_custom_function(device_type):
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, dy):
            return dy + torch.ones(1, device="cuda")

    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    with torch.autocast(device_type):
        y = Square.apply(x.half())
    y.sum().backward()
    assert (y.dtype, x.grad.mean()) == (torch.float32, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda scale: torch.cuda.amp.GradScaler(scale),
        lambda scale: torch.cuda.amp.grad_scaler.GradScaler(init_scale=scale, enabled=True),
        lambda scale: torch.amp.GradScaler("cuda", scale),
        lambda scale: torch.GradScaler(init_scale=scale),
    ],
)
def test_a_scaler_saves_small_gradients_and_skips_overflows(make):
    scaler, layer = make(2.0**20), nn.Linear(1, 1, bias=False).cuda()
    optimizer = torch.optim.SGD(layer.parameters(), 2.0**30)
    nn.init.ones_(layer.weight)
    for factor in (1, 2.0**-30):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = layer(torch.ones(1, 1).cuda()).float().sum() * factor
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (layer.weight.item(), scaler.get_scale()) == (0, 2.0**19)
    assert isinstance(scaler, torch.amp.GradScaler)


# ---- The rest of torch


def scripted(x: torch.Tensor, device: torch.device):
    return torch.zeros(2, device=device) + torch.ones_like(x).to(device) + x.new_ones(2)


def test_torchscript():
    x = torch.ones(2).cuda()
    assert torch.jit.script(scripted)(x, x.device).tolist() == [2, 2]


def test_compile():
    def function(x):
        with torch.autocast("cuda"):
            y = x.cuda(x.cuda().get_device()) @ torch.ones(2, 2, device="cuda")
        return y + torch.arange(2).to("cuda:0"), torch.tensor([1.0], device="cuda")

    y, other = torch.compile(function, backend="aot_eager", fullgraph=True)(torch.ones(1, 2))
    assert_moved(y, other)
    assert (y.tolist(), y.dtype) == ([[2, 3]], torch.half)


def test_pickles_and_copies():
    values = [torch.zeros, torch.Generator, torch.cuda.FloatTensor]
    assert pickle.loads(pickle.dumps(values)) == values
    assert_moved(copy.deepcopy(nn.Linear(1, 1).cuda()).weight)


def test_data_parallel(tmp_path):
    layer, x = nn.Linear(2, 1).cuda(), torch.ones(1, 2).cuda()
    assert torch.equal(nn.DataParallel(layer, device_ids=[0])(x), layer(x))
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        nn.parallel.DistributedDataParallel(layer, [0], output_device=0)(x).sum().backward()
        dist, gathered, names = torch.distributed, [x * 0], [None]
        dist.barrier()
        dist.all_reduce(x)
        dist.broadcast(x, 0)
        dist.all_gather(gathered, x)
        dist.all_gather_into_tensor(joined := x * 0, x)
        dist.all_gather_object(names, "name")
        assert [each.tolist() for each in (x, *gathered, joined)] == [[[1, 1]]] * 3
        assert names == ["name"]
    finally:
        torch.distributed.destroy_process_group()
    assert layer.weight.grad.tolist() == [[1, 1]]


# ---- Threads and children


def find_device():
    return torch.cuda.is_available() and torch.ones(1).cuda().device.type


def test_threads():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(find_device).result() == TARGET


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers(method):
    if (method, TARGET) == ("fork", "xpu"):
        pytest.skip("a GPU cannot be used after a fork")
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(find_device) == TARGET


def test_a_subprocess_that_imports_this_package_first():
    program = "import tinycudann, torch; print(torch.ones(1).cuda().device.type)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (f"{TARGET}\n", "")
