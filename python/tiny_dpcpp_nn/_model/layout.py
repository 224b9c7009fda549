"""Views of the flat parameter vector."""

from torch import Tensor

from .spec import NetworkSpec


def layers(spec: NetworkSpec, params: Tensor) -> list[tuple[Tensor, Tensor | None]]:
    """Views of each layer's stored matrix, and of its bias if there is one."""
    shapes = spec.shapes
    sizes = [rows * columns for rows, columns in shapes]
    pieces = params.split(sizes + [rows for rows, _ in shapes if spec.bias])
    return [
        (pieces[i].view(shapes[i]), pieces[len(shapes) + i] if spec.bias else None)
        for i in range(len(shapes))
    ]
