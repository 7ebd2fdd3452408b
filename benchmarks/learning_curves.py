"""Validation score against minutes, from scratch: python -m benchmarks.learning_curves

Each point is a run of its own of the zoo's T-OLED recipe, since a schedule is made for its budget.
``--release`` is the folder that holds an earlier release's ``udclib``. It needs UDCLIB_DATA.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
# What the zoo of release 0.1.0 was trained with, which learns faster than that release's defaults.
RELEASE_SETTINGS = ("optimizer.muon=true", "optimizer.schedule=linear", "optimizer.rate=1e-3")


def score(package: Path, network: str, minutes: float, settings: tuple[str, ...]) -> float:
    """The PSNR on the real validation strip after a whole run."""
    recipe = ROOT / "tools" / "zoo" / "recipes" / f"{network}-toled.toml"
    command = [sys.executable, "-m", "udclib", "train", str(recipe), "-o", "run"]
    command += [f"--minutes={minutes}", *(f"--set={each}" for each in ("checkpoints=1", *settings))]
    with tempfile.TemporaryDirectory() as folder:
        paths = {"PYTHONPATH": package, "UDCLIB_DATA": Path(os.environ["UDCLIB_DATA"])}
        environment = os.environ | {name: str(path.resolve()) for name, path in paths.items()}
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        run = json.loads(Path(folder, "run", "training", "history.json").read_bytes())
    return run["history"][-1]["psnr"]


def main(
    minutes: Annotated[list[float], typer.Option(default_factory=lambda: [3, 9, 10, 30])],
    networks: Annotated[list[str], typer.Option(default_factory=lambda: ["dreudc", "sgsformer"])],
    release: Path | None = None,
    picture: Path = Path("learning-curves.png"),
) -> None:
    versions = {"now": (ROOT, ())} | ({"release": (release, RELEASE_SETTINGS)} if release else {})
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    print("| Network | Version |", *(f"{each:g} min |" for each in minutes))
    for network in networks:
        for version, (package, settings) in versions.items():
            scores = [score(package, network, each, settings) for each in minutes]
            print(f"| {network} | {version} |", *(f"{each:.2f} |" for each in scores), flush=True)
            axes.plot(minutes, scores, "o-", label=f"{network}, {version}")
    axes.set(xscale="log", xlabel="Minutes", ylabel="PSNR on the T-OLED validation strip, dB")
    axes.legend()
    figure.savefig(picture)


if __name__ == "__main__":
    typer.run(main)
