"""Seeded random choices that are made on the host, so that a GPU never waits for them."""

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor

Interval = tuple[float, float]
Device = torch.device | str


def next_seed(generator: torch.Generator | None) -> int:
    """Draw a seed from ``generator``, or from PyTorch's global one."""
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(2**62, (), generator=generator, device=device))


class Draws(random.Random):
    """A stream of random numbers that follows from a PyTorch generator."""

    @classmethod
    def following(cls, generator: torch.Generator | None) -> "Draws":
        """Start a stream, which advances ``generator`` by one step."""
        return cls(next_seed(generator))

    def log_uniform(self, low: float, high: float) -> float:
        """A positive number whose logarithm is uniform."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def chance(self, probability: float) -> bool:
        """True with this probability."""
        return self.random() < probability


class Midpoints(Draws):
    """Always draws the middle of a range."""

    def random(self) -> float:
        return 0.5


def on_device(values: Tensor | Sequence[float], device: Device) -> Tensor:
    """Send a few numbers to a device without waiting for the work queued on it."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.float32)
    if torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
