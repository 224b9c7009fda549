"""Training from one config. Pickles name the trainer by this file's path."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ._backends.tensors import check_storage
from ._files.access import blaming
from ._files.configs import read_config
from ._model.config.reader import Reader
from ._module.base import Device
from ._torch_internals import is_eager
from ._training.averages import follow, match_levels
from ._training.direct import direct_backward
from ._training.losses import parse_loss
from ._training.optimizers import Recipe
from ._training.wrappers import kind_of
from .modules import NetworkWithInputEncoding

__all__ = ["Trainer", "create_from_config"]

_SECTIONS = ("encoding", "network", "loss", "optimizer")


class Trainer:
    """Trains any module with the `loss` and the `optimizer` of a config.

    With a `process_group`, gradients are averaged over its processes. They must start equal.
    """

    _average_period = 1  # for pickles that have none
    _parallel: tuple[object, torch.nn.Module] | None = None

    def __init__(
        self,
        model: torch.nn.Module,
        config: Mapping[str, Any],
        *,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        reader = Reader("config", config)
        self._loss = parse_loss(reader.get("loss", {}))
        recipe = Recipe(reader.get("optimizer", {}), model)
        reader.warn_of_near_misses()
        self.model = model
        self.optimizer = recipe.optimizer
        self.n_steps = 0
        self._schedule = recipe.schedule
        self._average, self._average_period = recipe.average, recipe.average_period
        self._process_group = process_group

    @property
    def inference_model(self) -> torch.nn.Module:
        """The average under an EMA or Average optimizer, once there is one, else `model`."""
        if self._average is None or self.n_steps < self._average_period:
            return self.model
        return match_levels(follow(self._average, self.model).module, self.model)

    def training_step(self, x: Tensor, target: Tensor) -> Tensor:
        """Returns the loss before the step, as a tensor, so that nothing waits for the device."""
        if not isinstance(target, Tensor):
            raise TypeError(f"target must be a torch.Tensor, but is a {type(target).__name__}")
        if self._process_group is not None:
            loss = self._backward(self._parallel_model(), x, target)
        elif (direct := direct_backward(self.model, self._loss, x, target)) is not None:
            loss = direct
            self._clear_other_gradients()
        else:
            loss = self._backward(self.model, x, target)
        self.optimizer.step()
        if self._schedule is not None:
            self._schedule.step()
        self.n_steps += 1
        if self._average is not None and self.n_steps % self._average_period == 0:
            follow(self._average, self.model).update_parameters(self.model)
        return loss

    def _clear_other_gradients(self) -> None:
        """Of parameters that the optimizer has beside the model's. Cheaper than `zero_grad`."""
        own = self.model.params
        for group in self.optimizer.param_groups:
            for params in group["params"]:
                if params is not own:
                    params.grad = None

    @torch.enable_grad()
    def _backward(self, model: torch.nn.Module, x: Tensor, target: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        prediction = model(x)
        if target.shape != prediction.shape or not target.numel():
            raise ValueError(
                f"target must have the output's shape {list(prediction.shape)} and not be empty, "
                f"but has {list(target.shape)}"
            )
        if not torch.compiler.is_compiling() and is_eager(target):
            check_storage("target", target)
        prediction = prediction.to(torch.promote_types(prediction.dtype, torch.float32))
        loss = self._loss(prediction, target.detach().to(prediction))
        loss.backward()
        return loss.detach()

    @torch.no_grad()
    def inference(self, x: Tensor) -> Tensor:
        model = self.inference_model
        training = [module for module in model.modules() if module.training]
        try:
            return model.eval()(x)
        finally:
            for module in training:
                module.training = True

    def _parallel_model(self) -> torch.nn.Module:
        """Made anew once parameters are unfrozen, moved or replaced: it would leave those out."""
        key = [(id(p), p.requires_grad, p.device, p.dtype) for p in self.model.parameters()]
        if self._parallel is None or self._parallel[0] != key:
            parallel = DistributedDataParallel(
                self.model,
                process_group=self._process_group,
                init_sync=False,
                broadcast_buffers=False,
                find_unused_parameters=True,
            )
            self._parallel = key, parallel
        return self._parallel[1]

    def _parts(self) -> dict[str, Any]:
        parts = {
            "model": self.model,
            "optimizer": self.optimizer,
            "schedule": self._schedule,
            "average": self._average,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only=True`."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**parts, "n_steps": self.n_steps}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        parts = self._parts()
        if set(state_dict) != {*parts, "n_steps"}:
            raise ValueError(
                f"this trainer's state has {', '.join(parts)} and n_steps, but the one given has "
                f"{', '.join(map(str, state_dict))}. Use the config that it was saved with"
            )
        ours, theirs = kind_of(self.optimizer.state_dict()), kind_of(state_dict["optimizer"])
        if ours != theirs:
            raise ValueError(
                f"this trainer's optimizer is {ours}, but the state is another's, {theirs}. "
                "Use the config that it was saved with"
            )
        for name, part in parts.items():
            part.load_state_dict(state_dict[name])
        self.n_steps = state_dict["n_steps"]


def create_from_config(
    n_input_dims: int,
    n_output_dims: int,
    config: Mapping[str, Any] | str | os.PathLike[str],
    seed: int | None = 1337,
    *,
    device: Device = None,
    dtype: torch.dtype | None = None,
    process_group: dist.ProcessGroup | None = None,
) -> Trainer:
    """`config`, or the JSON file that it names, has `encoding`, `network`, `loss`, `optimizer`."""
    path = config if isinstance(config, str | os.PathLike) else None
    sections: Any = config if path is None else read_config(path)
    with blaming(path):
        reader = Reader("config", sections)
        if "parent" in reader:
            warnings.warn(
                "config['parent'] is ignored in a dict. Pass the file's path", stacklevel=2
            )
        parts = {name: reader.get(name, {}) for name in _SECTIONS}
        reader.warn_of_near_misses()
        model = NetworkWithInputEncoding(
            n_input_dims,
            n_output_dims,
            parts["encoding"],
            parts["network"],
            seed,
            device=device,
            dtype=dtype,
            output_dtype=None if dtype == torch.float64 else torch.float32,
        )
        return Trainer(model, parts, process_group=process_group)
