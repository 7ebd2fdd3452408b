"""``udclib export``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from udclib.cli.model_options import Network


def export(
    model: Annotated[str, typer.Argument(help="A zoo name, folder, Hub repository or panel.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Fix the frame's size, as phones need.")
    ] = None,
    tile: Annotated[
        str | None, typer.Option(metavar="WxH", help="Write DREUDC apart, for tiles of this size.")
    ] = None,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"], typer.Option(help="That of the learned layers.")
    ] = "fp32",
    captures: Annotated[
        Path | None,
        typer.Option(help="Captures, or LQ/ and HQ/, to calibrate and score on; else simulated."),
    ] = None,
    network: Network = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Export a model to ONNX, and check it in ONNX Runtime."""
    from udclib.atomic import check_writable
    from udclib.export import export_onnx
    from udclib.messages import tell
    from udclib.zoo import load_pretrained

    check_writable(output, overwrite)
    source = model if network is None else load_pretrained(model, network=network)
    tell("Exporting and checking. This can take a minute.")
    export_onnx(
        source,
        output,
        size=size,
        tile=tile,
        precision=precision,
        captures=captures,
        overwrite=overwrite,
        verbose=True,
    )
