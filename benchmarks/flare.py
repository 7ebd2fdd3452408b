"""What the flare stage adds to restoring a 12 MP JPEG, by how much of the photo is saturated."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import udclib
from benchmarks.files import _photo
from benchmarks.harness import SIZES, Row, measure
from udclib import io


def photo_with_lamps(size: tuple[int, int], grid: int) -> np.ndarray:
    """A picture in which only ``grid`` x ``grid`` small squares are saturated."""
    photo = 0.8 * _photo(*size)
    for place in itertools.product(range(grid), repeat=2):
        row, column = ((np.array(place) + 0.5) * size / grid).astype(int)
        photo[row : row + 12, column : column + 12] = 1
    return photo


def rows() -> Iterator[Row]:
    model = udclib.load_pretrained("dreudc-axon30")
    without = model.with_stages(list(model.stages)[1:])
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jpg"), Path(folder, "out.jpg")
        restore = partial(udclib.restore, source, output=output, overwrite=True, progress=False)
        baseline = None
        for lamps, grid in (("no lamp", 0), ("4 lamps", 2), ("lamps all over", 16)):
            io.write_image(source, photo_with_lamps(SIZES["12 MP"], grid), overwrite=True)
            baseline = baseline or {"no flare stage": measure(partial(restore, without), seconds=5)}
            ours = measure(partial(restore, model), seconds=5)
            yield Row(f"restore, {lamps}", "12 MP", ours, baseline)
