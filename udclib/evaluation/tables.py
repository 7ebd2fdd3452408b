"""Rows of text as a table for a terminal, a paper, a README or a spreadsheet.

Names are the user's, so in every style all text stays text.
"""

import csv
import io
import re
from collections.abc import Container, Iterable, Sequence
from typing import Literal

from udclib.errors import UDCError

TableStyle = Literal["latex", "markdown", "csv", "text"]
STYLES_BY_SUFFIX: dict[str, TableStyle] = {".tex": "latex", ".md": "markdown", ".csv": "csv"}
Rows = Sequence[Sequence[str]]

_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_LATEX_NAMES |= {"<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in _LATEX_NAMES.items()}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, they would be read as part of the \\
)


def format_table(
    rows: Rows, notes: Sequence[str], style: TableStyle, bold: Container[tuple[int, int]] = ()
) -> str:
    """The first row holds the headings, and the first column the names.

    :param bold: The row and column of each cell to stress, in LaTeX and Markdown.
    """
    rows = [[" ".join(cell.split()) for cell in row] for row in rows]
    notes, numbers = [" ".join(note.split()) for note in notes], len(rows[0]) - 1

    def stressed(cells: Iterable[Iterable[str]], pattern: str) -> list[list[str]]:
        return [
            [pattern % cell if (y, x) in bold else cell for x, cell in enumerate(row)]
            for y, row in enumerate(cells)
        ]

    if style == "latex":
        cells = stressed((map(_in_latex, row) for row in rows), r"\textbf{%s}")
        first, *rest = (" & ".join(row) + r" \\" for row in cells)
        lines = [rf"\begin{{tabular}}{{l{'r' * numbers}}}", first, r"\hline", *rest]
        return "\n".join([*lines, r"\end{tabular}", *(f"% {note}" for note in notes)])
    if style == "markdown":
        cells = stressed((map(_in_markdown, row) for row in rows), "**%s**")
        first, *rest = (f"| {' | '.join(row)} |" for row in cells)
        lines = [first, f"|---|{'--:|' * numbers}", *rest]
        return "\n\n".join(["\n".join(lines), *map(_in_markdown, notes)])
    if style == "csv":
        lasts = ["Notes", *[" ".join(notes)] * (len(rows) - 1)]
        cells = [[row[0], *("" if cell == "-" else cell for cell in row[1:])] for row in rows]
        return as_csv([*row, last] for row, last in zip(cells, lasts, strict=True)).rstrip()
    if style == "text":
        first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([r[0].ljust(first_width), *map(str.rjust, r[1:], widths)]) for r in rows]
        return "\n".join([*lines, *notes])
    raise UDCError(f"A table's style is latex, markdown, csv or text, not {style!r}.")


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """Comma-separated lines. An apostrophe keeps a spreadsheet from running a name as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _is_formula(cell: str) -> bool:
    return cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+\.\d+", cell)


def _in_latex(text: str) -> str:
    return text.translate(_LATEX)


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_<|~$&]|(?<=\])\(", r"\\\g<0>", text)
