"""Running sums and products along rays."""

from typing import Any

from torch import Tensor

from .._autograd.operations import Differentiable
from .._backends.backward import Backward
from .._backends.operation import Operation
from ._packing import WHERE_SCHEMA, Packing, Where, example_values, example_where, separate


def _reference(inputs: Tensor, is_product: bool, is_inclusive: bool, *where: Any) -> tuple[Tensor]:
    packing = Packing(inputs, Where(*where))
    return (packing.scan(packing.held(inputs), is_product, is_inclusive),)


_scan_op = Operation(
    "Scan", _reference, lambda g: (example_values(g) / 2 + 0.7, True, True, *example_where())
)
_scan = Differentiable(
    # Only a product's gradient needs the result.
    Backward(_scan_op, 1, 1, kept=lambda given, results: (results[0] if given[1] else None,)),
    f"Tensor inputs, bool is_product, bool is_inclusive, {WHERE_SCHEMA}",
    lambda inputs, *_: [inputs.shape],
)


def _scanned(
    inputs: Tensor,
    packed_info: Tensor | None,
    indices: Tensor | None,
    is_product: bool,
    is_inclusive: bool,
) -> Tensor:
    where = separate(inputs, packed_info, indices, None)
    (results,) = _scan(inputs.flatten(), is_product, is_inclusive, *where)
    return results if inputs.dim() == 1 else results.view_as(inputs)


def inclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The sum along each ray, up to and including each sample."""
    return _scanned(inputs, packed_info, indices, is_product=False, is_inclusive=True)


def exclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The sum over the earlier samples of each sample's ray."""
    return _scanned(inputs, packed_info, indices, is_product=False, is_inclusive=False)


def inclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The product along each ray, up to and including each sample."""
    return _scanned(inputs, packed_info, indices, is_product=True, is_inclusive=True)


def exclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The product over the earlier samples of each sample's ray."""
    return _scanned(inputs, packed_info, indices, is_product=True, is_inclusive=False)
