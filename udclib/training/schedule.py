"""How far a run has come, and the learning rate there."""

import math
from dataclasses import dataclass

from udclib.training.recipe import Optimizer


def learning_rate(optimizer: Optimizer, progress: float) -> float:
    """The rate when the share ``progress`` of the budget is spent."""
    if optimizer.schedule == "cyclic":
        height = 1 - abs(2 * (progress * optimizer.cycles % 1) - 1)
    elif optimizer.schedule == "cosine":
        height = (1 + math.cos(math.pi * progress)) / 2
    else:
        height = 1 - progress
    rate = optimizer.final_rate + (optimizer.rate - optimizer.final_rate) * height
    return rate * progress / optimizer.warmup if progress < optimizer.warmup else rate


@dataclass
class Budget:
    """Steps, seconds or both. A budget in seconds spreads what is left of the schedule over the
    time that is left, so start-up and compilation do not eat the warm-up.

    :param reserve: Seconds that the last checkpoint will take.
    """

    steps: int | None
    seconds: float | None
    reserve: float = 0.0

    def advance(self, progress: float, step: int, then: float | None, now: float) -> float:
        """The progress after ``step`` steps, at the time ``now``.

        It was ``progress`` at the time ``then``, which is None if the time since does not count.
        """
        if self.seconds is not None:
            end = self.seconds - self.reserve
            if now >= end:
                return 1.0
            if then is not None:
                progress += (1 - progress) * (now - then) / (end - then)
        return max(progress, step / self.steps) if self.steps else progress
