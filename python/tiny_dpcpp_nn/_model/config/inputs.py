"""Which inputs each child of a composite takes. They count from the composite's first."""

from __future__ import annotations

from collections.abc import Sequence

from .reader import Reader, as_count, as_list

_LIST, _COUNT, _BEGIN = "dims_to_encode", "n_dims_to_encode", "dims_to_encode_begin"


def _listed(child: Reader, n_inputs: int) -> list[int]:
    name = child.name(_LIST)
    items = as_list(name, child.get(_LIST), "a list of inputs")
    inputs = [as_count(f"{name}[{i}]", item, 0, n_inputs - 1) for i, item in enumerate(items)]
    if len(set(inputs)) < len(inputs):
        raise ValueError(f"{name} must name each input once, but is {inputs}")
    if _BEGIN in child:
        raise ValueError(f"{child.path}: give only one of {_LIST} and {_BEGIN}")
    if (count := child.count(_COUNT, len(inputs), 0, n_inputs)) != len(inputs):
        raise ValueError(f"{name} has {len(inputs)} inputs, but {_COUNT} is {count}")
    return inputs


def share_inputs(path: str, children: list[Reader], n_inputs: int) -> list[Sequence[int]]:
    """Children with no list take, in turn, the inputs that no list names."""
    shares: dict[Reader, Sequence[int]] = {c: _listed(c, n_inputs) for c in children if _LIST in c}
    named = {i for share in shares.values() for i in share}
    counts = {c: c.count(_COUNT, 0, 0, n_inputs) for c in children if c not in shares}
    if sum(_COUNT not in child for child in counts) > 1:
        raise ValueError(f"{path}: only one nested encoding may omit {_COUNT}")
    first = 0
    for child, count in counts.items():
        first = child.count(_BEGIN, first, 0, n_inputs)
        left = [i for i in range(first, n_inputs) if _BEGIN in child or i not in named]
        if _COUNT not in child:
            n_spare = n_inputs - len(named) - sum(counts.values())
            count = len(left) if _BEGIN in child else max(0, n_spare)
        if count > len(left):
            listed = f", and {_LIST} takes {sorted(named)}" if named else ""
            raise ValueError(
                f"{child.path}: {_COUNT} asks for inputs {first} to {first + count - 1}, "
                f"but there are only {n_inputs} input dims{listed}"
            )
        shares[child] = left[:count]
        first = left[count - 1] + 1 if count else first
    return [shares[child] for child in children]
