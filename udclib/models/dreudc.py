"""DREUDC: restoration conditioned on a panel-specific degradation representation."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.dre_block import DREBlock
from udclib.blocks.resample import Down, Up
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.fsas import PATCH
from udclib.kernels.recycling import recycling_maps
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import (
    is_as_built,
    is_tracing,
    is_untouched,
    remember_layers,
    use_cpu_kernels,
)
from udclib.models.encoder import DegradationEncoder
from udclib.models.packing import check_image, pack_cells, padded_indices
from udclib.models.spec import CHANNELS, InputKind, NetworkSpec, OutputKind
from udclib.schema import Range, parse

CELL_MULTIPLE = 4 * PATCH  # whole patches at the coarsest level
_MAX_WHOLE_PIXELS = 3_000_000  # above it, the CPU kernels keep no feature map at full size


@dataclass(frozen=True)
class DREUDCConfig:
    """The arguments of :class:`DREUDC`."""

    width: Annotated[int, Range(2, 256)] = 32
    depths: Annotated[tuple[Annotated[int, Range(0, 32)], ...], Range(6, 6)] = (5, 5, 6, 6, 5, 5)
    conditioned: bool = True
    encoder_width: Annotated[int, Range(1, 512)] = 64
    representation_dim: Annotated[int, Range(1, 2048)] = 256
    input: InputKind = "raw"
    output: OutputKind = "rgb"

    def __post_init__(self) -> None:
        if isinstance(self.width, int) and self.width % 2:
            raise UDCError(f"DREUDC's width must be even, not {self.width}.")


class DREUDC(nn.Module):
    """The network of Oh et al., "Panel-Specific Degradation Representation for Raw Under-Display
    Camera Image Restoration" (ECCV 2024). The defaults are the paper's.

    Maps a GBRG mosaic (B x 1 x H x W in [0, 1], any even size) to RGB (B x 3 x H x W, not clipped).

    :param width: Channels of the first of the three levels; each next level has twice as many.
    :param depths: Blocks in each of the six stages: three going down, three coming up.
    :param conditioned: False leaves out the encoder and the blocks' beta (the paper's Model 1).
    :param encoder_width: Channels of the encoder's first layer.
    :param representation_dim: Length of the degradation representation.
    :param input: ``"rgb"`` takes B x 3 x H x W of any size instead of a mosaic, and
        ``"rgb+raw"`` takes RGB with a mosaic as its fourth channel.
    :param output: ``"raw"`` returns a mosaic instead of RGB.
    """

    Config = DREUDCConfig
    shortcut_gain: Tensor

    def __init__(
        self,
        width: int = 32,
        depths: tuple[int, ...] = (5, 5, 6, 6, 5, 5),
        conditioned: bool = True,
        encoder_width: int = 64,
        representation_dim: int = 256,
        input: InputKind = "raw",
        output: OutputKind = "rgb",
    ) -> None:
        super().__init__()
        config = DREUDCConfig(
            width, depths, conditioned, encoder_width, representation_dim, input, output
        )
        self.config = parse(DREUDCConfig, config, "DREUDC")
        self.spec = NetworkSpec(input, output, streams=True)
        self.encoder = (
            DegradationEncoder(encoder_width, representation_dim, input) if conditioned else None
        )
        # The embedding is the global residual too. It never has fewer channels than the input.
        self.out_channels = 4 * CHANNELS[output]
        embedded = max(4 * CHANNELS[input], self.out_channels)
        self.embed = nn.Conv2d(4 * CHANNELS[input], embedded, 1)
        self.stem = nn.Conv2d(embedded, width, 3, padding=1)
        self.stages = nn.ModuleList(
            nn.ModuleList(
                DREBlock(width * factor, representation_dim if conditioned else None)
                for _ in range(depth)
            )
            for factor, depth in zip((1, 2, 4, 4, 2, 1), depths, strict=True)
        )
        self.downs = nn.ModuleList(Down(dim, 2 * dim) for dim in (width, 2 * width))
        self.ups = nn.ModuleList(Up(dim, dim // 2, 3) for dim in (4 * width, 2 * width))
        self.head = nn.Conv2d(width, self.out_channels, 3, padding=1)
        self.register_buffer("shortcut_gain", torch.ones(()))
        for layer in self._restoring_layers():
            remember_layers(layer)

    def zero_head(self) -> None:
        """Make the output zero, as the start of training a correction to some other estimate.

        This also turns the global residual off, since that estimate takes its place.
        """
        for tensor in (*self.head.parameters(), self.shortcut_gain):
            nn.init.zeros_(tensor)

    def forward(self, image: Tensor, representation: Tensor | None = None) -> Tensor:
        """Restore ``image``. A ``representation`` (B x its length) replaces the encoder's."""
        check_image(self, image, self.config.input)
        if representation is None and self.encoder is not None:
            representation = self.encoder(image)
        if self._is_streamed(image, representation):
            with or_plain("CPU"):
                from udclib.kernels.cpu.dreudc import run_dreudc

                indices = padded_indices(image, CELL_MULTIPLE)
                return run_dreudc(self, image, representation, *indices)
        with recycling_maps():
            cells = pack_cells(self.embed, image, CELL_MULTIPLE)
            restored = self._leave(self._levels(cells, representation), cells)
        below, right = image.shape[2] - restored.shape[2], image.shape[3] - restored.shape[3]
        if is_tracing() or below or right:
            # Cropping by negative padding gives exporters the exact size, which a slice does not.
            restored = F.pad(restored, (0, right, 0, below))
        return restored.contiguous()

    def _levels(self, cells: Tensor, y: Tensor | None) -> Tensor:
        x = self._enter(cells)
        skips = []
        for level, stage in enumerate(self.stages):
            if level in (1, 2):
                skips.append(x)
                x = self.downs[level - 1](x)
            elif level in (4, 5):
                x = self.ups[level - 4](x, skips.pop())
            for block in stage.children():
                x = block(x, y)
        return x

    def _restoring_layers(self) -> tuple[nn.Module, ...]:
        return self.embed, self.stem, self.stages, self.downs, self.ups, self.head

    def _is_streamed(self, image: Tensor, y: Tensor | None) -> bool:
        inputs = [image] if y is None else [image, y]
        return (
            not is_tracing()
            and image.shape[2] * image.shape[3] > _MAX_WHOLE_PIXELS
            and all(
                is_untouched(part) and use_cpu_kernels(part, *inputs)
                for part in self._restoring_layers()
            )
        )

    def _enter(self, cells: Tensor) -> Tensor:
        if not self._has_own_ends():
            return self._plain_enter(cells)
        if self._ends_use_kernels(cells):
            with or_plain("CPU"):
                from udclib.kernels.cpu.layers import run_stem

                return run_stem(self.embed, self.stem, cells)
        cost = self.config.width + 24
        return map_strips(self.stem, self._plain_enter, cells, margin=1, floats_per_pixel=cost)

    def _leave(self, x: Tensor, cells: Tensor) -> Tensor:
        if not self._has_own_ends():
            return self._plain_leave(x, cells)
        if self._ends_use_kernels(x, cells):
            with or_plain("CPU"):
                from udclib.kernels.cpu.layers import run_head

                return run_head(self.head, self.embed, self.shortcut_gain, x, cells)
        plain, cost = self._plain_leave, self.config.width + 48
        return map_strips(self.head, plain, x, cells, margin=1, floats_per_pixel=cost, scale=2)

    # The ends are judged apart from the rest, so that a hook on a block does not slow them.
    def _has_own_ends(self) -> bool:
        ends = self.embed, self.stem, self.head
        return not is_tracing() and all(is_untouched(end) and is_as_built(end) for end in ends)

    def _ends_use_kernels(self, *maps: Tensor) -> bool:
        return all(use_cpu_kernels(end, *maps) for end in (self.embed, self.stem, self.head))

    def _plain_enter(self, cells: Tensor) -> Tensor:
        return self.stem(self.embed(cells))

    def _plain_leave(self, x: Tensor, cells: Tensor) -> Tensor:
        shortcut = self.shortcut_gain * self.embed(cells)[:, : self.out_channels]
        return F.pixel_shuffle((self.head(x) + shortcut).contiguous(), 2)
