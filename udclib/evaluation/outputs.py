"""The files that an evaluation writes: all checked before the work, and each tried after it."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from udclib import io, isp
from udclib.atomic import check_writable
from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.evaluation import figure, report
from udclib.evaluation.region import Region
from udclib.evaluation.results import Comparison, Evaluation, write_text
from udclib.evaluation.tables import STYLES_BY_SUFFIX
from udclib.io.folders import INPUT_SUFFIXES, name_key

PathLike = str | os.PathLike[str]


class WriteError(UDCError):
    """A file could not be written after the scoring. The scores are kept in ``result``."""

    result: Evaluation | Comparison


class Outputs:
    """Collects the pictures that the files need, pair by pair, and then writes them."""

    def __init__(
        self,
        tables: Sequence[PathLike],
        csv: PathLike | None,
        html: PathLike | None,
        picture: PathLike | None,
        crop: Region | None,
        overwrite: bool,
    ) -> None:
        self.tables = [Path(path) for path in tables]
        self.csv, self.html, self.figure = (
            p if p is None else Path(p) for p in (csv, html, picture)
        )
        self.crop, self.overwrite = crop, overwrite
        self._rows: list[figure.Row] = []
        self._sliders: list[report.Pictures] = []

    def check(self, methods: int, names: Sequence[str]) -> None:
        """Refuse what could not be written for so many methods, on the pairs of these names."""
        paths = [path for path in (*self.tables, self.csv, self.html, self.figure) if path]
        if len({os.path.realpath(path).casefold() for path in paths}) < len(paths):
            raise UDCError("The table, the CSV, the report and the figure need different names.")
        for path in self.tables:
            if path.suffix.lower() not in STYLES_BY_SUFFIX:
                raise UDCError(f"A table is a .md, .tex or .csv file, not {path}.")
        for text in self.csv, self.html:
            if text and text.suffix.lower() in INPUT_SUFFIXES:
                raise UDCError(f"{text} names an image. Name a .csv or .html file.")
        if self.html and methods > 1:
            raise UDCError("The HTML report shows one method. To compare several, use --figure.")
        if self.crop and not self.figure:
            raise UDCError("A crop is for --figure. To score a rectangle, use --region.")
        for path in paths:
            check_writable(path, self.overwrite)
        if self.figure:
            if self.figure.suffix.lower() not in figure.FIGURE_SUFFIXES:
                raise UDCError(f"A figure is a .png, .pdf or .svg file, not {self.figure}.")
            if self.figure.exists() and name_key(self.figure.stem) in map(name_key, names):
                raise UDCError(f"{self.figure} may be a pair's own image. Choose another name.")
            figure.figure_class()

    def keep(
        self,
        pair: Pair,
        rgb: Callable[[], list[Tensor]],
        encoding: isp.Encoding,
        scored: Tensor | None,
    ) -> None:
        """Keep what is shown of ``rgb()``: the pair's capture, each output, and the truth."""
        for_figure = self.figure and len(self._rows) < figure.MAX_ROWS
        for_report = self.html and len(self._sliders) < report.MAX_SLIDERS
        if not (for_figure or for_report):
            return
        shown = [_for_display(image, encoding, pair.orientation) for image in rgb()]
        if for_figure:
            mask = None if scored is None else io.upright(scored.cpu().numpy(), pair.orientation)
            self._rows.append(figure.cut_row(shown, self.crop, mask))
        if for_report:
            self._sliders.append(report.Pictures(*map(report.picture, shown)))

    def write(self, result: Evaluation | Comparison) -> None:
        """Write every file that can be written, and then raise for those that could not."""
        scores = result if isinstance(result, Comparison) else Comparison((result,))
        jobs: list[Callable[[], None]] = []
        for path in self.tables:
            table = scores.paper_table(STYLES_BY_SUFFIX[path.suffix.lower()])
            jobs.append(partial(write_text, path, table, self.overwrite))
        if self.csv:
            jobs.append(partial(result.write_csv, self.csv, self.overwrite))
        if self.html:
            jobs.append(partial(report.write_report, self.html, scores[0], self._sliders))
        if self.figure:
            jobs.append(partial(figure.write_figure, self.figure, scores, self._rows))
        problems = []
        for job in jobs:
            try:
                job()
            except UDCError as problem:
                problems.append(str(problem))
        if problems:
            error = WriteError("\n".join(problems))
            error.result = result
            error.add_note(str(result))  # so that a traceback shows the scores too
            raise error


def _for_display(image: Tensor, encoding: isp.Encoding, orientation: int) -> np.ndarray:
    """Upright 8-bit sRGB. Tone-mapped values are shown as they are, as in the papers."""
    if encoding == "linear":
        image = isp.encode(image.clamp(0, 1), "srgb")
    levels = (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy(force=True)
    return np.ascontiguousarray(io.upright(levels, orientation))
