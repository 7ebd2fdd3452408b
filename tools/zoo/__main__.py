"""``python -m tools.zoo``, from the checkout's root. It needs no install and no network."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from tools.zoo import accept as accepting
from tools.zoo.jobs import plan_jobs
from tools.zoo.leg import run_leg
from tools.zoo.parcels import read_parcel, write_parcel
from tools.zoo.shelf import MEGABYTE, Caps, Shelf
from tools.zoo.table import TABLE
from udclib.atomic import check_writable
from udclib.devices import pick_device
from udclib.errors import UDCError
from udclib.training.recipe_file import parse_override

_DATA = ("photos", "faces", "hdr", "pairs", "photos.csv", "faces.csv", "README.md")

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Data = Annotated[Path, typer.Option(envvar="UDCLIB_DATA", exists=True, file_okay=False)]
Names = Annotated[list[str] | None, typer.Argument(help="Of the table. By default all.")]


@app.command()
def pack(folder: Path, data: Data, file_mb: Annotated[float, typer.Option(min=0.001)] = 24) -> None:
    """Pack the training data into FOLDER, as files of at most --file-mb."""
    check_writable(folder, True, folder=True)
    paths = (path for name in _DATA for path in (data / name, *(data / name).rglob("*")))
    parts = write_parcel(folder, "data", data, filter(Path.is_file, paths), int(MEGABYTE * file_mb))
    print(f"Wrote {len(parts)} files to {folder}.")


@app.command()
def unpack(folder: Path, data: Path) -> None:
    """Unpack the data in FOLDER into DATA."""
    if not read_parcel(folder, "data", data):
        raise UDCError(f"{folder} holds no packed data.")


@app.command()
def train(
    folder: Path,
    data: Data,
    minutes: Annotated[float, typer.Option(min=0.001, help="For the whole leg.")],
    names: Names = None,
    fresh: Annotated[bool, typer.Option(help="Do not start from the packaged weights.")] = False,
    side_by_side: Annotated[
        int | None, typer.Option(min=1, help="By default 1, or on a GPU half the cores.")
    ] = None,
    max_files: Annotated[int, typer.Option(min=1)] = Caps.files,
    file_mb: Annotated[float, typer.Option(min=0.001)] = Caps.file_mb,
    total_mb: float = Caps.total_mb,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
    device: str | None = None,
) -> None:
    """Train one leg. It goes on from the weights in FOLDER, and leaves its own there."""
    deadline, chosen = time.monotonic() + 60 * minutes, pick_device(device)
    check_writable(folder, True, folder=True)
    on_gpu, changes = chosen.type == "cuda", dict(map(parse_override, settings or []))
    with tempfile.TemporaryDirectory() as scratch:
        shelf = Shelf(folder, Path(scratch), Caps(max_files, file_mb, total_mb))
        jobs = plan_jobs(_known(names) or list(TABLE), shelf, fresh, on_gpu, changes)
        places = side_by_side or (max((os.cpu_count() or 1) // 2, 1) if on_gpu else 1)
        run_leg(jobs, shelf, data, deadline, chosen, min(places, len(jobs)))


@app.command()
def accept(
    folder: Path,
    data: Data,
    names: Names = None,
    force: Annotated[bool, typer.Option(help="Take the new weights, better or not.")] = False,
) -> None:
    """Package those weights in FOLDER that beat the packaged ones, and write their cards.

    FOLDER holds the weights of legs, or for each name a run of `udclib train`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        shelf = Shelf(folder, Path(scratch), Caps())
        shipped = [name for name, entry in TABLE.items() if entry.inside is None]
        found = {name: shelf.trained(name) or folder / name for name in shipped}
        found = {name: run for name, run in found.items() if run.is_dir()}
        if (missing := [name for name in _known(names) if name not in found]) or not found:
            raise UDCError(
                f"{folder} holds no weights that ship as {', '.join(missing or shipped)}."
            )
        for name in names or found:
            if TABLE[name].card is None:
                taken = accepting.accept_recogniser(found[name], data, force)
            else:
                taken = accepting.accept_checkpoint(name, found[name], data, force)
            print(f"{name}: {'packaged the new' if taken else 'kept the old'} weights.")
    accepting.write_credits(data)


def _known(names: list[str] | None) -> list[str]:
    if unknown := [name for name in names or () if name not in TABLE]:
        raise UDCError(f"{unknown[0]} is not in the table: {', '.join(TABLE)}.")
    return names or []


if __name__ == "__main__":  # the jobs' processes import this module too
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so a leg shelves what was saved
    try:
        app(prog_name="python -m tools.zoo")
    except UDCError as error:
        sys.exit(f"Error: {error}")
