"""The three modules. Pickles name them by this file's path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._backends import host_workspace
from ._model.config import model
from ._model.config.reader import as_count, plain_copy
from ._model.layout import layers
from ._model.spec import NetworkSpec
from ._module import checkpoints, conversion
from ._module.attributes import derived
from ._module.base import Device, ModuleBase
from ._module.derivatives import chosen_outputs, derivatives, refresh_params

__all__ = [
    "Encoding",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "free_temporary_memory",
    "supports_jit_fusion",
]

Config = Mapping[str, Any]


class Module(ModuleBase):
    """A function of [..., n_input_dims] inputs, with one flat parameter vector, `params`."""

    def _layers(self) -> list[tuple[Tensor, Tensor | None]]:
        network = self._spec.network
        return layers(network, self.params.detach()[: network.n_params]) if network else []

    def weights(self) -> list[Tensor]:
        """Writable views of the network's [out, in] matrices, padding included."""
        return [weight for weight, _ in self._layers()]

    def biases(self) -> list[Tensor]:
        """Writable views of the network's biases. Empty unless its config has `"bias": true`."""
        return [bias for _, bias in self._layers() if bias is not None]

    def tables(self) -> list[Tensor]:
        """Writable [entry, feature] views of the levels of the encoding's grids."""
        grids = self._spec.grids
        shapes = [(level.n_entries, grid.count) for grid in grids for level in grid.levels]
        sizes = [self._spec.n_network_params] + [rows * columns for rows, columns in shapes]
        _, *pieces = self.params.detach().split(sizes)
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def get_params(self) -> Tensor:
        """A copy of `params`."""
        return self.params.detach().clone()

    @torch.no_grad()
    def set_params(self, params: Tensor | None = None) -> None:
        """Copies a vector like `params`, or one in Intel's layout. None has nothing to do."""
        if params is None:
            return
        if not isinstance(params, Tensor):
            raise TypeError(f"params must be a torch.Tensor, but is a {type(params).__name__}")
        if not isinstance(self.params, torch.nn.Parameter):
            raise RuntimeError(
                "this module's params is computed, by a parametrization or by pruning, so "
                "set_params would have no effect. Call it before adding those"
            )
        values = checkpoints.convert_argument(self._spec, params)
        self.params[: len(values)] = values

    def derivatives(
        self, x: Tensor, order: int = 2, outputs: int | slice | Sequence[int] | None = None
    ) -> tuple[Tensor, ...]:
        """`y, first, second`, or with `order=1` only the first two.

        Both derivatives are [..., n_output_dims, n_input_dims], and at least float32. `second`
        holds the pure second derivative along each input, so its sum is the Laplacian. With
        `outputs`, each is only its part `[..., outputs, :]`. `y` always has every output.
        """
        refresh_params(self)
        order, params = as_count("order", order, 1, 2), self.params
        chosen = chosen_outputs(outputs, self._n_outputs)
        plan = self._current_plan(params)
        self._check_call(x, params)
        y, *parts = derivatives(plan, self._as_rows(x, params), params, order, chosen)
        if y.dtype == torch.float16 and not torch.compiler.is_compiling():
            self._underflow.attach(y)
        if not (outputs is None or isinstance(outputs, slice | list | tuple | range)):
            parts = [part.squeeze(1) for part in parts]
        if x.dim() == 2:
            return y, *parts
        return tuple([result.reshape(x.shape[:-1] + result.shape[1:]) for result in (y, *parts)])

    def to_torch(self) -> torch.nn.Sequential:
        """An equal module of plain torch operations, with a copy of the parameters."""
        plain = conversion.to_torch(self._spec, self._arguments, self.params, self._n_active_levels)
        return plain.train(self.training)


class Encoding(Module):
    """An input encoding. `n_output_dims`, if given, pads the features to that width."""

    def __init__(
        self,
        n_input_dims: int,
        encoding_config: Config,
        seed: int | None = 1337,
        dtype: torch.dtype | None = None,
        *,
        device: Device = None,
        output_dtype: torch.dtype | None = None,
        n_output_dims: int | None = None,
        store_params_as_full_precision: bool = True,
    ) -> None:
        arguments = {
            "n_input_dims": n_input_dims,
            "encoding_config": encoding_config,
            "n_output_dims": n_output_dims,
        }
        super().__init__(
            arguments, seed, device, dtype, output_dtype, store_params_as_full_precision
        )
        self.encoding_config = plain_copy(encoding_config)


class _NetworkModule(Module):
    @property
    def _network(self) -> NetworkSpec:
        assert self._spec.network
        return self._spec.network

    @derived
    def width(self) -> int:
        return self._network.width

    @derived
    def n_hidden_layers(self) -> int:
        return self._network.n_hidden_layers


class Network(_NetworkModule):
    """A multi-layer perceptron. `use_bias=False` pads the inputs with 0, not 1."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        network_config: Config,
        seed: int | None = 1337,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        output_dtype: torch.dtype | None = None,
        use_bias: bool = True,
        store_params_as_full_precision: bool = True,
    ) -> None:
        arguments = {
            "n_input_dims": n_input_dims,
            "n_output_dims": n_output_dims,
            "network_config": network_config,
            "use_bias": use_bias,
        }
        super().__init__(
            arguments, seed, device, dtype, output_dtype, store_params_as_full_precision
        )
        self.network_config = plain_copy(network_config)

    @classmethod
    def from_torch(
        cls,
        sequential: torch.nn.Module,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        output_dtype: torch.dtype | None = None,
    ) -> Network:
        """The equal of a Sequential of Linears and activations, by default on its device."""
        linears, config = conversion.read_sequential(sequential)
        weight = linears[0].weight
        network = cls(
            linears[0].in_features,
            linears[-1].out_features,
            config,
            device=weight.device if device is None else device,
            dtype=dtype or (torch.float64 if weight.dtype == torch.float64 else None),
            output_dtype=output_dtype,
        )
        conversion.copy_linears(linears, network._network, network.params)
        return network


class NetworkWithInputEncoding(_NetworkModule):
    """An encoding and then a network, in one call. The two configs may come in either order."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        encoding_config: Config,
        network_config: Config,
        seed: int | None = 1337,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        output_dtype: torch.dtype | None = None,
        use_bias: bool = True,
        store_params_as_full_precision: bool = True,
    ) -> None:
        encoding_config, network_config = model.in_order(encoding_config, network_config)
        arguments = {
            "n_input_dims": n_input_dims,
            "n_output_dims": n_output_dims,
            "encoding_config": encoding_config,
            "network_config": network_config,
            "use_bias": use_bias,
        }
        super().__init__(
            arguments, seed, device, dtype, output_dtype, store_params_as_full_precision
        )
        self.encoding_config = plain_copy(encoding_config)
        self.network_config = plain_copy(network_config)


def free_temporary_memory() -> None:
    """Frees the CPU's scratch memory, and empties torch's allocator, which holds a GPU's."""
    host_workspace.free()
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            accelerator.empty_cache()


def supports_jit_fusion(device: Device = None) -> bool:
    """True: kernels are fused wherever they can be, whatever a module's `jit_fusion` says."""
    return True
