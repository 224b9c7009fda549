"""A torch that lacks a private name gives the same results, and one warning that names it."""

import pytest

from support import run_python

PROGRAM = """
import operator, warnings
import pytest, torch

owner, _, name = {path!r}.rpartition(".")
with pytest.MonkeyPatch.context() as patch, pytest.warns(RuntimeWarning, match=name):
    patch.delattr(operator.attrgetter(owner)(torch), name)
    import tiny_dpcpp_nn

from support import MODULES, assert_close, assert_matches_reference, draw_inputs, randomize

module = randomize(MODULES["both"](device="cpu"))
x, twin = draw_inputs(module, 9), module.to_torch()
assert_matches_reference(module, x, order=2)
for transform in (torch.func.jacrev, torch.func.jacfwd, torch.func.functionalize):
    assert_close(torch.vmap(transform(module))(x), torch.vmap(transform(twin))(x), 4e-5)
print(module.backend)
"""


@pytest.mark.parametrize(
    "path",
    [
        "_C._are_functorch_transforms_active",
        *(
            pytest.param(path, marks=pytest.mark.full)
            for path in (
                "_C._has_storage",
                "_C._is_tracing",
                "_C._len_torch_dispatch_stack",
                "_C._current_graph_task_id",
                "_C._will_engine_execute_node",
                "_C._functorch.get_interpreter_stack",
                "autograd._profiler_enabled",
                "autograd.forward_ad._current_level",
            )
        ),
    ],
)
def test_a_missing_name(path):
    assert run_python("-c", PROGRAM.format(path=path)).stdout.split() == ["cpu"]
