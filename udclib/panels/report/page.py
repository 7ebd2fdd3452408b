"""One self-contained HTML page that sets panels side by side."""

import base64
import io
import json
import os
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from udclib.atomic import atomic_file, check_writable
from udclib.errors import UDCError
from udclib.panels.panel import Panel
from udclib.panels.report.figures import (
    AXES,
    GLARE_RADIUS,
    GREY,
    PSF_RADIUS,
    measure_panel,
    whole_psf,
)

Figures = dict[str, Any]

_COLOURS = ("#c62828", "#2e7d32", "#1565c0")
_BLACK, _WHITE = -7, -2  # powers of ten of the light in one pixel
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em; color: #222; background: #fff }
table { border-collapse: collapse }
th, td { padding: .5em 1em; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
th[scope=row] { min-width: 14em; max-width: 17em }
td, th[scope=col] { width: 320px; overflow-wrap: anywhere }
td span { display: inline-block; width: 6em; font-variant-numeric: tabular-nums }
small { display: block; font-weight: normal; color: #666 }
svg text { font-size: 11px; fill: #666 }
"""


def write_report(
    panels: Mapping[str, Panel], path: str | os.PathLike[str], *, overwrite: bool = False
) -> dict[str, Figures]:
    """Write a page on ``panels``, by name, and beside it their `measure_panel` figures as JSON.

    :param path: Ends in ``.html``. The figures get the same name with ``.json``.
    :return: Those figures.
    """
    if Path(path).suffix.lower() not in (".html", ".htm") or not panels:
        raise UDCError(
            f"A report needs a panel or more, and a name that ends in .html, not {path}."
        )
    paths = Path(path), Path(path).with_suffix(".json")
    for each in paths:
        check_writable(each, overwrite)
    figures = {name: measure_panel(panel) for name, panel in panels.items()}
    for each, text in zip(paths, (_page(panels, figures), json.dumps(figures)), strict=True):
        with atomic_file(each) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")
    return figures


def _page(panels: Mapping[str, Panel], figures: dict[str, Figures]) -> str:
    def row(title: str, note: str, cells: Sequence[str]) -> str:
        head = f'<th scope="row">{title}<small>{note}</small></th>'
        return f"<tr>{head}{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"

    def each(show: Callable[[Figures], str]) -> list[str]:
        return [show(one) for one in figures.values()]

    def numbers(title: str, note: str, style: str, *keys: str) -> str:
        return row(title, note, each(lambda one: _by_colour(one, keys, style)))

    glare = f"The light that lands more than {GLARE_RADIUS} pixels away"
    rows = [
        numbers("Transmittance", "Against the references", ".1%", "transmittance"),
        numbers("Veiling glare", glare, ".1%", "veiling_glare"),
        *(numbers(f"MTF50, {a}", "Cycles a pixel, veil included", ".3g", "mtf50", a) for a in AXES),
        *(numbers(f"Orders' spacing, {a}", "Pixels", ".1f", "orders", "spacing", a) for a in AXES),
        numbers("Strongest order", "Its share of the light", ".2%", "orders", "strength"),
        numbers(
            "Signal to noise", f"dB, of {GREY:.0%} grey behind the panel", ".1f", "noise", "snr_db"
        ),
        row(
            "MTF",
            "Solid: horizontal. Dashed: vertical. A Bayer sensor tells little above 0.25",
            each(_mtf_plot),
        ),
        row(
            "PSF",
            f"{PSF_RADIUS} pixels each way. Logarithmic: black is 10<sup>{_BLACK}</sup> of the "
            f"light, and white 10<sup>{_WHITE}</sup>",
            [_psf_picture(panel) for panel in panels.values()],
        ),
        row("Source", "", each(lambda one: f"<small>{escape(one['description'])}</small>")),
    ]
    names = "".join(f'<th scope="col">{escape(name)}</th>' for name in panels)
    data = json.dumps(figures).replace("<", "\\u003c")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Panel report</title>'
        f"<style>{_STYLE}</style><h1>Panel report</h1>"
        "<p>Numbers are for red, green and blue; a dash means that there is none. Blur is on top "
        "of the camera's own, and pixels are those of the measured frames.</p>"
        f"<table><tr><th></th>{names}</tr>{''.join(rows)}</table>"
        f'<script type="application/json" id="figures">{data}</script></html>'
    )


def _by_colour(figures: Any, keys: Sequence[str], style: str) -> str:
    for key in keys:
        figures = figures[key]
    texts = ("&ndash;" if value is None else format(value, style) for value in figures)
    return "".join(
        f'<span style="color:{c}">{t}</span>' for c, t in zip(_COLOURS, texts, strict=True)
    )


def _mtf_plot(figures: Figures) -> str:
    def place(frequency: float, contrast: float) -> tuple[float, float]:
        return round(30 + 560 * frequency, 1), round(190 - 180 * min(contrast, 1.05), 1)

    parts = []
    for step in range(6):
        (x, bottom), (right, y) = place(step / 10, 0), place(0.5, step / 5)
        parts += [
            f'<path d="M{x} 10V{bottom}M30 {y}H{right}" stroke="#e4e4e4"/>',
            f'<text x="{x}" y="204" text-anchor="middle">{step / 10}</text>',
            f'<text x="25" y="{y + 4}" text-anchor="end">{step / 5}</text>',
        ]
    for axis, dashes in zip(AXES, ("none", "4 3"), strict=True):
        for colour, curve in zip(_COLOURS, figures["mtf"][axis], strict=True):
            points = " ".join(
                f"{x},{y}" for x, y in map(place, figures["mtf"]["frequencies"], curve)
            )
            line = f'fill="none" stroke="{colour}" stroke-dasharray="{dashes}"'
            parts.append(f'<polyline points="{points}" {line}/>')
    parts.append('<text x="170" y="219" text-anchor="middle">cycles a pixel</text>')
    return f'<svg width="320" height="224" role="img" aria-label="MTF">{"".join(parts)}</svg>'


def _psf_picture(panel: Panel) -> str:
    from PIL import Image

    levels = whole_psf(panel.to("cpu")).clamp(10.0**_BLACK, 10.0**_WHITE).log10()
    levels = (levels - _BLACK) / (_WHITE - _BLACK)
    file = io.BytesIO()
    Image.fromarray((255 * levels).byte().permute(1, 2, 0).numpy()).save(file, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" width="320" height="320" alt="PSF">'
