"""What `udclib adapt` gains through the tests' independent camera: python -m benchmarks.adapt

Two photos without lamps make the pairs, as 768 x 512 DNGs. The new scenes are validation portraits.
``--release`` is the folder that holds an earlier release's ``udclib``. It needs UDCLIB_DATA.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from torch import Tensor

from tests.panels import camera
from udclib import restore
from udclib.evaluation import Scorer, lamp_zone
from udclib.isp import Domain

SIZE, RIG = (512, 768), camera.Rig()
DOMAIN = Domain("raw", "srgb", "RGGB", tuple(camera.WHITE_BALANCE))


def scene_of(path: Path) -> np.ndarray:
    return camera.from_photo(np.asarray(Image.open(path).convert("RGB")), SIZE)


def with_lamps(scene: np.ndarray, seed: int) -> np.ndarray:
    """Four discs of 2 to 6 pixels' radius, at 50 to 400 times white, in a dimmer scene."""
    random, (y, x) = np.random.default_rng(seed), np.indices(scene.shape[:2]) - camera.MARGIN
    scene = 0.5 * scene
    for _ in range(4):
        row, column = random.uniform(0.1, 0.9, 2) * SIZE
        colour = random.uniform(0.8, 1.4) ** np.array([1, 0, -1.5])
        disc = np.hypot(y - row, x - column) < random.uniform(2, 6)
        scene[disc] = 50 * 8 ** random.random() * colour
    return scene


def developed(mosaic: np.ndarray) -> Tensor:
    return DOMAIN.develop(torch.from_numpy(mosaic)[None, None])[0].clamp(0, 1)


def scores(model: Path, faces: list[Path], gain: int = 1, lamps: bool = False) -> list[float]:
    """The mean PSNR of the captures, with their gains matched, and of the results."""
    rows = []
    for seed, face in enumerate(faces):
        scene = with_lamps(scene_of(face), seed) if lamps else scene_of(face)
        capture = RIG.mosaic(RIG.through_display(scene), seed, gain)
        truth = developed(camera.Rig(electrons=1e9).mosaic(camera.without_display(scene), seed))
        with tempfile.TemporaryDirectory() as folder:
            camera.write_dng(Path(folder, "shot.dng"), capture)
            result = torch.from_numpy(restore(Path(folder, "shot.dng"), model, progress=False))
        before = developed(capture)
        zone = lamp_zone(before) if lamps else None
        first = Scorer(match_gain=True)(before, truth, zone)["psnr"]
        rows.append([first, Scorer()(result.permute(2, 0, 1), truth, zone)["psnr"]])
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def adapt(folder: Path, data: Path, minutes: float, package: Path, start: str) -> None:
    for seed, path in enumerate(sorted((data / "photos").glob("clic*"))[:5:4]):
        scene = scene_of(path)
        for side, light in ("LQ", RIG.through_display), ("HQ", camera.without_display):
            mosaic = RIG.mosaic(light(scene), seed + 50 * (side == "HQ"))
            camera.write_dng(folder / "pairs" / side / f"{seed}.dng", mosaic)
    command = [sys.executable, "-m", "udclib", "adapt", "pairs", "-o", "model"]
    command += [f"--minutes={minutes}", f"--start={start}"]
    environment = os.environ | {"PYTHONPATH": str(package.resolve())}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def main(
    minutes: float = 3,
    release: Path | None = None,
    start: str = "dreudc-blind",
    keep: Path | None = None,
) -> None:
    """``--keep`` names a folder for the pairs and the model. One that is there is only scored."""
    data = Path(os.environ["UDCLIB_DATA"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        if not (folder / "model/config.json").exists():
            adapt(folder, data, minutes, release or Path(__file__).parents[1], start)
        faces = sorted((data / "faces").glob("*.jpg"))[-12::2]
        cases = {"Base ISO": {}, "16 times the ISO": {"gain": 16}, "Near lamps": {"lamps": True}}
        for name, case in cases.items():
            print("{}: {:.2f} -> {:.2f} dB".format(name, *scores(folder / "model", faces, **case)))


if __name__ == "__main__":
    typer.run(main)
