"""SGSFormer: a U-shaped sparse transformer that is guided by a segmentation of its input."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

from torch import Tensor, nn

from udclib.blocks.attention import SGSA, ChannelAttention, DenseAttention, TopKAttention
from udclib.blocks.caab import CAAB
from udclib.blocks.feature_transform import GuideTransform
from udclib.blocks.feed_forward import FEED_FORWARDS, GDFN
from udclib.blocks.refine import Refine
from udclib.blocks.resample import Down, Up
from udclib.blocks.transformer_block import TransformerBlock
from udclib.errors import UDCError
from udclib.kernels.recycling import recycling_maps
from udclib.models.packing import check_image
from udclib.models.sgsformer_config import LEVELS, SMALL, SGSFormerConfig
from udclib.models.sgsformer_layers import Head, Stem
from udclib.models.spec import NetworkSpec
from udclib.schema import parse


class SGSFormer(nn.Module):
    """Our reconstruction of the "Segmentation Guided Sparse Transformer for Under-Display Camera
    Image Restoration" (arXiv 2403.05906). The defaults have the paper's 9.3M parameters.

    Maps RGB (B x 3 x H x W in [0, 1], any size) to RGB, not clipped. Its head starts at zero, so an
    untrained network returns its input. The keyword arguments are the fields of
    :class:`~udclib.models.SGSFormerConfig`.
    """

    Config = SGSFormerConfig

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.config = config = parse(SGSFormerConfig, settings, "SGSFormer")
        config.check()
        widths, cell = config.widths, config.unshuffle
        multiple = cell * 2**LEVELS
        if config.guided:
            self.guide_stem = Stem(widths[0], 1, cell, multiple)
            self.guide_downs = nn.ModuleList(Down(*pair) for pair in pairwise(widths[:LEVELS]))
            self.guide_transforms = nn.ModuleList(map(GuideTransform, widths[:LEVELS]))
        self.stem = Stem(widths[0], 3, cell, multiple)
        self.encoders = nn.ModuleList(nn.ModuleList(_encoder(config, i)) for i in range(LEVELS))
        self.downs = nn.ModuleList(Down(*pair) for pair in pairwise(widths))
        self.latent = nn.ModuleList(_latent(config))
        self.ups = nn.ModuleList(Up(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(nn.ModuleList(_decoder(config, i)) for i in range(LEVELS))
        self.refine = Refine(widths[:LEVELS])
        self.head = Head(widths[0], cell)
        self.zero_head()

    @property
    def spec(self) -> NetworkSpec:
        """What it takes and gives."""
        return NetworkSpec(guide=self.make_guide if self.config.guided else None, streams=True)

    @classmethod
    def small(cls, **settings: Any) -> Self:
        """A preset of 0.72M parameters that keeps every mechanism. ``settings`` override it."""
        return cls(**(SMALL | settings))

    def zero_head(self) -> None:
        """Make the learned correction zero, so that the network returns its input."""
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def make_guide(self, image: Tensor) -> Tensor:
        """The guide image of ``image``, from this network's segmenter: B x 3 x H x W."""
        return self.config.guide(image) if self.config.guided else image

    def forward(self, image: Tensor, guide: Tensor | None = None) -> Tensor:
        """Restore ``image``. The ``guide`` has its shape, and defaults to :meth:`make_guide`."""
        check_image(self, image, "rgb")
        with recycling_maps():
            return self._restore(image, self._guides(image, guide))

    def _restore(self, image: Tensor, guides: list[Tensor | None]) -> Tensor:
        # No name or list keeps a map after its last use: they are most of the memory.
        x, skips = self.stem(image), []
        for level in range(LEVELS):
            for block in self.encoders[level].children():
                x = _call(block, x, guides[level])
            skips.append(x)
            x = self.downs[level](x)
        for block in self.latent:
            x = block(x)
        total = None
        for level in reversed(range(LEVELS)):
            x = self.ups[level](x, skips.pop())
            for block in self.decoders[level].children():
                x = _call(block, x, guides[level])
            guides.pop()
            total = self.refine.accumulate(level, x, total)
        del x
        total = self.refine.caab(total)
        return self.head(total, image)

    def _guides(self, image: Tensor, guide: Tensor | None) -> list[Tensor | None]:
        """The guide of each level, finest first."""
        if not self.config.guided:
            return [None] * LEVELS
        if guide is None:
            guide = self.make_guide(image)
        if not isinstance(guide, Tensor) or guide.shape != image.shape:
            found = tuple(guide.shape) if isinstance(guide, Tensor) else type(guide).__name__
            raise UDCError(
                f"The guide must have the image's shape, {tuple(image.shape)}, not {found}."
            )
        features = self.guide_stem(guide.to(image))
        guides = [self.guide_transforms[0](features)]
        for level in range(1, LEVELS):
            features = self.guide_downs[level - 1](features)
            guides.append(self.guide_transforms[level](features))
        return guides


def _call(block: nn.Module, x: Tensor, guide: Tensor | None) -> Tensor:
    takes_guide = isinstance(block, TransformerBlock) and block.attention.takes_guide
    return block(x, guide) if takes_guide else block(x)


def _encoder(config: SGSFormerConfig, level: int) -> Iterator[nn.Module]:
    dim, kind = config.widths[level], FEED_FORWARDS[config.feed_forward]
    for _ in range(config.caabs[level]):
        yield CAAB(dim)
    for _ in range(config.encoder_blocks[level]):
        light = config.encoder == "light"
        for attention in [_sparse(config, level, light)] if light else _pair(config, level):
            yield TransformerBlock(attention, kind(dim, config.mgfn_ratio))


def _latent(config: SGSFormerConfig) -> Iterator[nn.Module]:
    dim, heads = config.widths[-1], config.heads[-1]
    for _ in range(config.latent_blocks):
        attention = DenseAttention(dim, heads, self_guided=False)
        yield TransformerBlock(attention, GDFN(dim, config.gdfn_ratio))


def _decoder(config: SGSFormerConfig, level: int) -> Iterator[nn.Module]:
    for _ in range(config.decoder_pairs[level]):
        for attention in _pair(config, level):
            yield TransformerBlock(attention, GDFN(attention.dim, config.gdfn_ratio))


def _pair(config: SGSFormerConfig, level: int) -> Iterator[ChannelAttention]:
    yield _sparse(config, level)
    if config.attention == "sparse":
        yield _sparse(config, level)
    else:
        yield DenseAttention(config.widths[level], config.heads[level], config.self_guided)


def _sparse(config: SGSFormerConfig, level: int, light: bool = False) -> ChannelAttention:
    dim, heads = config.widths[level], config.heads[level]
    fractions = () if config.attention == "dense" else config.fractions
    if config.guided:
        return SGSA(dim, heads, fractions, light, config.fusion)
    return TopKAttention(dim, heads, fractions)
