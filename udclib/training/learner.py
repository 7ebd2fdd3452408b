"""One step of training, and the tensors that it changes."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from udclib.models import DegradationEncoder
from udclib.training import acceleration
from udclib.training.losses import RestorationObjective, TripletObjective
from udclib.training.model import set_training_mode
from udclib.training.muon import Muon, suits_muon
from udclib.training.recipe import Loss, Optimizer, Recipe
from udclib.training.schedule import learning_rate
from udclib.zoo import Restorer


class Learner:
    """Trains a copy of ``restorer``, and keeps ``restorer`` itself at the weights' average."""

    def __init__(
        self, restorer: Restorer, recipe: Recipe, accelerator: Accelerator, device: torch.device
    ) -> None:
        assert restorer.network is not None
        self.recipe, self.accelerator, self.device = recipe, accelerator, device
        self.average, self.network = restorer.network, copy.deepcopy(restorer.network)
        set_training_mode(self.network)
        if recipe.speed.compile:
            acceleration.compile_blocks(self.network)
        self.objective = self._build_objective(restorer)

        self.parameters = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        self.dtype = acceleration.choose_precision(recipe.speed.precision, device)
        self.optimizers = _optimizers(list(self.parameters.values()), recipe.optimizer, self.dtype)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self._averaged, self._current = _floats(self.average), _floats(self.network)
        self._graphed = (
            recipe.speed.cuda_graph
            and device.type == "cuda"
            and accelerator.num_processes == recipe.accumulate == 1
        )
        self._weights: Loss | None = None

    def step(self, batch: tuple[Tensor, Tensor], step: int, progress: float) -> Tensor:
        """Learn from ``batch``, and return its loss. Nothing here waits for the device."""
        weights = next(loss for loss in reversed(self.recipe.loss) if loss.start <= progress)
        if weights is not self._weights:
            self._weights = weights
            self._compute: Callable[..., Tensor] = functools.partial(self._gradients, weights)
            if self._graphed:
                self._compute = acceleration.GraphedGradients(self._compute)
        loss = self._compute(*batch)

        settings = self.recipe.optimizer
        if settings.clip:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.parameters.values(), settings.clip, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(settings, progress)
            self.scaler.step(optimizer)
        self.scaler.update()
        # A young average forgets faster, or it would remember the random start.
        decay = min(settings.average, (1 + step) / (10 + step))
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
                if not isinstance(owner, Muon):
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

    def _build_objective(self, restorer: Restorer) -> nn.Module:
        trained = Restorer(self.network, restorer.domain, residual=restorer.residual)
        if isinstance(self.network, DegradationEncoder):
            objective: nn.Module = TripletObjective(trained, self.recipe.equalise)
        else:
            objective = RestorationObjective(trained, self.recipe.loss, self.recipe.vgg_weights)
        objective.to(self.device)
        if self.accelerator.num_processes == 1:
            return objective
        return self.accelerator.prepare_model(objective)

    def _gradients(self, weights: Loss, *batch: Tensor) -> Tensor:
        self.network.zero_grad()
        parts, losses = self.recipe.accumulate, []
        mixed = self.dtype != torch.float32
        for number, part in enumerate(zip(*(x.chunk(parts) for x in batch), strict=True), 1):
            with self.accelerator.no_sync(self.objective) if number < parts else nullcontext():
                with torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False):
                    loss = self.objective(weights, *part) / parts
                self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()


def _optimizers(
    parameters: Sequence[Tensor], settings: Optimizer, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """AdamW, and after it Muon if that has anything to train."""
    matrices = [p for p in parameters if settings.muon and suits_muon(p)]
    rest = [p for p in parameters if not (settings.muon and suits_muon(p))]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in rest if p.ndim > 1]},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0},
    ]
    decay = settings.weight_decay
    adam = torch.optim.AdamW(groups, betas=settings.betas, weight_decay=decay, fused=True)
    return [adam, Muon(matrices, decay, dtype)] if matrices else [adam]


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
