"""``udclib export``."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    model: Annotated[str, typer.Argument(help="A zoo name, folder, Hub repository or panel.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Export a model to ONNX, and check it in ONNX Runtime."""
    from udclib.atomic import refuse_existing
    from udclib.export import export_onnx
    from udclib.messages import tell

    refuse_existing(output, overwrite)
    tell("Exporting and checking. This can take a few minutes.")
    difference = export_onnx(model, output, overwrite=overwrite)
    print(f"Wrote {output}. ONNX Runtime agrees with PyTorch to {difference:.1e}.")
