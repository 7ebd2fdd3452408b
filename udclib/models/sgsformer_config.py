"""SGSFormer's settings."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from udclib.blocks.attention import FRACTIONS
from udclib.blocks.fusion import Fusion
from udclib.errors import UDCError
from udclib.schema import Range
from udclib.segmentation import GuideConfig

LEVELS = 4
_Width = Annotated[int, Range(4, 1024)]
_Heads = Annotated[int, Range(1, 256)]
_Count = Annotated[int, Range(0, 32)]
_Counts = Annotated[tuple[_Count, ...], Range(LEVELS, LEVELS)]
_Ratio = Annotated[float, Range(0.5, 8)]


@dataclass(frozen=True)
class SGSFormerConfig:
    """The arguments of :class:`SGSFormer`. The defaults are the paper's size.

    :param widths: Channels of the four levels and of the latent one. All but the first are
        multiples of 4. The CPU kernels need multiples of 16.
    :param heads: Attention heads of the same five levels.
    :param caabs: CAABs in each encoder level.
    :param encoder_blocks: Transformer blocks in each encoder level.
    :param latent_blocks: Transformer blocks in the latent level.
    :param decoder_pairs: Pairs of a sparse and a dense block in each decoder level, finest first.
    :param unshuffle: The network works on cells of this many pixels each way.
    :param mgfn_ratio: Hidden width of the encoder's feed-forward networks, over the level's.
    :param gdfn_ratio: The same for the latent level and the decoder.
    :param fractions: The share of the keys that each top-k branch keeps.
    :param guided: False leaves out the guide and its branch.
    :param attention: ``"sparse"`` makes both blocks of a pair sparse. ``"dense"`` keeps all keys in
        every block, and the guide.
    :param encoder: ``"full"`` puts a pair like the decoder's in place of each light block.
    :param feed_forward: The encoder's feed-forward network.
    :param fusion: How the guide enters the keys and values.
    :param self_guided: Whether the dense blocks are guided by their own input.
    :param guide: The segmenter and the blend that make the guide image.
    """

    widths: Annotated[tuple[_Width, ...], Range(LEVELS + 1, LEVELS + 1)] = (16, 32, 64, 128, 256)
    heads: Annotated[tuple[_Heads, ...], Range(LEVELS + 1, LEVELS + 1)] = (1, 2, 4, 8, 16)
    caabs: _Counts = (4, 6, 7, 8)
    encoder_blocks: _Counts = (1, 1, 1, 1)
    latent_blocks: _Count = 8
    decoder_pairs: _Counts = (2, 3, 3, 4)
    unshuffle: Annotated[int, Range(1, 4)] = 1
    mgfn_ratio: _Ratio = 2.66
    gdfn_ratio: _Ratio = 2.0
    fractions: Annotated[tuple[Annotated[float, Range(0, 1)], ...], Range(1, 8)] = FRACTIONS
    guided: bool = True
    attention: Literal["alternating", "sparse", "dense"] = "alternating"
    encoder: Literal["light", "full"] = "light"
    feed_forward: Literal["mgfn", "gdfn", "mffn", "msfn"] = "mgfn"
    fusion: Fusion = "multiply"
    self_guided: bool = True
    guide: GuideConfig = GuideConfig()  # noqa: RUF009 (frozen)

    def check(self) -> None:
        """Refuse settings that are in range but do not fit together."""
        if any(width % 4 for width in self.widths[1:]):
            raise UDCError(f"SGSFormer's widths must be multiples of 4, not {self.widths}.")
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise UDCError(f"The widths {self.widths} cannot be split into {self.heads} heads.")


#: What :meth:`SGSFormer.small` changes. It keeps every mechanism.
SMALL: dict[str, Any] = {
    "widths": (16, 32, 48, 64, 96),
    "heads": (1, 2, 3, 4, 6),
    "caabs": (1, 1, 1, 1),
    "latent_blocks": 2,
    "decoder_pairs": (1, 1, 1, 1),
    "unshuffle": 2,
    "mgfn_ratio": 2.0,
}
