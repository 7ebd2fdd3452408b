"""``udclib psf``."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def psf(
    inputs: Annotated[list[Path], typer.Argument(help="The bracketed photos, or their folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The panel file to write.")],
    exposure: Annotated[
        list[float] | None,
        typer.Option(help="Once for each photo, in order. By default they are measured."),
    ] = None,
    size: Annotated[int, typer.Option(help="The PSF's side in pixels; odd.")] = 513,
    encoding: Annotated[
        Literal["linear", "srgb"] | None,
        typer.Option(help="That of RGB photos. By default what they declare, or sRGB."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Measure a panel's PSF from bracketed photos of a point light."""
    from udclib.atomic import check_writable
    from udclib.panels import panel_from_brackets

    check_writable(output, overwrite)
    panel = panel_from_brackets(inputs, exposure or None, size=size, encoding=encoding)
    panel.save(output, overwrite=overwrite)
    print(f"Wrote {output}.")
