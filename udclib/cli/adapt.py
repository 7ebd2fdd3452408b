"""``udclib adapt``."""

import time
from pathlib import Path
from typing import Annotated

import typer

from udclib.cli import raw_options as raw
from udclib.cli.calibrate import Mask, PairEncoding, PairsFolder
from udclib.cli.model_options import Network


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
    start: Annotated[
        str, typer.Option(help="The checkpoint to fine-tune, or none.")
    ] = "dreudc-blind",
    network: Network = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on after an interruption, as a plain rerun does.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier one.")] = False,
) -> None:
    """Make a model for your own panel from a few pairs."""
    began = time.monotonic()
    from udclib import adaptation, datasets, load_pretrained
    from udclib.adaptation.run import check_minutes
    from udclib.training.acceleration import keep_freed_memory

    check_minutes(minutes)
    keep_freed_memory()
    loading = (time.monotonic() - began) / 60
    result = adaptation.adapt(
        datasets.open_pairs(
            pairs,
            aligned=False,
            **raw.raw_options(
                cfa, black_level, white_level, size, bit_depth, packing, white_balance
            ),
        ),
        output,
        minutes=max(minutes - loading, minutes / 2),
        photos=photos,
        mask=mask,
        encoding=encoding,
        start=start if network is None else load_pretrained(start, network=network),
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    # The calibration's own scores pool the pixels in another way, and would differ from these.
    lines = [line for line in result.calibration.summary().splitlines() if " dB" not in line]
    print(*lines, result.summary(), sep="\n")
    own = f" --network {network}" if network and result.model.network is not None else ""
    picture = output / "comparison.png"
    print(f"See {picture}. " * picture.exists() + f"Use it with: -m {output}{own}")
