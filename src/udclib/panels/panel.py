"""One object for a display and the camera behind it."""

import os
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.isp import Encoding
from udclib.panels.convolution import convolve
from udclib.panels.noise import Noise
from udclib.panels.patterns import Patterns
from udclib.panels.veil import Spread, Veil


@dataclass(frozen=True, eq=False)
class Panel:
    """What a display does to a photo. In linear light, per colour channel::

        sharp   = core conv scene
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
        dark_surround: Frames of ``frame_size`` get no light from beyond their edges, as on a rig
            that films a monitor. In all other frames the scene is taken to go on.
        description: What was measured, from which data, and what was assumed.
    """

    core: Tensor
    veil: Veil | None = None
    noise: Noise = field(default_factory=Noise)
    encoding: Encoding = "srgb"
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    frame_size: tuple[int, int] | None = None
    patterns: Patterns | None = None
    dark_surround: bool = False
    description: str = ""

    def __post_init__(self) -> None:
        shape = tuple(self.core.shape)
        if len(shape) != 3 or shape[0] != 3 or not (shape[1] % 2 and shape[2] % 2):
            raise UDCError(f"A panel's core is 3 x height x width with odd sides, not {shape}.")
        if self.frame_size is None and (self.patterns is not None or self.dark_surround):
            raise UDCError("A panel with fixed patterns or a dark surround needs its frame_size.")

    @property
    def transmittance(self) -> Tensor:
        """The share of red, green and blue light that reaches the frame's centre."""
        sharp = self.core.sum((1, 2))
        return sharp if self.veil is None else sharp * (1 + self.veil.total(self.frame_size))

    def to(self, device: torch.device | str) -> "Panel":
        """The same panel on another device."""
        return replace(
            self,
            core=self.core.to(device),
            veil=self.veil and self.veil.to(device),
            patterns=self.patterns and self.patterns.to(device),
        )

    def blur(self, scene: Tensor) -> Tensor:
        """Apply the whole PSF to linear light, B x 3 x H x W."""
        sharp = convolve(scene, self.core)
        if self.veil is None:
            return sharp
        cells = self.veil.to_cells(sharp)
        dark = self.dark_surround and scene.shape[-2:] == self.frame_size
        return sharp + self.veil.to_pixels(self.haze(cells, dark)(cells), sharp)

    def expose(self, scene: Tensor) -> Tensor:
        """The capture of linear light (B x 3 x H x W) before noise and clipping."""
        light = self.blur(scene)
        if self.patterns is not None and scene.shape[-2:] == self.frame_size:
            light = self.patterns.apply(light)
        return light + light.new_tensor(self.offset)[:, None, None] if any(self.offset) else light

    def haze(self, like: Tensor, dark_surround: bool | Tensor) -> Spread:
        """The map from the sharp image's cells, shaped as ``like``, to the haze over them."""
        assert self.veil is not None
        spread = self.veil.spreader(like)
        if dark_surround is True:
            return spread
        # The light from beyond the edges is taken to be like the light from within.
        inside = spread(torch.ones_like(like[:1]))
        total = self.veil.total(self.frame_size)[:, None, None]
        gain = total / inside.clamp(min=1e-6)
        if isinstance(dark_surround, Tensor):
            gain = torch.where(dark_surround, 1.0, gain)
        return lambda cells: spread(cells) * gain

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a panel file, which `load_panel` opens."""
        from udclib.panels.panel_file import write_panel  # it builds on this class

        write_panel(self, path, overwrite)
