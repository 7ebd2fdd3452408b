"""An evaluation as one HTML file, with a before/after slider for each pair."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from udclib.atomic import atomic_file
from udclib.evaluation.results import HEADINGS, Evaluation, ImageScores, rounded

#: Later pairs are in the table only, which keeps the page small enough to open and to send.
MAX_SLIDERS = 40
_LONG_SIDE = 1280


class Pictures(NamedTuple):
    """A pair's three images as data URLs."""

    input: str
    output: str
    truth: str


def picture(pixels: np.ndarray) -> str:
    """H x W x 3 bytes as a JPEG data URL, reduced to fit a page."""
    from PIL import Image

    small, file = Image.fromarray(pixels), io.BytesIO()
    small.thumbnail((_LONG_SIDE, _LONG_SIDE))
    small.save(file, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def write_report(
    path: str | os.PathLike[str], evaluation: Evaluation, pictures: Sequence[Pictures]
) -> None:
    """Write the page. ``pictures`` belong to the first pairs of ``evaluation``."""
    headings = [f"{side}{HEADINGS[name]}" for side in ("", "Input ") for name in evaluation.mean]
    rows = ([one.name, *rounded(one.output), *rounded(one.input)] for one in evaluation.images)
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = Template(template).substitute(
        method=escape(evaluation.method),
        means=_table(evaluation.table()),
        facts="".join(f"<p>{escape(line)}</p>" for line in evaluation.facts()),
        scores=_table([["Pair", *headings], *rows]),
        shown=f"{len(pictures)} of {len(evaluation.images)}",
        long_side=_LONG_SIDE,
        sliders="\n".join(map(_slider, evaluation.images, pictures)),
    )
    with atomic_file(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    return "<table>" + "\n".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def _slider(scores: ImageScores, pictures: Pictures) -> str:
    changes = zip(scores.output, rounded(scores.input), rounded(scores.output), strict=True)
    caption = ", ".join(f"{HEADINGS[name]} {old} → {new}" for name, old, new in changes)
    return f"""<figure>
<figcaption><b>{escape(scores.name)}</b> {caption}</figcaption>
<div class="compare">
<img alt="Restored" src="{pictures.output}">
<img alt="Input" class="left input" src="{pictures.input}">
<img alt="Ground truth" class="left truth" src="{pictures.truth}">
<input type="range" value="50" step="0.1" aria-label="Divider">
</div>
</figure>"""
