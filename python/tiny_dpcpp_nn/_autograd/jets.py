"""A model's derivatives along some directions, differentiable to any order."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._backends.checked import CheckedJetKernels
from .._backends.executor import Executor, NativeExecutor
from .._backends.jet_kernels import JetKernels, reference_gradients
from .._backends.route import Route, route
from .._model.spec import ModelSpec
from .._reference.derivatives import Tensors, vjp
from .._reference.encoding_jets import encoding_jet
from .._reference.jets import Jet, network_jet

_kernels: weakref.WeakKeyDictionary[Executor, JetKernels] = weakref.WeakKeyDictionary()


def jet_kernels_of(executor: Executor) -> JetKernels | None:
    """The kernels for the derivatives of the network that `executor` runs, if it has any."""
    network = executor.spec.network
    if not (network and isinstance(executor, NativeExecutor)) or executor.is_rejected:
        return None
    # Backward takes 96 KiB of local memory. sm_75, known here by its lack of bfloat16, has 64.
    if executor.backend.name != "cpu" and not executor.backend.has_networks(torch.bfloat16):
        return None
    if executor not in _kernels:
        kind = CheckedJetKernels if executor.backend.is_checked else JetKernels
        _kernels[executor] = kind(network, executor.dtype, executor.backend)
    return _kernels[executor]


class _NetworkJet(Function):
    @staticmethod
    def forward(ctx: Any, kernels: JetKernels, order: int, *tensors: Any) -> Any:
        ctx.kernels, ctx.order = kernels, order
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(kernels.forward(Jet(*tensors[:3]), tensors[3], order))

    @staticmethod
    def backward(ctx: Any, *dy: Tensor | None) -> Any:
        *x, params = ctx.saved_tensors
        arguments = (Jet(*x), params, ctx.order, dy, ctx.needs_input_grad[2:])
        if torch.is_grad_enabled() or route(*dy) is not Route.KERNEL:
            return None, None, *reference_gradients(ctx.kernels.spec, *arguments)
        return None, None, *ctx.kernels.backward(*arguments)


def model_jet(
    spec: ModelSpec, kernels: JetKernels | None, x: Jet, params: Tensor, order: int
) -> Jet:
    """The encoding runs in torch. `x` has no `second`, and `params` is float32 for `kernels`."""
    if spec.encoding:
        params, tables = params.tensor_split([spec.n_network_params])
        x = encoding_jet(spec.encoding, x, tables, order)
    if not spec.network:
        return x
    if not kernels:
        return network_jet(spec.network, x, params, order)
    parts = [None if part is None else part.float() for part in x]
    return Jet(*_NetworkJet.apply(kernels, order, *parts, params))


def _normalized(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose largest element is 1, unless all are 0, and their sizes."""
    sizes = directions.abs().amax(1, keepdim=True)
    return directions / sizes.where(sizes > 0, 1), sizes


def third_order_gradients(
    spec: ModelSpec,
    kernels: JetKernels,
    inputs: Sequence[Tensor],
    w: Tensor,
    dddy: Tensor | None,
    wanted: Sequence[bool],
) -> Tensors:
    """The gradients of <dy, H[v, w]> + <dddy, J v> to x, params and dy, from these and v.

    J and H are the model's first and second derivative. H[v, w] is a quarter of the difference
    between the pure second derivatives along v + w and v - w, and J v the mean of the first ones.
    """
    (v, v_sizes), (w, w_sizes) = _normalized(inputs[3].float()), _normalized(w.float())
    directions = torch.stack([v + w, v - w], 1)
    weights = (v_sizes * w_sizes / 4).expand(inputs[2].shape)
    of_mean = None if dddy is None else dddy * v_sizes
    if not (spec.encoding or wanted[2]):  # then nothing needs the forward pass
        x, of_difference = Jet(inputs[0].float(), directions), inputs[2] * weights
        of_first = None if of_mean is None else torch.stack([of_mean / 2] * 2, 1)
        dy = None, of_first, torch.stack([of_difference, -of_difference], 1)
        dx, _, _, dparams = kernels.backward(
            x, inputs[1], 2, dy, (wanted[0], False, False, wanted[1])
        )
        return dx, dparams, None

    def terms(x: Tensor, params: Tensor, dy: Tensor) -> Tensors:
        _, first, second = model_jet(spec, kernels, Jet(x.float(), directions), params, 2)
        assert first is not None
        assert second is not None
        return dy * (second[:, 0] - second[:, 1]), first.mean(1)

    return vjp(terms, inputs[:3], [weights, of_mean], wanted)
