"""The papers' kind of figure: the same crop from each method, side by side, with scores."""

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from udclib.atomic import atomic_file
from udclib.errors import import_extra
from udclib.evaluation.region import Region, check_region
from udclib.evaluation.results import HEADINGS, Comparison, Scores, rounded

FIGURE_SUFFIXES = ".png", ".pdf", ".svg"
#: Later pairs are in the table only.
MAX_ROWS = 6

_CROP_SHARE, _CROP_SIDES = 1 / 5, (64, 256)  # of the shorter side; the least and the most pixels
_OVERVIEW_SIDE = 640
_CELL, _GAP, _LINE = 1.6, 0.05, 0.15  # inches
_DPI = 200
_TEXT = {"fontsize": 8, "ha": "center", "parse_math": False, "usetex": False}


class Row(NamedTuple):
    """A small copy of a pair's capture, its width and height, a box in it, and what that shows."""

    overview: np.ndarray
    size: tuple[int, int]
    box: Region
    crops: list[np.ndarray]


def figure_class() -> Any:
    """Matplotlib's ``Figure``, or an error that says how to install it."""
    return import_extra("matplotlib.figure", "plot").Figure


def cut_row(images: Sequence[np.ndarray], box: Region | None, scored: np.ndarray | None) -> Row:
    """From upright 8-bit pictures: the capture, each output, and the truth."""
    capture = images[0]
    box = box or _telling_box(capture, images[-1], scored)
    inside = check_region(box, capture.shape[:2], "crop")
    overview = Image.fromarray(capture)
    size = overview.size
    overview.thumbnail((_OVERVIEW_SIDE, _OVERVIEW_SIDE))
    return Row(np.asarray(overview), size, box, [image[inside].copy() for image in images])


def _telling_box(capture: np.ndarray, truth: np.ndarray, scored: np.ndarray | None) -> Region:
    """The square in which the capture's detail is most wrong. No method has a say in it."""
    shorter = min(capture.shape[:2])
    step = max(min(int(np.clip(shorter * _CROP_SHARE, *_CROP_SIDES)), shorter) // 8, 1)
    cells = min(8, shorter)
    grey, true_grey = (torch.from_numpy(x.mean(2, np.float32))[None] for x in (capture, truth))
    error = true_grey - grey * true_grey.mean() / grey.mean().clamp(min=1)
    detail = (error - F.avg_pool2d(error, 7, 1, 3, count_include_pad=False)).square()
    if scored is not None:
        detail *= torch.from_numpy(scored.copy())
    squares = F.avg_pool2d(F.avg_pool2d(detail, step), cells, 1)[0]
    top, left = divmod(int(squares.argmax()), squares.shape[1])
    return left * step, top * step, cells * step, cells * step


def write_figure(path: str | os.PathLike[str], scores: Comparison, rows: Sequence[Row]) -> None:
    """Draw ``rows``, which belong to the first pairs of ``scores``."""
    names = ["Input", *(one.method for one in scores), "Ground truth"]
    titles = [textwrap.fill(name, 24) for name in names]
    metrics = list(scores[0].mean)
    legend = _two_a_line([HEADINGS[metric] for metric in metrics])
    title_height = _LINE * (1.4 + max(title.count("\n") for title in titles))
    caption_height = _LINE * (1.5 + legend.count("\n"))
    crop_height = _CELL * np.clip(rows[0].box[3] / rows[0].box[2], 0.25, 2)
    overview_width = min(crop_height * max(row.size[0] / row.size[1] for row in rows), 2 * _CELL)
    widths = [overview_width, *[_CELL] * len(names)]
    lefts = np.cumsum([_GAP, *(width + _GAP for width in widths)])
    size = lefts[-1], title_height + len(rows) * (crop_height + caption_height)
    figure = figure_class()(figsize=size)

    def show(pixels: np.ndarray, column: int, top: float, caption: str, **options: Any) -> Any:
        box = lefts[column], top - crop_height, widths[column], crop_height
        axes = figure.add_axes([value / size[i % 2] for i, value in enumerate(box)])
        axes.imshow(pixels, **options)
        axes.set_axis_off()
        write(caption, column, top - crop_height - _GAP, "top")
        return axes

    def write(text: str, column: int, y: float, anchor: str) -> None:
        x = lefts[column] + widths[column] / 2
        figure.text(x / size[0], y / size[1], _printable(text), va=anchor, **_TEXT)

    for column, title in enumerate(titles, 1):
        write(title, column, size[1] - title_height + _GAP / 2, "bottom")
    for number, row in enumerate(rows):
        top = size[1] - title_height - number * (crop_height + caption_height)
        pair = scores[0].images[number]
        name = pair.name if len(pair.name) <= 20 else f"{pair.name[:8]}…{pair.name[-11:]}"
        axes = show(row.overview, 0, top, name, extent=(0, *row.size, 0))
        left, upper, width, height = row.box
        corners = [left, left + width, left + width, left], [upper] * 2 + [upper + height] * 2
        axes.fill(*corners, fill=False, edgecolor="red", linewidth=1)
        values = [pair.input, *(one.images[number].output for one in scores)]
        for column, caption in enumerate([*map(_caption, values), legend], 1):
            # Without smoothing, which would hide the very differences that the figure is for.
            show(row.crops[column - 1], column, top, caption, interpolation="none")
    dpi = max(_DPI, *(row.box[2] / _CELL for row in rows))  # no crop loses a pixel
    with atomic_file(path) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=dpi)


def _caption(scores: Scores) -> str:
    return _two_a_line(rounded(scores))


def _two_a_line(parts: list[str]) -> str:
    return "\n".join(" / ".join(parts[start : start + 2]) for start in range(0, len(parts), 2))


def _printable(text: str) -> str:
    """A file name may hold bytes that are no characters."""
    return text.encode(errors="replace").decode()
