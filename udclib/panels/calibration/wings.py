"""The PSF around its centre, one value a pixel: positive, and smooth unless the data insist."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

# The prior's weights, against the negative logarithm of the likelihood.
_ROUGHNESS, _RADIAL_ROUGHNESS, _CHANGE, _LOPSIDEDNESS = 0.05, 0.15, 0.01, 0.5
_RATE = 0.2


class Wings:
    """``start`` (3 x n x n) times factors that are fitted, and that are nearly point-symmetric."""

    def __init__(self, start: Tensor) -> None:
        self._start = start
        self._grey = torch.zeros_like(start[:1]).requires_grad_()
        self._even, self._odd = (torch.zeros_like(start).requires_grad_() for _ in range(2))
        places = torch.arange(start.shape[-1] - 1) - start.shape[-1] / 2 + 1
        # Light of many wavelengths draws each order out along its radius, the further the more.
        distance = torch.hypot(places[:, None], places).clamp(min=40)
        self._outwards = places[:, None] / distance, places / distance

    def value(self) -> Tensor:
        """The wings as they are now."""
        return (self._start * self._logs().exp()).detach()

    def descend(
        self,
        slope: Callable[[Tensor], Tensor],
        steps: int,
        others: Iterable[tuple[Tensor, float]] = (),
    ) -> None:
        """Lower a loss whose derivative by the wings is ``slope``, by Adam.

        ``others`` are further unknowns, with their rates. ``slope`` may set their ``grad``.
        """
        unknowns = [(self._grey, _RATE), (self._even, _RATE), (self._odd, _RATE / 4), *others]
        # Written out, since loading torch.optim takes longer than all of these steps.
        averages = [(torch.zeros_like(x), torch.zeros_like(x)) for x, _ in unknowns]
        for step in range(1, steps + 1):
            with torch.enable_grad():
                logs = self._logs()
                wings = self._start * logs.detach().exp()
                with torch.no_grad():
                    by_logs = slope(wings) * wings
                (self._prior(logs) + (logs * by_logs).sum()).backward()
            pace = min(step / 8, 1, 1.6 * (1 - step / (steps + 1))) * (1 - 0.98**step) ** 0.5
            for (unknown, rate), (mean, square) in zip(unknowns, averages, strict=True):
                if unknown.grad is not None:
                    mean.lerp_(unknown.grad, 0.15)
                    square.lerp_(unknown.grad.square(), 0.02)
                    unknown.data.addcdiv_(mean, square.sqrt().add_(1e-12), value=-rate * pace)
                    unknown.grad = None

    def _logs(self) -> Tensor:
        both = self._grey + self._even
        return (both + both.flip(1, 2)) / 2 + self._odd

    def _prior(self, logs: Tensor) -> Tensor:
        falling, rising = logs[:, 1:, 1:] - logs[:, :-1, :-1], logs[:, 1:, :-1] - logs[:, :-1, 1:]
        y, x = self._outwards
        radial = falling * ((y + x) / 2) + rising * ((y - x) / 2)
        down, along = logs[:, 1:, 1:] - logs[:, :-1, 1:], logs[:, 1:, 1:] - logs[:, 1:, :-1]
        rough = _ROUGHNESS**2 * (down**2 + along**2 + 0.05) + _RADIAL_ROUGHNESS**2 * radial**2
        size = _CHANGE * self._even.square().sum() + _LOPSIDEDNESS * self._odd.square().sum()
        return rough.sqrt().sum() + size + _CHANGE / 3 * self._grey.square().sum()
