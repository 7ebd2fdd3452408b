"""What the flare stage adds to restoring a 12 MP JPEG, by how much of the photo is saturated."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import udclib
from benchmarks.files import _photo
from benchmarks.harness import SIZES, Row, compare
from udclib import io


def rows() -> Iterator[Row]:
    model = udclib.load_pretrained("dreudc-axon30")
    without = model.with_stages(list(model.stages)[1:])
    dim = 0.8 * _photo(*SIZES["12 MP"])
    udclib.restore(dim[:256, :256], model)  # compiles the kernels
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jpg"), Path(folder, "out.jpg")
        restore = partial(udclib.restore, source, output=output, overwrite=True, progress=False)
        for lamps, grid in (("no lamp", 0), ("4 lamps", 2), ("lamps all over", 16)):
            photo = dim.copy()
            for place in itertools.product(range(grid), repeat=2):
                row, column = ((np.array(place) + 0.5) * dim.shape[:2] / grid).astype(int)
                photo[row : row + 12, column : column + 12] = 1
            io.write_image(source, photo, overwrite=True)
            baseline = {"no flare stage": partial(restore, without)}
            yield compare(
                f"restore, {lamps}", "12 MP", partial(restore, model), baseline, warm_up=False
            )
