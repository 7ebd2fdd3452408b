"""What the page does with its visitors' files, through the library's public calls."""

import os
import re
import secrets
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import udclib
from udclib import io, isp, panels
from udclib.app.gate import RESULTS
from udclib.video.containers import is_video
from udclib.zoo.cameras import BLIND

AUTO = "auto"
ARCHIVE = "restored.zip"


@dataclass(frozen=True)
class Outcome:
    """What became of one file. It has either a ``cause`` of failure, or a ``result``."""

    name: str
    cause: str | None = None
    result: Path | None = None
    #: The checkpoint that restored it; None if no panel was found.
    model: str | None = None
    #: Before and after, as pictures that any browser shows.
    stills: tuple[Path, ...] = ()
    #: Before and after, if it is a video.
    videos: tuple[Path, ...] = ()
    #: True if it was restored though no panel was found.
    forced: bool = False

    @property
    def shows_no_panel(self) -> bool:
        """Whether it was read, and left as it is."""
        return self.result is not None and self.model is None


@dataclass(frozen=True)
class Order:
    """What a visitor asks for."""

    files: tuple[Path, ...] = ()
    model: str = AUTO
    strength: float = 1.0


@dataclass
class Visit:
    """One open page. Work stops as soon as its ``order`` is another."""

    order: Order = Order()
    #: Whether a file that shows no panel is restored all the same.
    anyway: bool = False
    is_stopped: bool = False
    #: The order that was last worked on, its outcomes by the file's number, and where they are.
    last: Order | None = None
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    folder: Path | None = None


class _Stopped(BaseException):
    """Not an ``Exception``, which a batch would take as the failure of one file."""


class Workshop:
    """Works inside ``folder``, for one request at a time. Only ``results`` is served."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.results = folder, folder / RESULTS
        self.results.mkdir()
        self._busy, self._closed = threading.Lock(), False

    def restore(self, visit: Visit, report: Callable[[float, str], object]) -> Iterator[Outcome]:
        """Fill the visit's order. ``report`` is told the share done, and the file at hand."""
        order, done = visit.order, 0.0

        def advance(share: float) -> None:
            nonlocal done
            if self._closed or visit.is_stopped or visit.order != order:
                raise _Stopped
            done += share
            report(min(done / len(order.files), 1), source.name)

        if visit.folder is None or visit.last != order:
            self.discard(visit)
            # A name that cannot be guessed keeps one visitor's results from another.
            visit.folder, visit.last = self.results / secrets.token_hex(16), order
        folder = visit.folder
        (folder / ARCHIVE).unlink(missing_ok=True)
        with suppress(_Stopped):
            for index, source in enumerate(order.files):
                with self._busy:
                    done, outcome = index, visit.outcomes.get(index)
                    if outcome is None:
                        outcome = _restore(source, folder / str(index), order, advance)
                    if visit.anyway and outcome.shows_no_panel:
                        done, place = index, folder / f"{index}-anyway"
                        outcome = _restore(source, place, replace(order, model=BLIND), advance)
                        outcome = replace(outcome, forced=True)
                    visit.outcomes[index] = outcome
                    if outcome.result and len(order.files) > 1:
                        _add_to_archive(folder / ARCHIVE, outcome.result)
                yield outcome

    def example(self) -> Path:
        """A simulated capture of a public-domain photo."""
        from skimage.data import astronaut

        scene = isp.decode(io.to_tensor(io.from_array(astronaut()).pixels), "srgb")
        panel, generator = panels.load_family("axon30").typical(), torch.Generator().manual_seed(0)
        capture = isp.encode(panels.simulate(scene, panel, generator=generator), "srgb")
        path = self.folder / "simulated-example.png"
        io.write_image(path, io.from_tensor(capture), overwrite=True)
        return path

    def discard(self, visit: Visit) -> None:
        """Delete the visit's results."""
        if visit.folder is not None:
            shutil.rmtree(visit.folder, ignore_errors=True)
        visit.folder, visit.outcomes = None, {}

    def close(self) -> None:
        """Stop all work, and wait until nothing more is written."""
        self._closed = True
        with self._busy:
            pass


def _restore(source: Path, folder: Path, order: Order, advance: Callable[[float], None]) -> Outcome:
    advance(0)
    try:
        report = udclib.restore_files(
            source,
            f"{folder}/",
            order.model,
            strength=order.strength,
            progress=advance,
            overwrite=True,
        )
        if report.failed:
            raise udclib.UDCError(report.failed[source])
        written = report.written[source]
        result = written.replace(written.with_stem(f"{written.stem}-restored"))
        stills = folder / "before.png", folder / "after.png"
        for file, still in zip((source, result), stills, strict=True):
            _picture(file).save(still, compress_level=1)
        videos: tuple[Path, ...] = ()
        if is_video(source):
            videos = shutil.copyfile(source, folder / f"before{result.suffix}"), result
    except Exception as error:  # whatever one file does, the others go on
        cause = str(error).replace(str(source), source.name).replace(f"{folder}{os.sep}", "")
        first, *advice = re.split(r"(?<=\.) ", cause)
        # The page has no command line.
        return Outcome(source.name, " ".join([first, *(a for a in advice if "--" not in a)]))
    return Outcome(
        source.name, None, result, report.models.get(source, order.model), stills, videos
    )


def _picture(file: Path) -> Image.Image:
    """A photo, a developed raw or a video's first frame, upright and in 8 bits."""
    profile = None
    if is_video(file):
        with closing(udclib.restore_frames(file, BLIND, strength=0)) as frames:
            pixels = next(frames).pixels
    else:
        image = io.read_image(file)
        pixels = image.develop() if isinstance(image, io.RawImage) else image.pixels
        pixels = io.upright(pixels, image.orientation)
        profile = image.icc if isinstance(image, io.Photo) and not image.grey else None
    picture = Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))
    picture.info["icc_profile"] = profile
    return picture


def _add_to_archive(path: Path, file: Path) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        taken = {name.casefold() for name in archive.namelist()}
        numbered = file.with_stem(f"{file.stem}-{len(taken) + 1}")
        archive.write(file, (numbered if file.name.casefold() in taken else file).name)
