"""The scratch memory that a thread keeps for the CPU back end."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import tiny_dpcpp_nn as tnn
from tiny_dpcpp_nn._backends import host_workspace


def test_a_thread_keeps_its_own_up_to_a_limit_until_it_is_freed():
    tnn.free_temporary_memory()
    small = weakref.ref(host_workspace.take(64))
    kept = weakref.ref(host_workspace.take(4096))
    huge = weakref.ref(host_workspace.take(host_workspace.MAX_KEPT_BYTES + 1))
    assert (small(), huge()) == (None, None)
    assert host_workspace.take(64) is kept()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(host_workspace.take, 64).result() is not kept()
        other.submit(tnn.free_temporary_memory).result()
    assert kept() is None
