"""bfloat16 against float32. With ``UDCLIB_DATA`` set, also its cost in dB on real pairs."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import udclib
from benchmarks.files import _photo
from benchmarks.harness import Row, compare
from udclib import io
from udclib.evaluation import psnr

_PAIRS = {"toled": "walnuts.png", "poled": "pipes.png"}
_STRIP = slice(1280, 1792)


def rows() -> Iterator[Row]:
    data = os.environ.get("UDCLIB_DATA")
    for panel, file in _PAIRS.items():
        capture, truth = _photo(1024, 2048), None
        if data:
            paths = (Path(data, "pairs", panel, side, file) for side in ("LQ", "HQ"))
            capture, truth = (io.read_image(path).pixels for path in paths)
        for name in (f"dreudc-{panel}", f"sgsformer-{panel}"):
            run, note = partial(udclib.restore, capture, name, progress=False), ""
            if truth is not None:
                full, reduced = (
                    float(psnr(*(io.to_tensor(x[:, _STRIP]) for x in (run(precision=p), truth))))
                    for p in ("fp32", "bf16")
                )
                note = f"{reduced - full:+.3f} dB on the validation strip"
            reduced_run = partial(run, precision="bf16")
            yield compare(f"restore, bf16, {name}", "2 MP", reduced_run, {"fp32": run}, note=note)
