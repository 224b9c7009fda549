"""The three modules. Pickles name them by this file's path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ._config import model
from ._config.reader import plain_copy
from ._module import Device, Module
from ._spec import ModelSpec, NetworkSpec

__all__ = [
    "Encoding",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "free_temporary_memory",
    "supports_jit_fusion",
]

Config = Mapping[str, Any]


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

    @staticmethod
    def _parse(arguments: dict[str, Any]) -> ModelSpec:
        return model.encoding_model(**arguments)


class _NetworkModule(Module):
    @staticmethod
    def _parse(arguments: dict[str, Any]) -> ModelSpec:
        return model.network_model(**{"encoding_config": {"otype": "Identity"}, **arguments})

    @property
    def _network(self) -> NetworkSpec:
        assert self._spec.network
        return self._spec.network

    @property
    def width(self) -> int:
        return self._network.width

    @property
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
    """Returns unused device memory to the driver. Scratch memory lives in torch's allocator."""
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            accelerator.empty_cache()


def supports_jit_fusion(device: Device = None) -> bool:
    """True: kernels are fused wherever they can be, whatever a module's `jit_fusion` says."""
    return True
