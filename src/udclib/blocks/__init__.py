"""The papers' building blocks, as ordinary modules on B x C x H x W maps."""

from udclib.blocks.dre_block import DREBlock
from udclib.blocks.fsas import FSAS
from udclib.blocks.norm import ChannelNorm

__all__ = ["FSAS", "ChannelNorm", "DREBlock"]
