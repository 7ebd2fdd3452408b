"""``udclib tsne``."""

from pathlib import Path
from typing import Annotated

import typer


def tsne(
    model: Annotated[str, typer.Argument(help="A triplet run or a conditioned DREUDC.")],
    folders: Annotated[list[Path], typer.Argument(help="One folder of captures for each panel.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    count: Annotated[int, typer.Option(min=4, max=2000, help="Crops from each folder.")] = 200,
    crop: Annotated[int, typer.Option(help="The side of a crop.")] = 128,
    cfa: Annotated[str | None, typer.Option(help="The Bayer order of bare mosaics.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Draw how a degradation encoder tells panels apart."""
    from udclib.atomic import check_writable
    from udclib.datasets import open_captures
    from udclib.training import representations
    from udclib.zoo import load_pretrained

    check_writable(output, overwrite)
    restorer = load_pretrained(model)
    groups = {
        str(folder): representations.represent_captures(
            restorer, open_captures(folder, cfa), count, crop
        )
        for folder in folders
    }
    representations.plot_tsne(groups, output, overwrite)
    share = representations.neighbour_agreement(groups)
    print(
        f"Wrote {output}. {share:.1%} of the crops' nearest neighbours are from their own folder."
    )
