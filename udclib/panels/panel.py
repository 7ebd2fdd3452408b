"""One object for a display and the camera behind it."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.isp import Encoding
from udclib.panels.bending import Bending, extend
from udclib.panels.convolution import convolve
from udclib.panels.detail import Detail
from udclib.panels.noise import Noise
from udclib.panels.panel_format import USUAL_MISFIT, Crosstalk, write_fields
from udclib.panels.patterns import Patterns
from udclib.panels.veil import Spread, Veil, with_wings

_NEAR = (96, 96, 96, 96)  # pixels for which a scene is taken to go on as it is at the edges

_FINEST_CELL = 4


@dataclass(frozen=True, eq=False)
class Panel:
    """What a display does to a photo. In linear light, per colour channel::

        sharp   = core conv (crosstalk @ scene)
        capture = flat * (sharp + veil conv sharp) + dark + offset + noise

    A panel is immutable: make variants with `dataclasses.replace`.

    Attributes:
        core: 3 x h x w (odd sides), the PSF near its centre, one value a pixel.
        veil: The rest of the PSF.
        noise: The sensor's noise.
        encoding: How this camera's RGB files store light.
        offset: The level of black in a capture, per colour.
        frame_size: Height and width of the frames that were measured, if any were.
        patterns: Fixed patterns; they apply to frames of ``frame_size`` only.
        surround: How many pixels the scene goes on beyond the top, bottom, left and right of a
            frame of ``frame_size``, with darkness after that, as on a rig that films a monitor.
            Without it, and in all other frames, the scene has no end.
        bend: With ``surround``: how the veil curves towards the corners. It is the squared tangent
            of half the field of view along the longer side.
        crosstalk: For each of the capture's colours, the shares of the scene's that it sees. Each
            row sums to 1.
        detail: How much fine detail this camera's scenes hold, which regularises the inverse.
        description: What was measured, from which data, and what was assumed.
        white_balance: The gains for this camera's mosaics, if they come without any.
        filter_reach: For a wide core, which holds far diffraction orders: how many pixels from its
            centre pre-compensation's filter undoes. The rest is undone with the veil, and sees the
            ``surround`` as the veil does.
        follows_noise: Pre-compensation measures each frame's noise, and smooths more where there
            is more than ``noise``.
        misfit: How far off the core's response may be, against its gain. The larger it is, the
            less pre-compensation sharpens.
    """

    core: Tensor
    veil: Veil | None = None
    noise: Noise = field(default_factory=Noise)
    encoding: Encoding = "srgb"
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    frame_size: tuple[int, int] | None = None
    patterns: Patterns | None = None
    surround: tuple[int, int, int, int] | None = None
    bend: float = 0.0
    crosstalk: Crosstalk | None = None
    detail: Detail = field(default_factory=Detail)
    description: str = ""
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    filter_reach: int | None = None
    follows_noise: bool = False
    misfit: float = USUAL_MISFIT

    def __post_init__(self) -> None:
        shape = tuple(self.core.shape)
        if len(shape) != 3 or shape[0] != 3 or not (shape[1] % 2 and shape[2] % 2):
            raise UDCError(f"A panel's core is 3 x height x width with odd sides, not {shape}.")
        if self.frame_size is None and (self.patterns is not None or self.surround):
            raise UDCError("A panel with fixed patterns or a surround needs its frame_size.")

    @property
    def transmittance(self) -> Tensor:
        """The share of red, green and blue light that reaches the frame's centre."""
        sharp = self.core.sum((1, 2))
        return sharp if self.veil is None else sharp * (1 + self.veil.total(self.frame_size))

    @cached_property
    def narrowed(self) -> "Panel":
        """Nearly the same panel, with what lies beyond ``filter_reach`` moved into the veil."""
        if self.filter_reach is None:
            return self
        y, x = (min(self.filter_reach - side // 2, 0) for side in self.core.shape[1:])
        if not (y or x):
            return self
        core = F.pad(self.core, (x, x, y, y))
        wings = self.core - F.pad(core, (-x, -x, -y, -y))
        cell = max(self.veil.cell // 2 if self.veil else 0, _FINEST_CELL)
        veil = with_wings(self.veil, core, wings, cell)
        return replace(self, core=core, veil=veil, filter_reach=None)

    def to(self, device: torch.device | str) -> "Panel":
        """The same panel on another device."""
        return replace(
            self,
            core=self.core.to(device),
            veil=self.veil and self.veil.to(device),
            patterns=self.patterns and self.patterns.to(device),
        )

    def mix(self, scene: Tensor) -> Tensor:
        """Apply the crosstalk to linear light, B x 3 x H x W."""
        if self.crosstalk is None:
            return scene
        red, green, blue = scene.unbind(1)
        rows = [(red * r).add_(green, alpha=g).add_(blue, alpha=b) for r, g, b in self.crosstalk]
        return torch.stack(rows, 1)

    def blur(self, scene: Tensor) -> Tensor:
        """Apply the whole PSF to linear light, B x 3 x H x W."""
        sharp = self.through_core(self.mix(scene))
        if self.veil is None:
            return sharp
        cells = self.veil.to_cells(sharp)
        haze = self.haze(cells, scene.shape[-2:] == self.frame_size)
        return self.veil.to_pixels(haze(cells), sharp).add_(sharp)

    def through_core(self, light: Tensor) -> Tensor:
        """Convolve B x 3 x H x W with the core."""
        if self.filter_reach is None or not self.surround or light.shape[-2:] != self.frame_size:
            return convolve(light, self.core)
        return convolve(light, self.core, self.surround)

    def expose(self, scene: Tensor) -> Tensor:
        """The capture of linear light (B x 3 x H x W) before noise and clipping."""
        light = self.blur(scene)
        if self.patterns is not None and scene.shape[-2:] == self.frame_size:
            light = self.patterns.apply(light)
        return add_levels(light, self.offset)

    def haze(self, like: Tensor, whole_frame: bool | Tensor) -> Spread:
        """The map from the sharp image's cells, shaped as ``like``, to the haze over them."""
        assert self.veil is not None
        known = self.surround is not None and whole_frame is not False
        top, bottom, left, right = (pixels // self.veil.cell for pixels in self.surround or _NEAR)
        margins, (height, width) = (top, bottom, left, right), like.shape[-2:]
        grid = extend(like[:1, :1], margins)
        convolve_cells = self.veil.spreader(grid)
        bending = Bending(grid, margins, self.bend * whole_frame) if known and self.bend else None

        def spread(cells: Tensor) -> Tensor:
            light = extend(cells, margins)
            if bending is None:
                light = convolve_cells(light)
            else:
                light = bending.curve(convolve_cells(bending.straighten(light)))
            return light.narrow(-2, top, height).narrow(-1, left, width)

        if known and whole_frame is True:
            return spread
        # The light from further out is taken to be like that part of the image.
        total = self.veil.total(self.frame_size)[:, None, None]
        missing = total - spread(torch.ones_like(like[:1]))
        if known and isinstance(whole_frame, Tensor):
            missing = torch.where(whole_frame, 0.0, missing)
        return lambda cells: spread(cells) + missing * _regional_mean(cells)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a panel file, which `load_panel` opens."""
        write_fields(vars(self), path, overwrite)


def _regional_mean(cells: Tensor) -> Tensor:
    """Smooth B x C x h x w down to 5 x 5 overlapping regions, whatever its size."""
    for _ in "yx":
        places = torch.arange(cells.shape[-1], device=cells.device) + 0.5
        centres = torch.arange(5, device=cells.device)
        shares = torch.softmax(-((4 * places[:, None] / (places[-1] + 0.5) - centres) ** 2), 1)
        shares = shares.to(cells.dtype)
        cells = (cells @ (shares / shares.sum(0)) @ shares.T).mT
    return cells


def add_levels(image: Tensor, levels: tuple[float, float, float], sign: int = 1) -> Tensor:
    """Add a level to each colour of B x 3 x H x W, without a copy from the host to the device."""
    if not any(levels):
        return image
    return image + torch.stack([image.new_full((1, 1), sign * level) for level in levels])
