"""Videos: each frame is restored as a photo is, with one choice of model and steady estimates."""

import copy
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from torch import Tensor

from udclib import io
from udclib.devices import naming_out_of_memory
from udclib.errors import import_extra
from udclib.pipeline.engine import AUTO, Engine, Model
from udclib.pipeline.options import Keywords, Options
from udclib.pipeline.running import Advance
from udclib.video.levels import Leveller, squeezed
from udclib.video.overlap import ahead, behind
from udclib.video.steadying import Steadier

if TYPE_CHECKING:
    from udclib.video.pictures import Picture
    from udclib.video.reading import Clip

_FRAMES_JUDGED = 6


@dataclass(frozen=True, eq=False)
class Frame:
    """One restored frame. It is also an array: ``np.asarray(frame)`` gives its pixels."""

    #: float32 RGB in [0, 1], H x W x 3 and upright, with the clip's transfer curve and primaries.
    pixels: np.ndarray = field(repr=False)
    #: When it is shown, in seconds.
    time: float

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.pixels, dtype, copy=copy)


def restore_frames(
    video: str | os.PathLike[str], model: Model = AUTO, **options: Unpack[Keywords]
) -> Generator[Frame, None, None]:
    """Restore a video's frames one by one. To write a video, use :func:`restore_files`.

    A damaged video gives its frames up to the damage, and then raises.

    :param model: As for :func:`restore`. ``"auto"`` chooses once, for the whole clip.
    :param options: ``strength``, ``gain``, ``encoding``, ``device`` and ``precision``, as for
        :func:`restore`.
    """
    job = ClipJob(Path(video), Engine(model, Options(**options)))
    return (Frame(picture.to_pixels(restored), picture.time) for picture, restored in job.frames())


def sample_frames(path: Path, count: int) -> Iterator[io.Photo]:
    """Up to ``count`` frames from all over a video."""
    return _samples(_open(path), count)


class ClipJob:
    """One video, with the model that is chosen for it."""

    def __init__(self, path: Path, engine: Engine) -> None:
        self.clip, self.engine = _open(path), copy.copy(engine)
        self.engine.settle(_samples(self.clip, _FRAMES_JUDGED), str(path))
        #: Whether a model runs.
        self.is_restored = self.engine.model is not None and engine.options.strength > 0

    def write(self, target: Path, advance: Advance | None) -> None:
        """Decode, restore and encode, all at the same time."""
        from udclib.video.writing import copy_clip, writing

        clip, options = self.clip, self.engine.options
        clip.require_whole()
        if not self.is_restored and options.gain == 1:
            for _ in clip.frames():  # a damaged stream is refused here too
                pass
            if copy_clip(clip, target, strip_private=options.strip_private):
                return
        with (
            writing(clip, target, options.quality, strip_private=options.strip_private) as write,
            behind(lambda picture, restored: write(picture.to_frame(restored))) as encode,
            closing(self.frames()) as frames,
        ):
            for picture, restored in frames:
                encode(picture, restored)
                if advance is not None:
                    advance(1 / max(clip.length, 1))

    def frames(self) -> Generator[tuple["Picture", Tensor], None, None]:
        """Each picture, with its restored pixels."""
        from udclib.video.pictures import Picture

        engine, name, level = copy.copy(self.engine), str(self.clip.path), Leveller()
        steadier, engine.keeps_framing = None, True
        turn = self.clip.orientation
        if self.is_restored and engine.model is not None:
            steadier = Steadier(engine.model)
            engine.model = steadier.model
            encoding = engine.encoding_of(Picture(self.clip.first, turn).photo)
            engine.options = replace(engine.options, encoding=encoding)
        with closing(ahead(Picture(frame, turn) for frame in self.clip.frames())) as pictures:
            for picture in pictures:
                captured = squeezed(io.to_tensor(picture.photo.pixels))
                if steadier and steadier.advance(captured, picture.time):
                    level = Leveller()
                with naming_out_of_memory():
                    restored = io.to_tensor(engine.restore(picture.photo, name, False, None).pixels)
                yield picture, level(captured, restored) if steadier else restored


def _open(path: Path) -> "Clip":
    import_extra("av", "video")
    from udclib.video.reading import Clip

    return Clip(path)


def _samples(clip: "Clip", count: int) -> Iterator[io.Photo]:
    from udclib.video.pictures import Picture

    return (Picture(frame, clip.orientation).photo for frame in clip.samples(count))
