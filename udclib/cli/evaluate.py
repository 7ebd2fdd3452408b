"""``udclib evaluate``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from udclib.cli import raw_options as raw


def evaluate(
    model: Annotated[
        str, typer.Argument(help="A model, or a folder of another method's output images.")
    ],
    pairs: Annotated[Path, typer.Argument(help="A folder with LQ/ and HQ/, or a data set's root.")],
    protocol: Annotated[str, typer.Option(help="standard, 8bit or papers.")] = "standard",
    metrics: Annotated[str, typer.Option(help="Any of psnr,ssim,lpips,dists.")] = "psnr,ssim",
    csv: Annotated[Path | None, typer.Option(help="Write each pair's scores there.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report with sliders there.")] = None,
    table: Annotated[
        Literal["latex", "markdown"] | None, typer.Option(help="Print the means for a paper.")
    ] = None,
    layout: Annotated[
        str, typer.Option(help="folders, oled, dreudc, synth or udc-sit.")
    ] = "folders",
    subset: Annotated[
        str | None, typer.Option(help="toled or poled; axon or zfold; SYNTH's PSF, 1 to 9.")
    ] = None,
    split: Annotated[str, typer.Option(help="Of a data set: train, val or test.")] = "test",
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Score this pair. May be repeated.")
    ] = None,
    region: Annotated[
        tuple[int, int, int, int] | None,
        typer.Option(metavar="LEFT TOP WIDTH HEIGHT", help="Score only this rectangle."),
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(help="Score what is white in this picture, or folder of them.")
    ] = None,
    match_gain: Annotated[
        bool, typer.Option("--match-gain", help="Fit a gain per channel before scoring.")
    ] = False,
    cfa: raw.BayerOrder = None,
    black_level: raw.BlackLevel = None,
    white_level: raw.WhiteLevel = None,
    size: raw.Size = None,
    bit_depth: raw.BitDepth = None,
    packing: raw.Packing = None,
    white_balance: raw.WhiteBalance = None,
    encoding: Annotated[str | None, typer.Option(help="srgb, linear or reinhard.")] = None,
    vgg_weights: Annotated[Path | None, typer.Option(help="A local VGG16 file.")] = None,
    alexnet_weights: Annotated[Path | None, typer.Option(help="A local AlexNet file.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = None,
    precision: Annotated[str, typer.Option(help="fp32, bf16 or fp16.")] = "fp32",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing CSV or report.")
    ] = False,
) -> None:
    """Score a model against ground truth, beside the input."""
    from udclib import evaluation
    from udclib.datasets import open_pairs

    # The library checks these names.
    data_set: dict[str, Any] = {"layout": layout, "subset": subset, "split": split}
    restoring: dict[str, Any] = {"encoding": encoding, "device": device, "precision": precision}
    result = evaluation.evaluate(
        model,
        open_pairs(
            pairs,
            **data_set,
            **raw.raw_options(
                cfa, black_level, white_level, size, bit_depth, packing, white_balance
            ),
        ),
        only=only or (),
        protocol=protocol,
        metrics=metrics,
        region=region,
        mask=mask,
        match_gain=match_gain,
        csv=csv,
        html=html,
        overwrite=overwrite,
        vgg_weights=vgg_weights,
        alexnet_weights=alexnet_weights,
        **restoring,
    )
    print(result.paper_table(table) if table else result)
