"""Rows of text as a table to paste into a paper or a README."""

import re
from collections.abc import Sequence
from typing import Literal

from udclib.errors import UDCError

TableStyle = Literal["latex", "markdown"]

_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_LATEX_NAMES |= {"<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in _LATEX_NAMES.items()}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, they would be read as part of the \\
)


def format_table(rows: Sequence[Sequence[str]], notes: Sequence[str], style: TableStyle) -> str:
    """The first row holds the headings, and the first column the names. All text stays text."""
    heading, *body = ([" ".join(cell.split()) for cell in row] for row in rows)
    notes, numbers = [" ".join(note.split()) for note in notes], len(heading) - 1
    if style == "latex":
        first, *rest = (
            " & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (heading, *body)
        )
        lines = [rf"\begin{{tabular}}{{l{'r' * numbers}}}", first, r"\hline", *rest]
        return "\n".join([*lines, r"\end{tabular}", *(f"% {note}" for note in notes)])
    if style == "markdown":
        first, *rest = (f"| {' | '.join(map(_in_markdown, row))} |" for row in (heading, *body))
        lines = [first, f"|---|{'--:|' * numbers}", *rest]
        return "\n\n".join(["\n".join(lines), *map(_in_markdown, notes)])
    raise UDCError(f"A table's style is latex or markdown, not {style!r}.")


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_<|~$&]|(?<=\])\(", r"\\\g<0>", text)
