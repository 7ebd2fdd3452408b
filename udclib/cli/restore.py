"""``udclib restore``."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from udclib.cli import raw_options as raw
from udclib.cli.model_options import Network
from udclib.errors import UDCError


def restore(
    inputs: Annotated[list[Path], typer.Argument(metavar="IN", help="Files or folders.")],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="A file or a folder. Default: IN-restored."),
    ] = None,
    model: Annotated[
        str,
        Option("--model", "-m", help="A zoo name, checkpoint, Hub repository or panel."),
    ] = "auto",
    revision: Annotated[str | None, Option(help="Of a Hub repository.")] = None,
    network: Network = None,
    strength: Annotated[
        float, Option(help="From 0 (the input) to 1. Lower keeps more texture and grain.")
    ] = 1.0,
    same_camera: Annotated[
        bool, Option("--same-camera", help="Recognise the panel once, from all the inputs.")
    ] = False,
    frame: Annotated[
        str,
        Option(
            help="How the images relate to a measured panel's frames: resized or crop; unturned, "
            "turned-left, turned-right or upside-down; mirrored. Join them with commas."
        ),
    ] = "auto",
    strip_private: Annotated[
        bool,
        Option("--strip-private", help="Remove GPS, place names, serial numbers and maker notes."),
    ] = False,
    format: Annotated[
        str | None, Option(help="For all results in a folder: png, jpg, tif, dng, ...")
    ] = None,
    quality: Annotated[int, Option(help="Of lossy photos and of videos.")] = 95,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Include subfolders.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing results.")] = False,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Pass over inputs whose result is there.")
    ] = False,
    encoding: Annotated[
        Literal["srgb", "linear", "reinhard"] | None,
        Option(help="How the values store light. Default: the file's tag, else the model's."),
    ] = None,
    gain: Annotated[float, Option(help="Multiplies the light before restoring.")] = 1.0,
    device: Annotated[str | None, Option(help="cpu, cuda, mps, ... Default: the best.")] = None,
    precision: Annotated[Literal["fp32", "bf16", "fp16"], Option(help="Of the network.")] = "fp32",
    cfa: raw.BayerOrder = None,
    black_level: raw.BlackLevel = None,
    white_level: raw.WhiteLevel = None,
    size: raw.Size = None,
    bit_depth: raw.BitDepth = None,
    packing: raw.Packing = None,
    white_balance: raw.WhiteBalance = None,
) -> None:
    """Restore photos, raw files and videos.

    Under torchrun, the processes share the files.
    """
    with _quick_imports():
        from udclib.pipeline import restore_files, torchrun
        from udclib.pipeline.engine import Model
        from udclib.pipeline.outputs import default_output
        from udclib.zoo import load_pretrained

    index, count = torchrun.shard()
    destination = default_output(inputs, format) if output is None else output
    chosen: Model = model
    if network is not None and model == "auto":
        raise UDCError("--network needs the checkpoint that holds its weights. Name it with -m.")
    if revision is not None or network is not None:
        chosen = load_pretrained(model, revision=revision, network=network)
    report = restore_files(
        inputs,
        destination,
        chosen,
        format=format,
        recursive=recursive,
        skip_existing=skip_existing,
        same_camera=same_camera,
        shard=(index, count),
        quality=quality,
        overwrite=overwrite,
        encoding=encoding,
        gain=gain,
        frame=frame,
        strip_private=strip_private,
        strength=strength,
        device=device,
        precision=precision,
        **raw.raw_options(cfa, black_level, white_level, size, bit_depth, packing, white_balance),
    )
    files = len(report.written) + len(report.skipped) + len(report.failed)
    if count > 1:
        print(f"Process {index + 1} of {count}: {report.summary()}.")
        torchrun.wait_for_the_others()
    elif files == len(report.written) == 1:
        print("Wrote", *report.written.values(), *["(unchanged)"] * len(report.unchanged))
    elif files > 1 or report.skipped:
        print(f"{report.summary()}." + ("" if output else f" The results are in {destination}"))
    if report.failed:
        raise typer.Exit(1)


@contextmanager
def _quick_imports() -> Iterator[None]:
    """Keep the garbage collector off PyTorch's objects, which live as long as the process does."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
