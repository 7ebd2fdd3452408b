"""``udclib chart``."""

import re
from pathlib import Path
from typing import Annotated

import typer

from udclib.errors import UDCError


def chart(
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path(
        "chart.png"
    ),
    size: Annotated[str, typer.Option(help="The monitor's WIDTHxHEIGHT.")] = "1920x1080",
    number: Annotated[int, typer.Option(help="Each number gives another chart.")] = 1,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a calibration target to show on a monitor. Shoot numbers 1 and 2."""
    from udclib.io import write_image
    from udclib.panels import make_chart

    if not (sides := re.fullmatch(r"(\d{1,5})[xX](\d{1,5})", size)):
        raise UDCError(f"The size must be WIDTHxHEIGHT, such as 1920x1080, not {size}.")
    pixels = make_chart(int(sides[1]), int(sides[2]), number) / 255
    write_image(output, pixels, bit_depth=8, overwrite=overwrite)
    print(f"Wrote {output}. Let it fill the camera's frame, in a dark room.")
