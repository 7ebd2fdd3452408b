"""``udclib train``."""

from pathlib import Path
from typing import Annotated

import typer


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file or the name of a packaged recipe.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The run's folder. [default: runs/RECIPE]")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="Where the recipe's data paths start. [default: UDCLIB_DATA, or .]"),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Replace the recipe's budget.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Replace the recipe's budget.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe: pairs.0.path=mine."),
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(metavar="PACKAGE:FUNCTION", help="Builds a network of your own to train."),
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 and so on.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint, if there is one.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")] = False,
) -> None:
    """Train a model from a recipe."""
    from udclib import training
    from udclib.pipeline.torchrun import shard
    from udclib.training.acceleration import keep_freed_memory
    from udclib.training.recipe_file import parse_override

    keep_freed_memory()
    overrides = dict(map(parse_override, settings or []))
    if steps is not None or minutes is not None:
        overrides |= {"steps": steps, "minutes": minutes}
    output = output or Path("runs", Path(recipe).stem)
    result = training.train(
        recipe,
        output,
        data=data,
        overrides=overrides,
        network=network,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    if shard()[0] == 0:
        print(f"{result.folder} holds the model of step {result.best.step}.")
