import pytest
import torch

from training import stand_in_graph


@pytest.fixture(params=["stand-in", "gpu"])
def graphs(request, monkeypatch):
    """A device that has graphs: the CPU with a stand-in for them, and any GPU."""
    if request.param == "stand-in":
        stand_in_graph.install(monkeypatch)
        return torch.device("cpu")
    if not (torch.cuda.is_available() or torch.xpu.is_available()):
        pytest.skip("needs a GPU")
    return torch.device(torch.accelerator.current_accelerator().type, 0)
