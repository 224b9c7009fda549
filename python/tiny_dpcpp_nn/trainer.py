"""Training from one config. Pickles name the trainer by this file's path."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ._files.access import blaming
from ._files.configs import read_config
from ._graphs import Graphed, is_in_foreign_graph, on_host, once_a_step
from ._model.config.reader import Reader
from ._module.base import Device
from ._reference.losses import LOSSES
from ._training.averages import Average, follow, match_levels
from ._training.optimizers import Recipe
from ._training.step import backward, suits_a_graph, training_step
from ._training.wrappers import counts_on_device, kind_of
from .modules import NetworkWithInputEncoding

__all__ = ["Trainer", "create_from_config"]

_SECTIONS = ("encoding", "network", "loss", "optimizer")


class Trainer:
    """Trains any module with the `loss` and the `optimizer` of a config.

    With a `process_group`, gradients are averaged over its processes, which all start from the
    first one's parameters.
    """

    replay = True  # whether steps on a GPU are replayed from a graph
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
        loss = Reader("loss", reader.get("loss", {}))
        self._loss = loss.choice("otype", "RelativeL2", LOSSES)
        loss.warn_of_near_misses()
        recipe = Recipe(reader.get("optimizer", {}), model)
        reader.warn_of_near_misses()
        self.model = model
        self.optimizer = recipe.optimizer
        self.n_steps = 0
        self._schedule = recipe.schedule
        self._average, self._average_period = recipe.average, recipe.average_period
        self._process_group = process_group

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_graphed_step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():  # Earlier releases stored `n_steps` itself.
            setattr(self, name, value)

    @property
    def n_steps(self) -> int:
        """The steps taken."""
        # `graphed` watches attributes by name, and a sampler has an `n_steps` too.
        return self._n_steps_taken

    @n_steps.setter
    def n_steps(self, value: int) -> None:
        self._n_steps_taken = value

    @functools.cached_property
    def _graphed_step(self) -> Graphed:
        return Graphed(training_step, strict=False)

    @property
    def n_replays(self) -> int:
        """How many steps have been replayed from a graph."""
        return self._graphed_step.n_replays

    @property
    def inference_model(self) -> torch.nn.Module:
        """The average under an EMA or Average optimizer, once there is one, else `model`."""
        return self.model if self._average is None else self._averaged_model(self._average)

    def _averaged_model(self, average: Average) -> torch.nn.Module:
        if self.n_steps < self._average_period:
            return self.model
        return match_levels(follow(average, self.model).module, self.model)

    def training_step(self, x: Tensor, target: Tensor) -> Tensor:
        """Returns the loss before the step, as a tensor, so that nothing waits for the device."""
        if not isinstance(target, Tensor):
            raise TypeError(f"target must be a torch.Tensor, but is a {type(target).__name__}")
        if is_in_foreign_graph():
            self._refuse_foreign_graph()
        step: Any = training_step
        if self.replay and self._process_group is None and suits_a_graph(x, target):
            step = self._graphed_step
        model = self.model if self._process_group is None else self._parallel_model()
        # A graph holds what it is given, so it gets the trainer only where a subclass needs that.
        owner = None if type(self)._backward is Trainer._backward else self
        is_whole = counts_on_device(self.optimizer)
        loss = step(owner, model, self._loss, self.optimizer, is_whole, x, target)
        if not is_whole:
            self.optimizer.step()
        on_host(self._finish_step)
        return loss

    def _backward(self, model: torch.nn.Module, x: Any, target: Tensor) -> Tensor:
        """Sets the gradients, and returns the loss."""
        return backward(model, self._loss, self.optimizer, x, target)

    def _refuse_foreign_graph(self) -> None:
        if self._schedule or self._average or not counts_on_device(self.optimizer):
            raise RuntimeError(
                "this trainer's optimizer counts its steps on the host, which a graph of your own "
                "would not. Use tiny_dpcpp_nn.graphed"
            )

    def _finish_step(self) -> None:
        if self._schedule or self._average:
            once_a_step(self, "it takes several steps of a trainer that has a decay or an average")
        if self._schedule is not None and self.n_steps:
            self._schedule.step()
        elif self._schedule is not None:
            with warnings.catch_warnings():  # torch cannot tell that a copied optimizer has stepped
                warnings.filterwarnings("ignore", "Seems like `optimizer.step")
                self._schedule.step()
        self.n_steps += 1
        if self._average is not None and self.n_steps % self._average_period == 0:
            follow(self._average, self.model).update_parameters(self.model)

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
            message = "config['parent'] cannot be followed from a dict. Pass the file's path"
            if not ("encoding" in reader and "network" in reader):
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)  # the program may have merged it in already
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
