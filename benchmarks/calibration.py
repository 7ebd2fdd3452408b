"""Calibration, and pre-compensation beside the small network that follows it in the zoo."""

from collections.abc import Iterator
from functools import partial

import torch

import udclib
from benchmarks.files import _photo
from benchmarks.harness import SIZES, Row, compare
from udclib import io
from udclib.datasets import Pair
from udclib.panels import load_panel, simulate_pair


def rows() -> Iterator[Row]:
    pairs, panel = [], load_panel("poled")
    scene = io.to_tensor(_photo(1024, 2048))
    for name, view in (("a", scene), ("b", scene.flip(1, 2, 3))):
        pairs.append(Pair(name, *(image[0] for image in simulate_pair(view, panel))))
    calibrate = partial(udclib.calibrate, pairs, progress=False)
    yield compare("calibrate, encoding unknown", "2 x 2 MP", calibrate, {}, warm_up=False)

    for name in ("toled", "poled"):
        model = udclib.load_pretrained(f"dreudc-{name}")
        for label, size in (("2 MP", (1024, 2048)), ("12 MP", SIZES["12 MP"])):
            image = torch.rand(1, 3, *size)
            with torch.no_grad():
                network = {"its DREUDC": partial(model.network, image[:, :1])}
                undo = partial(model.stages, image)
                row = compare(f"pre-compensation, {name}", label, undo, network)
            yield row
