"""``udclib report``."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    panels: Annotated[list[str], typer.Argument(help="Panel files, or built-in profiles.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The page. The numbers go beside it, as .json.")
    ] = Path("report.html"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Compare panels on one page: transmittance, MTF, glare, orders, noise and PSF."""
    from udclib.panels import load_panel, write_report

    # The page may be passed on, so it names no folders unless two files need them.
    names = [Path(source).name for source in panels]
    names = names if len(set(names)) == len(set(panels)) else panels
    loaded = dict(zip(names, map(load_panel, panels), strict=True))
    write_report(loaded, output, overwrite=overwrite)
    print(f"Wrote {output} and {output.with_suffix('.json')}.")
