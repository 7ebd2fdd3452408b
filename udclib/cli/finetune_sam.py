"""``udclib finetune-sam``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer


def finetune_sam(
    pairs: Annotated[Path, typer.Argument(help="A folder with LQ/ and HQ/.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new model's folder.")],
    model: Annotated[str, typer.Option(help="A Hub name or a folder.")] = "facebook/sam-vit-base",
    validation: Annotated[
        Path | None, typer.Option(help="Other pairs, to measure the mask IoU on.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Each takes four masks of one pair.")] = 1000,
    points: Annotated[int, typer.Option(min=1, max=64, help="Prompts along each side.")] = 16,
    min_iou: Annotated[float, typer.Option(min=0, max=1, help="To keep a target mask.")] = 0.88,
    min_stability: Annotated[float, typer.Option(min=0, max=1, help="Likewise.")] = 0.95,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model.")] = False,
) -> None:
    """Teach SAM to segment a panel's captures as it does clean photos."""
    from torch import Tensor

    from udclib import segmentation
    from udclib.datasets import open_pairs
    from udclib.devices import pick_device
    from udclib.isp import Domain

    def images(folder: Path) -> Iterator[tuple[Tensor, Tensor]]:
        both = (
            pair.in_domain(Domain("rgb", pair.encoding or "srgb")) for pair in open_pairs(folder)
        )
        return ((degraded[0], clean[0]) for degraded, clean in both)

    result = segmentation.finetune_sam(
        images(pairs),
        output,
        segmentation.SAM(model, points, min_iou, min_stability),
        validation=images(validation) if validation else (),
        steps=steps,
        device=pick_device(device),
        overwrite=overwrite,
    )
    if result.iou_before is not None:
        print(f"Validation mask IoU: {result.iou_before:.3f} before, {result.iou_after:.3f} after.")
    print(f"{output} holds the model.")
