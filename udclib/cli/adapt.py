"""``udclib adapt``."""

import time
from pathlib import Path
from typing import Annotated

import typer

from udclib.cli import raw_options as raw
from udclib.cli.calibrate import Mask, PairEncoding, PairsFolder


def adapt(
    pairs: PairsFolder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the model.")],
    minutes: Annotated[float, typer.Option(help="The time for everything.")] = 10,
    photos: Annotated[Path | None, typer.Option(help="A folder of clean photos.")] = None,
    mask: Mask = None,
    cfa: raw.BayerOrder = None,
    black_level: raw.BlackLevel = None,
    white_level: raw.WhiteLevel = None,
    size: raw.Size = None,
    bit_depth: raw.BitDepth = None,
    packing: raw.Packing = None,
    white_balance: raw.WhiteBalance = None,
    encoding: PairEncoding = None,
    start: Annotated[str, typer.Option(help="The checkpoint to fine-tune.")] = "dreudc-blind",
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier one.")] = False,
) -> None:
    """Make a model for your own panel from a few pairs."""
    began = time.monotonic()
    from udclib import adaptation, datasets

    loading = (time.monotonic() - began) / 60
    result = adaptation.adapt(
        datasets.open_pairs(
            pairs,
            **raw.raw_options(
                cfa, black_level, white_level, size, bit_depth, packing, white_balance
            ),
        ),
        output,
        minutes=max(minutes - loading, minutes / 2),
        photos=photos,
        mask=mask,
        encoding=encoding,
        start=start,
        device=device,
        overwrite=overwrite,
    )
    print(result.calibration.summary())
    print(f"{result.summary()}\nSee {output / 'comparison.png'}. Use it with: -m {output}")
