"""``udclib evaluate``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from udclib.cli import raw_options as raw
from udclib.errors import UDCError

_Box = tuple[int, int, int, int]
_BOX = "LEFT TOP WIDTH HEIGHT"
_PRINTED_TABLES = "latex", "markdown", "csv"


def evaluate(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL... PAIRS",
            help="Models, or folders of other methods' outputs. "
            "Then a folder with LQ/ and HQ/, or a data set's root.",
        ),
    ],
    name: Annotated[
        list[str] | None, typer.Option(help="What to call each method. Repeat it, in their order.")
    ] = None,
    network: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PACKAGE:FUNCTION",
            help="Builds your own network, for its checkpoints. Repeat it if they differ.",
        ),
    ] = None,
    protocol: Annotated[str, typer.Option(help="standard, 8bit or papers.")] = "standard",
    metrics: Annotated[str, typer.Option(help="Any of psnr,ssim,lpips,dists.")] = "psnr,ssim",
    table: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|STYLE",
            help="Write the means to a .md, .tex or .csv file, or print them as markdown, latex "
            "or csv. May be repeated.",
        ),
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Write crops side by side to a .png, .pdf or .svg file.")
    ] = None,
    crop: Annotated[_Box | None, typer.Option(metavar=_BOX, help="The figure's crop.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write each pair's scores there.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report with sliders there.")] = None,
    layout: Annotated[
        str, typer.Option(help="folders, oled, dreudc, synth or udc-sit.")
    ] = "folders",
    subset: Annotated[
        str | None, typer.Option(help="toled or poled; axon or zfold; SYNTH's PSF, 1 to 9 or all.")
    ] = None,
    split: Annotated[str, typer.Option(help="Of a data set: train, val or test.")] = "test",
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Score this pair. May be repeated.")
    ] = None,
    region: Annotated[
        _Box | None, typer.Option(metavar=_BOX, help="Score only this rectangle.")
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(help="Score what is white in this picture, or folder of them.")
    ] = None,
    near_lamps: Annotated[
        bool, typer.Option("--near-lamps", help="Score only within 64 pixels of white ones.")
    ] = False,
    register: Annotated[
        bool, typer.Option("--register", help="Warp each ground truth onto its capture first.")
    ] = False,
    match_gain: Annotated[
        bool, typer.Option("--match-gain", help="Match exposure first, by a gain per channel.")
    ] = False,
    develop: Annotated[
        bool, typer.Option("--develop", help="Score raw outputs in RGB, not on their planes.")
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
        bool, typer.Option("--overwrite", help="Replace existing output files.")
    ] = False,
) -> None:
    """Score models and other methods' outputs against ground truth, beside the input."""
    from udclib import evaluation
    from udclib.datasets import open_pairs

    *sources, folder = arguments
    methods = _methods(sources, network or [], name or [])
    styles: list[Any] = [style for style in table or () if style in _PRINTED_TABLES]
    # The library checks these names.
    data_set: dict[str, Any] = {"layout": layout, "subset": subset, "split": split}
    data_set |= raw.raw_options(
        cfa, black_level, white_level, size, bit_depth, packing, white_balance
    )

    def show(result: evaluation.Evaluation | evaluation.Comparison) -> None:
        print("\n\n".join(map(result.paper_table, styles or ["text"])), flush=True)

    try:
        result = evaluation.evaluate(
            methods,
            open_pairs(folder, aligned=not register, **data_set),
            only=only or (),
            protocol=protocol,
            metrics=metrics,
            region=region,
            mask=mask,
            near_lamps=near_lamps,
            register=register,
            match_gain=match_gain,
            develop=develop,
            encoding=encoding,
            table=[path for path in table or () if path not in styles],
            figure=figure,
            crop=crop,
            csv=csv,
            html=html,
            overwrite=overwrite,
            vgg_weights=vgg_weights,
            alexnet_weights=alexnet_weights,
            device=device,
            precision=precision,
        )
    except evaluation.WriteError as error:
        show(error.result)
        raise
    show(result)


def _methods(sources: list[str], networks: list[str], names: list[str]) -> dict[str, Any]:
    """Each checkpoint of a user's own network takes the next of ``networks``, or the only one.

    A network that no checkpoint takes is scored as its function builds it.
    """
    from udclib.evaluation.methods import default_names, needs_network
    from udclib.zoo.loading import import_network, load_pretrained

    if not sources and not networks:
        raise UDCError("Name a model or a folder of outputs, and then the pairs.")
    own = [place for place, source in enumerate(sources) if needs_network(source)]
    if len(networks) == 1 and own:
        networks = networks * len(own)
    models: list[Any] = [*sources, *map(import_network, networks[len(own) :])]
    for place, network in zip(own, networks, strict=False):  # loading names a missing network
        models[place] = load_pretrained(sources[place], network=import_network(network))
    if names and not len(set(names)) == len(names) == len(models):
        raise UDCError(f"Give a different --name for each of the {len(models)} methods, or none.")
    return dict(zip(names or default_names([*sources, *networks[len(own) :]]), models, strict=True))
