"""``udclib calibrate``."""

import importlib.util
from pathlib import Path
from typing import Annotated, Literal

import typer

from udclib.atomic import check_writable
from udclib.cli import raw_options as raw

PairsFolder = Annotated[Path, typer.Argument(help="A folder that holds LQ/ and HQ/, RGB or raw.")]
Mask = Annotated[
    Path | None,
    typer.Option(
        help="A picture that is black where pixels are left out, or a folder of them, "
        "named like their pairs."
    ),
]
PairEncoding = Annotated[
    Literal["linear", "srgb", "reinhard"] | None,
    typer.Option(help="How RGB files store light. By default what they declare, or the best fit."),
]


def calibrate(
    pairs: PairsFolder,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The panel file. Its picture gets .png added.")
    ],
    mask: Mask = None,
    cfa: raw.BayerOrder = None,
    black_level: raw.BlackLevel = None,
    white_level: raw.WhiteLevel = None,
    size: raw.Size = None,
    bit_depth: raw.BitDepth = None,
    packing: raw.Packing = None,
    white_balance: raw.WhiteBalance = None,
    encoding: PairEncoding = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Measure a panel from photos with and without it."""
    picture = Path(f"{output}.png")
    for path in (output, picture):
        check_writable(path, overwrite)
    from udclib import datasets, panels

    listed = datasets.open_pairs(
        pairs,
        aligned=False,
        **raw.raw_options(cfa, black_level, white_level, size, bit_depth, packing, white_balance),
    )
    result = panels.calibrate(listed, mask=mask, encoding=encoding)
    result.panel.save(output, overwrite=overwrite)
    print(f"{result.summary()}\nWrote {output}.")
    if importlib.util.find_spec("matplotlib") is None:
        print("For a picture of the fit too, run: pip install 'udclib[plot]'")
        return
    result.draw(picture, overwrite=overwrite)
    print(f"Wrote {picture}.")
