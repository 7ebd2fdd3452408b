"""``udclib restore`` beside a release: python -m benchmarks.against_release --release FOLDER

FOLDER holds that release's ``udclib``. Each figure is a whole process, from its start to the
written file. The versions take turns, and the median of the rounds is shown. It needs a Unix.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

ROOT = Path(__file__).parents[1]
PHONE = "dreudc-axon30"
OUTPUTS = {"jpg": "out.jpg", "heic": "out.heic", "dng": "out.png"}
# The networks alone, warm, with calls that both versions have. Prints the best time of each.
NETWORKS = """
import timeit, torch
from udclib.models import DREUDC, SGSFormer
torch.set_grad_enabled(False)
for size, repeats in ((228, 304), 12), ((1024, 1024), 4):
    mosaic, image = torch.rand(1, 1, *size), torch.rand(1, 3, *size)
    for network, inputs in (DREUDC().eval(), [mosaic]), (SGSFormer().eval(), [image, image]):
        print(min(timeit.repeat(lambda: network(*inputs), number=1, repeat=repeats)))
"""


class Command(NamedTuple):
    """``udclib restore`` from the ``package`` folder, with a checkpoint from that of ``zoo``."""

    package: Path
    zoo: Path
    model: str
    source: str


def write_inputs(folder: Path, size: tuple[int, int], suffixes: list[str]) -> None:
    """One picture with nothing saturated, and one with lamps all over."""
    from benchmarks.flare import photo_with_lamps
    from benchmarks.restoring import write_capture

    for name, grid in ("dim", 0), ("lamps", 16):
        photo = photo_with_lamps(size, grid)
        for suffix in suffixes:
            write_capture(folder / f"{name}.{suffix}", photo)


def prepare(folder: Path, size: tuple[int, int], suffixes: list[str]) -> None:
    """In another process, since a child's peak memory starts from its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write_inputs, (folder, size, suffixes))


def run(command: Command, folder: Path, **variables: str) -> tuple[float, float]:
    """Seconds, and peak resident gigabytes."""
    model = command.zoo / "udclib" / "zoo" / "weights" / command.model
    line = [sys.executable, "-m", "udclib", "restore", command.source, "-m", str(model)]
    line += ["-o", OUTPUTS[command.source.split(".")[1]], "--overwrite"]
    if command.package == ROOT:  # as release 0.1.0 takes any frame that is not a panel's own size
        line += ["--frame", "crop"]
    environment = os.environ | variables | {"PYTHONPATH": str(command.package)}
    start = time.perf_counter()
    process = subprocess.Popen(line, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def show(label: str, rounds: list[list[tuple[float, float]]]) -> None:
    """A row of the table. The first column is the release's."""
    columns = [list(zip(*column, strict=True)) for column in zip(*rounds, strict=True)]
    cells = []
    for times, peaks in columns:
        seconds, spread = statistics.median(times), f"{min(times):.1f}-{max(times):.1f}"
        speed = statistics.median(columns[0][0]) / seconds
        cells.append(f"{seconds:.2f} s ({spread}), {speed:.2f}x, {max(peaks):.2f} GB")
    print("|", " | ".join([label, *cells]), "|", flush=True)


def main(
    release: Annotated[Path, typer.Option()],
    formats: Annotated[list[str], typer.Option(default_factory=lambda: list(OUTPUTS))],
    models: Annotated[list[str], typer.Option(default_factory=lambda: [PHONE])],
    size: tuple[int, int] = (3000, 4000),
    rounds: int = 3,
    first_run: Annotated[bool, typer.Option(help="Also with no kernels compiled yet.")] = False,
    networks: Annotated[bool, typer.Option(help="Also the networks alone.")] = False,
) -> None:
    release = release.resolve()
    print(
        "| Input, checkpoint | Release | Now, same checkpoint | Today's checkpoint | With lamps |"
    )
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, small = Path(name), Path(name, "small")
        small.mkdir()
        prepare(folder, size, formats)
        prepare(small, (768, 1024), ["jpg"])
        for model in models:
            for package in release, ROOT:  # compiles the kernels
                run(Command(package, package, model, "lamps.jpg"), small)
            for suffix in formats:
                commands = [Command(p, release, model, f"dim.{suffix}") for p in (release, ROOT)]
                if model == PHONE:
                    commands += [
                        Command(ROOT, ROOT, model, f"{n}.{suffix}") for n in ("dim", "lamps")
                    ]
                results = [[run(each, folder) for each in commands] for _ in range(rounds)]
                show(f"{suffix}, {model}", results)
        if first_run:
            cold = [
                run(
                    Command(p, p, PHONE, f"lamps.{formats[0]}"),
                    folder,
                    NUMBA_CACHE_DIR=f"{name}/{i}",
                )
                for i, p in enumerate((release, ROOT))
            ]
            show(f"{formats[0]}, first run, each with its own {PHONE} and lamps", [cold])
    if networks:
        line = [sys.executable, "-P", "-c", NETWORKS]
        before, now = (
            subprocess.check_output(line, env=os.environ | {"PYTHONPATH": str(package)}).split()
            for package in (release, ROOT)
        )
        labels = [f"{n} alone, {mp} MP" for mp in (0.07, 1) for n in ("DREUDC", "SGSFormer")]
        for label, *times in zip(labels, before, now, strict=True):
            print(f"| {label} |", *(f"{float(each):.3f} s |" for each in times))


if __name__ == "__main__":
    typer.run(main)
