"""``udclib export``."""

from pathlib import Path
from typing import Annotated

import typer

from udclib.cli.model_options import Network


def export(
    model: Annotated[str, typer.Argument(help="A zoo name, folder, Hub repository or panel.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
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
    tell("Exporting and checking. This can take a few minutes.")
    difference = export_onnx(source, output, overwrite=overwrite)
    print(f"Wrote {output}. ONNX Runtime agrees with PyTorch to {difference:.1e}.")
