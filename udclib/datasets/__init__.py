"""Pairs of captures and ground truth: your own folders, the public data sets, and simulation."""

from udclib.datasets.layouts import Layout, Split, open_captures, open_pairs
from udclib.datasets.masks import with_masks
from udclib.datasets.pairs import Pair, PairSet
from udclib.datasets.real import RealPairs
from udclib.datasets.simulated import SimulatedPairs

__all__ = [
    "Layout",
    "Pair",
    "PairSet",
    "RealPairs",
    "SimulatedPairs",
    "Split",
    "open_captures",
    "open_pairs",
    "with_masks",
]
