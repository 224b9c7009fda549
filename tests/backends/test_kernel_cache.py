import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tiny_dpcpp_nn import _native


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_DPCPP_NN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def test_entries_are_private_to_the_user(folder):
    _native.write_cache("key", "value")
    assert _native.read_cache("key") == "value"
    assert _native.read_cache("other key") is None
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]


def test_a_folder_that_others_can_write_is_not_used(folder):
    _native.write_cache("key", "value")
    folder.chmod(0o777)
    _native.write_cache("other key", "value")
    assert _native.read_cache("key") is None
    assert len(list(folder.iterdir())) == 1


def test_any_damage_is_a_miss_and_can_be_mended(folder):
    _native.write_cache("key", "value")
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            entry.write_bytes(damaged)
            assert _native.read_cache("key") is None
    _native.write_cache("key", "value")
    assert _native.read_cache("key") == "value"


def test_a_write_that_runs_out_of_room_leaves_the_old_entry_and_nothing_else(folder):
    _native.write_cache("key", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        _native.write_cache("key", "new" * 10_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert _native.read_cache("key") == "old"
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("home", ["/proc/self", os.devnull, ""])
def test_a_home_that_cannot_be_written_turns_the_cache_off(home, monkeypatch):
    monkeypatch.delenv("TINY_DPCPP_NN_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", home)
    _native.write_cache("key", "value")
    assert (_native.read_cache("key"), _native.cache_folder()) == (None, b"")


def test_readers_see_whole_entries_among_concurrent_writers(folder):
    values = [letter * 100_000 for letter in "abcd"]
    _native.write_cache("key", values[0])

    def write_and_read(value):
        for _ in range(50):
            _native.write_cache("key", value)
            assert _native.read_cache("key") in values

    with ThreadPoolExecutor(len(values)) as pool:
        list(pool.map(write_and_read, values))
    assert len(list(folder.iterdir())) == 1
