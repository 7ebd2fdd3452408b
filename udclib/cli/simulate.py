"""``udclib simulate``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

_Encoding = Literal["linear", "srgb", "reinhard"] | None


def simulate(
    inputs: Annotated[list[Path], typer.Argument(help="Clean photos, HDR scenes or folders.")],
    panel: Annotated[
        str,
        typer.Option(
            help="toled, poled, axon20, axon30, zfold3, random, a panel file or a PSF (.npy)."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for LQ/ and HQ/.")],
    cfa: Annotated[
        str | None, typer.Option(help="Write raw pairs (DNG) in this Bayer order, such as GBRG.")
    ] = None,
    encoding: Annotated[
        _Encoding, typer.Option(help="The encoding of RGB pairs. By default the panel's.")
    ] = None,
    input_encoding: Annotated[
        _Encoding, typer.Option(help="That of the photos. By default what they declare, or sRGB.")
    ] = None,
    gain: Annotated[float, typer.Option(help="Scale the capture's light.")] = 1.0,
    lights: Annotated[
        bool, typer.Option("--lights", help="Brighten highlights and add lamps, for flare.")
    ] = False,
    typical: Annotated[
        bool, typer.Option("--typical", help="Use one panel for all, not a draw for each image.")
    ] = False,
    bit_depth: Annotated[int, typer.Option(help="8 or 16, for RGB pairs.")] = 8,
    seed: Annotated[int, typer.Option(help="Decides the panels, lamps and noise.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing pairs.")] = False,
) -> None:
    """Make pairs of simulated captures and their ground truth."""
    from udclib.panels import write_pairs

    pairs = write_pairs(
        inputs,
        panel,
        output,
        cfa=cfa,
        encoding=encoding,
        input_encoding=input_encoding,
        gain=gain,
        lights=lights,
        typical=typical,
        bit_depth=bit_depth,
        seed=seed,
        overwrite=overwrite,
    )
    print(f"Wrote {len(pairs)} pair{'s' * (len(pairs) > 1)} to {output}.")
