"""A frame of a clip, from file to file, against the same frame as a JPEG."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
from PIL import Image
from skimage.data import astronaut

import udclib
from benchmarks.harness import Measurement, Row, measure

SLOW = True
_FRAMES, _WIDTH, _HEIGHT, _STEP = 30, 1280, 720, 4


def rows() -> Iterator[Row]:
    scene = Image.fromarray(astronaut()).resize((_WIDTH + _STEP * _FRAMES,) * 2)
    frames = [scene.crop((_STEP * i, 0, _STEP * i + _WIDTH, _HEIGHT)) for i in range(_FRAMES)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "photos").mkdir()
        for index, frame in enumerate(frames):
            frame.save(folder / "photos" / f"{index}.jpg", quality=95)
        restore = partial(udclib.restore_files, model="dreudc-blind", overwrite=True)
        restore(folder / "photos/0.jpg", folder / "warm.jpg")

        def per_frame(source: str) -> Measurement:
            whole = measure(partial(restore, folder / source, folder / "out"), warm_up=False)
            return replace(whole, seconds=whole.seconds / _FRAMES)

        photo = per_frame("photos")
        for label, codec in ("H.264", "libx264"), ("HEVC", "libx265"):
            _write(folder / "clip.mp4", frames, codec)
            yield Row(f"a frame of {label}", "720p", per_frame("clip.mp4"), {"as a JPEG": photo})


def _write(path: Path, frames: list[Image.Image], codec: str) -> None:
    with av.open(path, "w") as file:
        options = {"preset": "superfast"} | (
            {"x265-params": "log-level=none"} if "265" in codec else {}
        )
        stream = file.add_stream(codec, 30, options, width=_WIDTH, height=_HEIGHT)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        file.mux(stream.encode(None))
