import pytest


@pytest.fixture
def device(any_backend, launches):
    """Of each back end in turn. That back end must run, and no other."""
    yield any_backend.device
    assert {name for _, name in launches} == {any_backend.name} - {"reference"}
