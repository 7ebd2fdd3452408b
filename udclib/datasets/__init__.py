"""Readers for pairs of captures and ground truth: your own folders and the public data sets."""

from udclib.datasets.layouts import Layout, Split, open_captures, open_pairs
from udclib.datasets.masks import with_masks
from udclib.datasets.pairs import Pair, PairSet

__all__ = ["Layout", "Pair", "PairSet", "Split", "open_captures", "open_pairs", "with_masks"]
