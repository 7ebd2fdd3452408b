"""One step of training, and the tensors that it changes."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from udclib.training import acceleration
from udclib.training.muon import Muon, suits_muon
from udclib.training.recipe import Loss
from udclib.training.schedule import learning_rate
from udclib.training.tasks import Task


class _Objective(nn.Module):
    """A task's loss as the ``forward`` of a module, which is what several processes can share."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, weights: Loss, *batch: Tensor) -> Tensor:
        return self.task.loss(self.network, weights, *batch)


class Learner:
    """Trains a copy of the task's network, and keeps that network at the weights' average."""

    def __init__(self, task: Task, processes: int = 1) -> None:
        self.recipe, self.device, speed = task.recipe, task.device, task.recipe.speed
        self.average, self.network = task.network, copy.deepcopy(task.network)
        _set_training_mode(self.network)
        if speed.compile:
            acceleration.compile_blocks(self.network)
        self.objective: nn.Module = _Objective(task, self.network)
        self._unshared: Callable[[], Any] = nullcontext
        if processes > 1:
            self.objective = shared = DistributedDataParallel(self.objective)
            self._unshared = shared.no_sync

        self.dtype = acceleration.choose_precision(speed.precision, self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self._graphed = (
            speed.cuda_graph
            and self.device.type == "cuda"
            and processes == 1
            and not self.scaler.is_enabled()  # it asks the device whether to skip each step
        )
        self.parameters = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        # A tensor, so that a replayed graph sees it change.
        self.rate = torch.zeros((), device=self.device)
        self.optimizers = self._build_optimizers()
        self._averaged, self._current = _floats(self.average), _floats(self.network)
        self._weights: Loss | None = None

    def step(self, batch: Sequence[Tensor], step: int, progress: float) -> Tensor:
        """Learn from ``batch``, and return its loss. Nothing here waits for the device."""
        weights = next(loss for loss in reversed(self.recipe.loss) if loss.start <= progress)
        if weights is not self._weights:
            self._weights = weights
            self._learn: Callable[..., Tensor] = functools.partial(self._update, weights)
            if self._graphed:
                self._learn = acceleration.GraphedStep(self._learn)
        self.rate.fill_(learning_rate(self.recipe.optimizer, progress))
        loss = self._learn(*batch)
        # A young average forgets faster, or it would remember the random start.
        decay = min(self.recipe.optimizer.average, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averaged, self._current, 1 - decay)
        return loss

    def is_finite(self) -> bool:
        """Whether all the weights are."""
        return bool(nn.utils.get_total_norm(self._current).isfinite())

    def state(self) -> dict[str, Tensor]:
        """Every tensor that the next steps depend on."""
        tensors = nn.ModuleDict({"network": self.network, "average": self.average}).state_dict()
        for name, parameter in self.parameters.items():
            for key, value in self._owner(parameter).state.get(parameter, {}).items():
                tensors[f"optimizer.{name}.{key}"] = value
        for key, value in self.scaler.state_dict().items():
            tensors[f"scaler.{key}"] = torch.tensor(value)
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of :meth:`state`."""
        networks = nn.ModuleDict({"network": self.network, "average": self.average})
        networks.load_state_dict({key: tensors[key] for key in networks.state_dict()})
        for name, parameter in self.parameters.items():
            if f"optimizer.{name}.exp_avg" in tensors:
                # The fused kernel trusts these shapes and types, so none is taken from the file.
                owner, state = self._owner(parameter), {"exp_avg": torch.empty_like(parameter)}
                if owner is self.optimizers[0]:  # AdamW
                    state["exp_avg_sq"] = torch.empty_like(parameter)
                    state["step"] = torch.empty((), device=self.device)
                owner.state[parameter] = {
                    key: empty.copy_(tensors[f"optimizer.{name}.{key}"])
                    for key, empty in state.items()
                }
        if "scaler.scale" in tensors and self.scaler.is_enabled():
            keys = self.scaler.state_dict()
            self.scaler.load_state_dict({key: tensors[f"scaler.{key}"].item() for key in keys})

    def _owner(self, parameter: Tensor) -> torch.optim.Optimizer:
        return self.optimizers[-1 if suits_muon(parameter) else 0]

    def _build_optimizers(self) -> list[torch.optim.Optimizer]:
        """AdamW, and after it Muon if that has anything to train."""
        settings, parameters = self.recipe.optimizer, self.parameters.values()
        matrices = [p for p in parameters if settings.muon and suits_muon(p)]
        rest = [p for p in parameters if not (settings.muon and suits_muon(p))]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim > 1]},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0},
        ]
        decay = settings.weight_decay
        adam = torch.optim.AdamW(
            groups,
            self.rate,
            settings.betas,
            weight_decay=decay,
            capturable=self._graphed,
            fused=True,
        )
        return [adam, Muon(matrices, self.rate, decay, self.dtype)] if matrices else [adam]

    def _update(self, weights: Loss, *batch: Tensor) -> Tensor:
        loss = self._gradients(weights, batch)
        if clip := self.recipe.optimizer.clip:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.parameters.values(), clip)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        return loss

    def _gradients(self, weights: Loss, batch: Sequence[Tensor]) -> Tensor:
        self.network.zero_grad()
        parts, losses = self.recipe.accumulate, []
        mixed = self.dtype != torch.float32
        for number, part in enumerate(zip(*(x.chunk(parts) for x in batch), strict=True), 1):
            with self._unshared() if number < parts else nullcontext():
                with torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False):
                    loss = self.objective(weights, *part) / parts
                self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()


def _set_training_mode(network: nn.Module) -> None:
    """Training mode, except that a frozen part keeps its BatchNorm statistics too."""
    network.train()
    for part in network.modules():
        learns = [parameter.requires_grad for parameter in part.parameters()]
        if learns and not any(learns):
            part.eval()


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
