"""Fit all that is broad at once, on cells of several pixels.

The veil, the shading, the offset, the crosstalk, the references' exposures and tone curve, the
light of clipped lamps and the light from outside the frame can each pass for another, so fitting
them in turn would not settle. Per colour, the model is::

    capture = shading * (kernel conv (crosstalk @ (gain * tone(scene) + lamps))) + offset
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.isp import Encoding, encode
from udclib.panels.bending import Bending, Margins, extend, softness
from udclib.panels.calibration.frames import Frame, grow, shrink
from udclib.panels.calibration.tents import Tents
from udclib.panels.convolution import fast_length
from udclib.panels.veil import resample_kernel, sharpened, toeplitz

_DEGREES = [(i, j) for i in range(5) for j in range(5 - i) if i + j]
_TONE_KNOTS = 7
# The columns of `Broad.camera`, and their standard deviations: in common, and by colour.
OFFSET, CROSSTALK, TONE, SHADING = slice(1), slice(1, 3), slice(3, 10), slice(10, None)
_SPREADS = torch.tensor(
    [(1.5e-4, 1.5e-4), *[(0.05, 0.05)] * 2, *[(0.5, 0.03)] * _TONE_KNOTS, (0.3, 0.03), (0.1, 0.01)]
    + [(0.04 / (i + j), 0.01 / (i + j)) for i, j in _DEGREES]
).T
_FIXED = 1e-6  # the spread of what is not to be fitted
_OUTSIDE_SECTORS, _OUTSIDE_SPREAD = 12, 0.3
_PEAK_SPREAD = 0.003
_MAX_LAMPS = 12  # in each frame


@dataclass(frozen=True)
class Trust:
    """How much the samples count, against the priors."""

    alike: float = 7  # neighbours share their errors: this many count as one
    levels: float = 0.1  # errors of the model are smooth, so differences say more than levels do


USUAL_TRUST = Trust()


@dataclass(frozen=True)
class Broad:
    """A state of the fit, for C colours and N frames."""

    kernel: Tensor  # C x h x w, one value a cell
    cell: int
    camera: Tensor  # C x the columns above
    gains: Tensor  # N x C, as logarithms
    lamps: Tensor  # N x C x lamps: how many times its clipped light each has in addition
    surround: Margins | None = None
    bend: float = 0.0
    fits_gains: bool = False
    fits_tone: bool = False

    def shading(self, height: int, width: int) -> Tensor:
        """Gains over the frame, C x height x width, which are 1 in its centre."""
        return torch.tensordot(self.camera[:, SHADING], _shading_terms(height, width), 1).exp()

    def crosstalk(self) -> Tensor:
        """The 3 x 3 matrix."""
        others = self.camera[:, CROSSTALK].clamp(-0.3, 0.45)
        rows = torch.cat([1 - others.sum(1, keepdim=True), others], 1)
        return torch.stack([row.roll(own) for own, row in enumerate(rows)])


class BroadFit:
    """Frames in cells of ``cell`` pixels. Their values are means over ``shrunk`` pixels already.

    :param blurred: The scenes have been through the crosstalk and the core. Both then stay: fine
        detail tells the core's sum better, and in small cells false colour passes for crosstalk.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        cell: int,
        shrunk: int = 1,
        blurred: bool = False,
        trust: Trust = USUAL_TRUST,
    ) -> None:
        self.cell, self._frames, self._blurred, self._trust = cell, frames, blurred, trust
        self._factor = cell // shrunk
        self._cells = [frame.shrunk(self._factor) for frame in frames]
        self._lamp_areas = [_lamp_areas(cells) for cells in self._cells]
        self._tones: dict[int, Tensor] = {}
        self._size = [max(cells.size[axis] for cells in self._cells) for axis in (0, 1)]
        self._one_size = len({frame.size for frame in frames}) == 1
        typical = torch.stack([f.capture.flatten(2).median(2).values[0] for f in self._cells])
        self._typical = typical.mean(0).clamp(min=0)[:, None, None] + 0.003

    def start(self, like: Broad | None = None) -> Broad:
        """A first guess, or the state ``like`` without its lamps."""
        count, colours = len(self._cells), self._cells[0].scene.shape[1]
        lamps = torch.zeros(count, colours, _MAX_LAMPS)
        if like is not None:
            return replace(like, lamps=lamps)
        tents = Tents(self._reach(None), 1, self.cell)
        ratios = torch.stack([cells.ratio() for cells in self._cells]).mean(0)
        kernel = tents.kernel(ratios[:, None] * tents.expected)
        camera = torch.zeros(colours, _SPREADS.shape[1])
        return Broad(kernel, self.cell, camera, torch.zeros(count, colours), lamps)

    def improve(self, state: Broad, growth: float, samples: int, outside: bool = True) -> Broad:
        """One round, on about ``samples`` samples, with tents that widen by ``growth``.

        :param outside: Let the light beyond each frame differ from that at its edges.
        """
        reach = self._reach(state.surround)
        tents = Tents(reach, growth, self.cell)
        masses = tents.masses(_on_cells(state, self.cell, reach))
        masses = masses.maximum(0.01 * masses.sum(1, keepdim=True) * tents.expected)
        state = replace(state, kernel=tents.kernel(masses), cell=self.cell)
        stride = max(round((sum(float(f.weight.sum()) for f in self._cells) / samples) ** 0.5), 1)
        shared = tents.count + _SPREADS.shape[1]
        kept = [*range(shared), -1]
        total, count, solutions = torch.tensor(0.0), 0.0, []
        for index in range(len(self._cells)):
            moments, used, now, spreads = self._moments(index, state, tents, stride, outside)
            # What belongs to this frame alone is eliminated here, and recovered below.
            noise = moments[:, -1:, -1] * self._trust.alike / max(used, 1) + 1e-20
            ridge, coupling = noise / spreads**2, moments[:, shared:-1, kept]
            coupling[..., -1] -= ridge * now
            solved = torch.linalg.solve(
                moments[:, shared:-1, shared:-1] + ridge.diag_embed(), coupling
            )
            reduced = moments[:, kept][..., kept] - coupling.mT @ solved
            reduced[:, -1, -1] += (ridge * now**2).sum(1)
            total, count = total + reduced, count + used
            solutions.append(solved)

        spreads = _SPREADS.clone()
        for part, free in ((TONE, state.fits_tone), (SHADING, self._one_size)):
            spreads[:, part] = spreads[:, part] if free else _FIXED
        spreads[:, TONE.start + _TONE_KNOTS // 2] = _FIXED  # the kernel's sum stands for it
        # Black is nearly always at zero, and charts cannot tell: it takes evidence to move it.
        spreads[:, OFFSET] += state.camera[:, OFFSET].abs().mean() * torch.tensor([[0.7], [0.3]])
        camera = state.camera.double()
        if self._blurred:
            spreads[:, CROSSTALK] = _FIXED
            peak = tents.count // 2
            total[:, peak, peak] += total[:, -1, -1] / count * self._trust.alike / _PEAK_SPREAD**2
        found = tents.solve(total, count / self._trust.alike, masses, camera, spreads)
        change = torch.cat([found[0] - masses, found[1] - camera], 1)[..., None]
        own = torch.stack([s[..., -1] - (s[..., :-1] @ change)[..., 0] for s in solutions]).float()
        return replace(
            state,
            kernel=tents.kernel(found[0]),
            camera=found[1].float(),
            gains=state.gains + own[..., 0].clamp(-0.5, 1).log1p() * state.fits_gains,
            lamps=(state.lamps + own[..., 1 : 1 + _MAX_LAMPS]).clamp(0, 1e4),
        )

    def misfit(self, state: Broad, encoding: Encoding = "srgb") -> float:
        """A robust mean error of the steps between blocks of four cells, as stored values."""
        total, count = 0.0, 1e-9
        for index, cells in enumerate(self._cells):
            light = _Layout(cells, state).blur(self._light(index, state)[0])
            predicted = state.shading(*cells.size) * light + state.camera[:, OFFSET, None]
            error = encode(predicted, encoding) - encode(cells.capture, encoding)
            weight = shrink(cells.weight, 2).floor()
            error, used = _steps(shrink(error, 2)), weight[..., 1:, 1:] * weight[..., :-1, :-1]
            total, count = (
                total + float((error.abs().sqrt() * used).sum()),
                count + float(used.sum()),
            )
        return (total / count) ** 2

    def corrected(self, frames: Sequence[Frame], state: Broad) -> list[Frame]:
        """The same frames at full size, with the references' tone, gains and lamps put right."""
        result = []
        for index, frame in enumerate(frames):
            scene, lamps = frame.scene, frame.lamps
            if state.fits_tone:
                places = _tone_places(scene)
                below = places.long().clamp(max=_TONE_KNOTS - 2)
                knots = [
                    state.camera[:, TONE][torch.arange(3)[:, None, None], below + n] for n in (0, 1)
                ]
                scene = scene * (1 + torch.lerp(knots[0], knots[1], places - below)).clamp(min=0)
            if state.fits_gains:
                scene = scene * state.gains[index].exp()[:, None, None]
            if lamps is not None:
                areas = self._lamp_areas[index]
                more = torch.tensordot(state.lamps[index, :, : len(areas)], areas[:, 0], 1)
                more = F.interpolate(more[None], scale_factor=self.cell)
                scene = scene + lamps * more[..., : frame.size[0], : frame.size[1]]
                lamps = scene * (lamps > 0)
            result.append(replace(frame, scene=scene, lamps=lamps))
        return result

    def _reach(self, surround: Margins | None) -> tuple[int, int]:
        """An endless scene is too little known for light from further than half the frame."""
        rows, columns = (max(side - 1 if surround else side // 2, 1) for side in self._size)
        return rows, columns

    def _light(self, index: int, state: Broad) -> tuple[Tensor, Tensor, Tensor]:
        """What the kernel is applied to; its derivatives by crosstalk and tone; and by lamps."""
        cells, areas = self._cells[index], self._lamp_areas[index]
        gain, tones = state.gains[index].exp()[:, None, None], cells.scene[:0]
        scene, lamps = gain * cells.scene, areas * (0 if cells.lamps is None else cells.lamps)
        if state.fits_tone:
            if index not in self._tones:
                values = self._frames[index].scene
                distance = _tone_places(values) - torch.arange(_TONE_KNOTS)[:, None, None, None]
                self._tones[index] = shrink(
                    values * (1 - distance.abs()).clamp(min=0), self._factor
                )
            tones = gain * self._tones[index]
            scene = scene + (state.camera[:, TONE].T[..., None, None] * tones).sum(0)
        if cells.lamps is not None:
            scene = scene + (state.lamps[index].T[: len(areas), :, None, None] * lamps).sum(0)
        others = torch.cat([scene.roll(-turn, 1) - scene for turn in (1, 2)])
        shares = state.camera[:, CROSSTALK].T[..., None, None]
        return scene + (shares * others).sum(0), torch.cat([others, tones]), lamps

    def _moments(
        self, index: int, state: Broad, tents: Tents, stride: int, outside: bool
    ) -> tuple[Tensor, float, Tensor, Tensor]:
        """One frame's sums of products and its samples; its own unknowns' values and spreads.

        The order is: the tents, the camera, the frame's own unknowns, and the residual.
        """
        cells = self._cells[index]
        layout, shading = _Layout(cells, state), state.shading(*cells.size)[None]
        light, by_camera, by_lamps = self._light(index, state)
        light = layout.lay(light)
        predicted, colours = layout.spread(light), light.shape[1]
        target = (cells.capture - state.camera[:, OFFSET, None]) / shading
        target, by_offset = layout.crop(layout.lay(torch.cat([target, 1 / shading]))).split(1)
        terms = layout.crop(layout.lay(_shading_terms(*cells.size)[:, None], as_light=False))

        def spread_out(maps: Tensor, count: int) -> Tensor:
            missing = predicted.new_zeros(count - len(maps), *predicted.shape[1:])
            return torch.cat([layout.spread(maps), missing]) if len(maps) else missing

        columns = [
            by_offset,
            spread_out(layout.lay(by_camera), 2 + _TONE_KNOTS),
            terms * predicted,
            predicted,
            spread_out(layout.lay(by_lamps), _MAX_LAMPS),
            spread_out(light * layout.sectors() if outside else light[:0], _OUTSIDE_SECTORS),
            target - predicted,
        ]
        others = shrink(torch.cat(columns), stride)
        # Errors, like noise, grow with the level.
        weight = shrink(layout.weight, stride).floor() / (
            shrink(target, stride).abs() + self._typical
        )
        steps, levels = weight[0, :, 1:, 1:].minimum(weight[0, :, :-1, :-1]), weight[0]
        used = float((steps[0] > 0).sum())
        steps = _robust(steps, _steps(others[-1]))
        levels = self._trust.levels**0.5 * _robust(levels, others[-1])[:, ::2, ::2]

        left, right = layout.matrices(tents, stride)
        table = np.empty((tents.count + len(others), *others.shape[2:]), "f4")
        features = table[: tents.count].reshape(len(left), len(right), *others.shape[2:])
        moments = []
        for colour in range(colours):
            np.matmul(left[:, None], (light[0, colour].numpy() @ right)[None], out=features)
            table[tents.count :] = others[:, colour].numpy()
            rows = table[:, 1:, 1:] - table[:, :-1, :-1]
            rows *= steps[colour].numpy()
            parts = (rows, table[:, ::2, ::2] * levels[colour].numpy())
            flat = [part.reshape(len(table), -1) for part in parts]
            moments.append(sum((part @ part.T).astype("f8") for part in flat))

        gains, lamps = state.gains[index][:, None], state.lamps[index]
        sectors = torch.zeros(colours, _OUTSIDE_SECTORS)
        # The first frame's gain is the kernel's.
        # A lamp may be any number of times brighter than white, but most clipped things are not.
        spreads = [0 * gains + (0.5 if state.fits_gains and index else _FIXED), 5 + 3 * lamps]
        spreads.append(sectors + _OUTSIDE_SPREAD)
        now = torch.cat([gains, lamps, sectors], 1).double()
        return torch.from_numpy(np.stack(moments)), used, now, torch.cat(spreads, 1).double()


class _Layout:
    """A frame's cells within their surround, in the directions in which the veil is straight."""

    def __init__(self, cells: Frame, state: Broad) -> None:
        self._kernel, self._size = state.kernel, cells.size
        rows, columns = self._reach = [side // 2 for side in state.kernel.shape[1:]]
        given = [pixels // state.cell for pixels in state.surround or ()]
        top, bottom, left, right = given or (rows, rows, columns, columns)
        self._margins = top, bottom, left, right
        self._inside = extend(torch.ones_like(cells.weight), self._margins, "constant")
        self._bending = Bending(self._inside, self._margins, state.bend) if state.bend else None
        weight = extend(cells.weight, self._margins, "constant")
        if self._bending is not None:
            weight = ((self._bending.resample(weight, "bicubic") - 1).abs() < 1e-3).float()
        self.weight = self.crop(weight)

    def lay(self, maps: Tensor, as_light: bool = True) -> Tensor:
        """Extend B x C x h x w over the surround, and straighten it."""
        maps = extend(maps, self._margins)
        if self._bending is None or not len(maps):
            return maps
        return (self._bending.straighten if as_light else self._bending.resample)(maps, "bicubic")

    def crop(self, laid: Tensor) -> Tensor:
        """The frame's part of what `lay` gave."""
        return laid.narrow(-2, self._margins[0], self._size[0]).narrow(
            -1, self._margins[2], self._size[1]
        )

    def spread(self, laid: Tensor) -> Tensor:
        """Convolve what `lay` gave with the kernel, and crop."""
        return self.crop(self._convolved(laid, self._kernel))

    def blur(self, light: Tensor) -> Tensor:
        """Apply the kernel to the frame's own cells, as a panel would."""
        if self._bending is None:
            return self.spread(self.lay(light))
        peak, veil = split_peak(self._kernel)
        veil = sharpened(veil, softness(True) - softness(False))
        haze = self._convolved(self._bending.straighten(extend(light, self._margins)), veil)
        return peak * light + self.crop(self._bending.curve(haze))

    def _convolved(self, laid: Tensor, kernel: Tensor) -> Tensor:
        least = min(self._margins[:2]), min(self._margins[2:])
        size = [
            fast_length(max(side + max(reach - margin, 0), 2 * reach + 1))
            for side, reach, margin in zip(laid.shape[2:], self._reach, least, strict=True)
        ]
        full = torch.fft.irfft2(torch.fft.rfft2(laid, size) * torch.fft.rfft2(kernel, size), size)
        return full.roll([-r for r in self._reach], (2, 3))[..., : laid.shape[2], : laid.shape[3]]

    def sectors(self) -> Tensor:
        """The surround, cut into overlapping wedges."""
        y, x = (torch.linspace(-1, 1, side) for side in self._inside.shape[2:])
        turns = torch.atan2(y[:, None], x) / (2 * torch.pi) * _OUTSIDE_SECTORS
        away = (turns - torch.arange(_OUTSIDE_SECTORS)[:, None, None, None] + 1) % _OUTSIDE_SECTORS
        return (1 - (away - 1).abs()).clamp(min=0) * (1 - self._inside)

    def matrices(self, tents: Tents, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The factors that convolve with each tent, crop, and average over ``stride`` cells."""
        factors = []
        for axis, profiles in enumerate((tents.down, tents.along)):
            places = torch.arange(self._size[axis]) + self._margins[2 * axis]
            whole = toeplitz(profiles, self._inside.shape[2 + axis], places)
            factors.append(shrink(whole, (stride, 1)))
        return factors[0].numpy(), factors[1].mT.contiguous().numpy()


def split_peak(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """A kernel's central values (C x 1 x 1), and the kernel without them."""
    rest, y, x = kernel.clone(), kernel.shape[1] // 2, kernel.shape[2] // 2
    rest[:, y, x] = 0
    return kernel[:, y, x, None, None], rest


def _on_cells(state: Broad, cell: int, reach: tuple[int, int]) -> Tensor:
    """The state's kernel on another grid. Its peak stays a point."""
    peak, veil = split_peak(state.kernel)
    kernel = resample_kernel(veil, state.cell, cell, reach)
    kernel[:, reach[0], reach[1]] += peak.flatten()
    return kernel


def _steps(values: Tensor) -> Tensor:
    return values[..., 1:, 1:] - values[..., :-1, :-1]


def _robust(weight: Tensor, residual: Tensor) -> Tensor:
    """Weights (C x h x w) that give less say to the cells that fit far worse than most."""
    errors = (weight * residual).abs()
    typical = errors.where(weight > 0, torch.nan).flatten(1).nanmedian(1).values.nan_to_num()
    return weight * (1 + (errors / (4 * typical[:, None, None] + 1e-12)) ** 2).rsqrt()


def _tone_places(scene: Tensor) -> Tensor:
    """Where each value lies among the tone curve's knots."""
    return scene.clamp(0, 1).sqrt() * (_TONE_KNOTS - 1)


def _shading_terms(height: int, width: int) -> Tensor:
    """The second and fourth powers of the distance from the centre, then plain polynomials."""
    y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in (height, width))
    squared = ((y[:, None] * height) ** 2 + (x * width) ** 2) / (height**2 + width**2)
    return torch.stack([squared, squared**2, *(torch.outer(y**i, x**j) for i, j in _DEGREES)])


def _lamp_areas(cells: Frame) -> Tensor:
    """Masks (n x 1 x h x w) of the groups of clipped cells whose captures are brightest."""
    from scipy import ndimage

    if cells.lamps is None:
        return cells.weight[:0]
    lit = cells.lamps.amax(1, keepdim=True) > 0
    labels, count = ndimage.label(lit[0, 0].numpy(), np.ones((3, 3)))
    glow = (grow(lit.float(), 1) * cells.capture.square()).sum(1)[0].numpy()
    strengths = ndimage.sum_labels(glow, labels, np.arange(1, count + 1))
    chosen = torch.from_numpy(np.argsort(-strengths)[:_MAX_LAMPS] + 1)
    return (torch.from_numpy(labels) == chosen[:, None, None, None]).float()
