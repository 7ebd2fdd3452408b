"""``restore`` through each interface, with a checkpoint from the zoo.

The baseline is the script that a user would write around the textbook form of the same network.
It borrows our pre-compensation, which the checkpoint needs and which has no other form.
At 12 MP that needs too much memory. ``against_release.py`` has a baseline for that size.
"""

import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rawpy
import torch
import torch.nn.functional as F
from PIL import Image

import udclib
from benchmarks.files import _photo
from benchmarks.harness import SIZES, Row, compare
from tests.oracles.dreudc import like_authors
from udclib import io, isp

MODEL = "dreudc-axon30"


class Script:
    """Read with Pillow or rawpy, pre-compensate, run the textbook network padded, write."""

    def __init__(self) -> None:
        self.model = udclib.load_pretrained(MODEL)
        self.network = like_authors(self.model.network)

    @torch.no_grad()
    def __call__(self, source: np.ndarray | Path, output: Path | None = None) -> np.ndarray:
        if isinstance(source, Path) and source.suffix == ".dng":
            with rawpy.imread(str(source)) as raw:
                mosaic = io.to_tensor(raw.raw_image_visible / np.float32(raw.white_level))
            prepared = self.model.prepare(mosaic)
        else:
            pixels = np.asarray(Image.open(source)) if isinstance(source, Path) else source
            prepared = self.model.prepare(io.to_tensor(pixels / np.float32(255)))
        base = prepared  # this checkpoint's network takes the pre-compensated RGB
        height, width = base.shape[2:]
        padded = F.pad(base, (0, -width % 64, 0, -height % 64), mode="reflect")
        restored = base + self.network(padded)[..., :height, :width]
        pixels = (io.from_tensor(restored.clamp(0, 1)) * 255).round().astype(np.uint8)
        if output is not None:
            Image.fromarray(pixels).save(output, quality=95)
        return pixels


def write_capture(path: Path, photo: np.ndarray) -> None:
    """Write a picture in the format of ``path``. A DNG gets its mosaic."""
    if path.suffix != ".dng":
        return io.write_image(path, photo, overwrite=True)
    mosaic = io.from_tensor(isp.inverse_paper_isp(io.to_tensor(photo)))
    raw = io.RawImage(mosaic, "GBRG", isp.PAPER_DOMAIN.white_balance)
    io.write_dng(path, mosaic, raw, overwrite=True)


def write_inputs(folder: Path, size: tuple[int, int]) -> dict[str, np.ndarray | Path]:
    """One picture as an array, a JPEG, a PNG and a DNG."""
    photo = _photo(*size)
    files = {"JPEG": folder / "in.jpg", "PNG": folder / "in.png", "DNG": folder / "in.dng"}
    for path in files.values():
        write_capture(path, photo)
    return {"array": (photo * 255).astype(np.uint8), **files}


def rows() -> Iterator[Row]:
    logging.getLogger("udclib").setLevel(logging.ERROR)
    script, restore = Script(), partial(udclib.restore, overwrite=True, progress=False)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for label, size in SIZES.items():
            is_large = label == "12 MP"
            for kind, source in write_inputs(folder, size).items():
                suffix = ".png" if kind == "PNG" else ".jpg"
                output = None if kind == "array" else folder / f"out{suffix}"
                plain = {"textbook script": partial(script, source, output)}
                yield compare(
                    f"restore, {kind}, {MODEL}",
                    label,
                    partial(restore, source, MODEL, output=output),
                    {} if is_large else plain,
                    warm_up=not is_large,
                )
        for name in udclib.list_pretrained():  # the files are now the largest
            if name != MODEL:
                restore(np.zeros((256, 256, 3), np.uint8), name)  # compiles its kernels
                call = partial(restore, folder / "in.jpg", name, output=folder / "out.jpg")
                yield compare(f"restore, JPEG, {name}", label, call, {}, warm_up=False)
        yield _folder_row(folder, script)


def _folder_row(folder: Path, script: Script) -> Row:
    photo, sources = _photo(*SIZES["0.07 MP"]), [folder / "many" / f"{i}.jpg" for i in range(100)]
    for shift, path in enumerate(sources):
        io.write_image(path, np.roll(photo, shift, axis=1))
    output = folder / "out.jpg"
    return compare(
        f"restore_files, {MODEL}",
        "100 x 0.07 MP",
        lambda: udclib.restore_files(
            sources, folder / "out", MODEL, overwrite=True, progress=False
        ),
        {
            "textbook script": lambda: [script(path, output) for path in sources],
            "restore in a loop": lambda: [
                udclib.restore(path, MODEL, output=output, overwrite=True) for path in sources
            ],
        },
    )
