"""A wide PSF as a positive sum of tents, which widen away from its centre, and its prior.

The logarithms of the tents' masses are expected to follow a power law, and to be alike between
neighbours, between opposite sides and between colours. That decides what the scenes leave open.
"""

import numpy as np
import torch
from torch import Tensor

# Standard deviations of the logarithms: of the colours' mean, and of each colour from it.
_LEVEL, _NEIGHBOURS, _OPPOSITE, _MIRRORED = (4.0, 2.0), (0.7, 0.6), (0.25, 0.2), (0.7, 0.5)
_FALL_OFF = 2.6  # the power of the distance
_STEPS, _SETTLED = 8, 10  # at most; the gain in twice the log-probability at which they end


class Tents:
    """Tents out to ``reach`` cells, each about ``growth`` times as wide as it is far out."""

    def __init__(self, reach: tuple[int, int], growth: float, cell: int) -> None:
        self._peaks = [_unit_tents(steps, growth) for steps in reach]
        #: Tents x cells, each row summing to 1.
        self.down, self.along = (peaks / peaks.sum(1, keepdim=True) for peaks in self._peaks)
        y, x = (torch.arange(-steps, steps + 1) * cell for steps in reach)
        expected = self.masses((64.0 + y[:, None] ** 2 + x**2) ** (-_FALL_OFF / 2))
        self.count, centre = len(expected), len(expected) // 2
        expected[centre] = 0
        self.expected = 0.4 * expected / expected.sum()
        self.expected[centre] = 0.6

        index = torch.arange(self.count).view(len(self.down), len(self.along))
        ties = (
            (index[1:], index[:-1], _NEIGHBOURS),
            (index[:, 1:], index[:, :-1], _NEIGHBOURS),
            (index, index.flip(0, 1), _OPPOSITE),
            (index, index.flip(0), _MIRRORED),
        )
        self._ties = []
        for first, second, spreads in ties:
            used = (first != centre) & (second != centre) & (first > second)
            self._ties.append((first[used], second[used], spreads))

    def masses(self, kernel: Tensor) -> Tensor:
        """How much of ... x h x w lies under each tent."""
        return (self._peaks[0] @ kernel @ self._peaks[1].T).flatten(-2).double()

    def kernel(self, masses: Tensor) -> Tensor:
        """The sum of the tents, C x h x w."""
        return self.down.T @ masses.float().unflatten(1, (len(self.down), -1)) @ self.along

    def solve(
        self, moments: Tensor, samples: float, masses: Tensor, others: Tensor, spreads: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The most probable masses (C x tents) and other unknowns (C x n), by Gauss-Newton steps.

        :param moments: Per colour, the sums of products of the derivatives by the masses, those by
            the others, and the residual, all at the given values.
        :param samples: How many independent samples the moments are worth.
        :param spreads: 2 x n. The others' standard deviations around zero: of the colours' mean,
            and of each colour from it.
        """
        gram, slope, energy = moments[:, :-1, :-1], moments[:, :-1, -1], moments[:, -1, -1]
        start, count = torch.cat([masses, others], 1), self.count
        expected = masses.sum(1, keepdim=True) * self.expected

        def values(state: Tensor) -> Tensor:
            return torch.cat([expected * state[:, :count].exp(), state[:, count:]], 1)

        def misfit(state: Tensor) -> tuple[Tensor, Tensor]:
            """The residual's energy, and its products with the derivatives."""
            change = values(state) - start
            left = slope - (gram @ change[..., None])[..., 0]
            return (energy - (change * (slope + left)).sum(1)).maximum(1e-3 * energy) + 1e-20, left

        def cost(state: Tensor, prior: Tensor) -> float:
            flat = state.flatten()
            return float(samples * misfit(state)[0].log().sum() + flat @ prior @ flat)

        state = torch.cat([(masses / expected).log(), others], 1)
        for _ in range(_STEPS):
            prior, (error, left) = self._precision(state[:, :count], spreads), misfit(state)
            scale = torch.cat([values(state)[:, :count], torch.ones_like(others)], 1)
            trust = (samples / error)[:, None] * scale
            system = torch.block_diag(*(trust[..., None] * gram * scale[:, None])).add_(prior)
            system.diagonal().mul_(1 + 1e-6)  # the moments were summed in single precision
            pull = (trust * left).flatten() - prior @ state.flatten()
            step = _solve_positive(system, pull).view_as(state)
            before = cost(state, prior)
            for length in (1, 0.5, 0.2, 0.05):
                # The masses move as the linear model asks, as far as they can stay positive.
                logs = (length * step[:, :count]).clamp(min=-0.75).log1p()
                moved = state + torch.cat([logs, length * step[:, count:]], 1)
                if (gained := before - cost(moved, prior)) > 0:
                    state = moved
                    break
            if gained < _SETTLED:
                break
        return values(state)[:, :count], state[:, count:]

    def _precision(self, logs: Tensor, spreads: Tensor) -> Tensor:
        """The prior's inverse covariance. Ties loosen where they are stretched, as along an arm."""
        colours, blocks = len(logs), []
        for part, state in enumerate((logs.mean(0, keepdim=True), logs - logs.mean(0))):
            block = torch.cat([torch.full((self.count,), _LEVEL[part]), spreads[part]]).double()
            block = block.pow(-2).diag()
            for first, second, spread in self._ties:
                stretch = (state[:, first] - state[:, second]).square().mean(0) / spread[part] ** 2
                weight = (1 + stretch).rsqrt() / spread[part] ** 2
                for one, other in ((first, second), (second, first)):
                    block[one, one] += weight
                    block[one, other] -= weight
            blocks.append(block)
        precision = ((blocks[0] / colours - blocks[1]) / colours).repeat(colours, colours)
        return precision.add_(torch.block_diag(*[blocks[1]] * colours))


def _solve_positive(system: Tensor, right: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(system)
    if failed:
        return torch.linalg.solve(system, right)
    half = torch.linalg.solve_triangular(factor, right[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]


def _unit_tents(reach: int, growth: float) -> Tensor:
    """Profiles that peak at 1, and together are 1 everywhere: one a cell at first."""
    knots = [0]
    while knots[-1] < reach:
        knots.append(knots[-1] + max(1, round(knots[-1] * growth)))
    if len(knots) > 3 and reach - knots[-2] < knots[-1] - reach:
        knots.pop()
    knots[-1] = reach
    both = [-knot for knot in knots[:0:-1]] + knots
    places = np.arange(-reach, reach + 1)
    return torch.from_numpy(
        np.stack([np.interp(places, both, p) for p in np.eye(len(both))], dtype="f4")
    )
