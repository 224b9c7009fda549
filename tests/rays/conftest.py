import pytest

from tiny_dpcpp_nn._backends.operation import Operation


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that runs, and of its back end."""
    found, launch = [], Operation.launch

    def noted(self, backend, arguments):
        found.append((self.name, backend.name))
        return launch(self, backend, arguments)

    monkeypatch.setattr(Operation, "launch", noted)
    return found


@pytest.fixture
def device(any_backend, launches):
    """Of each back end in turn. That back end must run, and no other."""
    yield any_backend.device
    assert {name for _, name in launches} == {any_backend.name} - {"reference"}
