"""The papers' building blocks, as ordinary modules on B x C x H x W maps."""

from udclib.blocks.attention import SGSA, DenseAttention, TopKAttention
from udclib.blocks.caab import CAAB
from udclib.blocks.dre_block import DREBlock
from udclib.blocks.feature_transform import GuideTransform
from udclib.blocks.feed_forward import GDFN, MFFN, MGFN, MSFN
from udclib.blocks.fsas import FSAS
from udclib.blocks.norm import ChannelNorm
from udclib.blocks.refine import Refine
from udclib.blocks.transformer_block import TransformerBlock
from udclib.blocks.window_attention import WindowTopKAttention

__all__ = [
    "CAAB",
    "FSAS",
    "GDFN",
    "MFFN",
    "MGFN",
    "MSFN",
    "SGSA",
    "ChannelNorm",
    "DREBlock",
    "DenseAttention",
    "GuideTransform",
    "Refine",
    "TopKAttention",
    "TransformerBlock",
    "WindowTopKAttention",
]
