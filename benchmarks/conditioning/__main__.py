"""DREUDC's two claims about its encoder, at a small scale: python -m benchmarks.conditioning

It needs photos/ and pairs/{toled,poled} in UDCLIB_DATA.
"""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor

from udclib.datasets import open_pairs
from udclib.training import load_recipe, train
from udclib.training.data import Sources
from udclib.training.inputs import Inputs
from udclib.training.model import encoder_of
from udclib.training.representations import equalise_colours, random_crops
from udclib.zoo import Restorer

HERE = Path(__file__).parent
VALIDATION_STRIPS = {"toled": "walnuts", "poled": "pipes"}
STRIP = slice(1280, 1792)
CROP, CROPS_PER_FRAME, SIMULATED_FRAMES = 128, 200, 3


def simulated_frames(restorer: Restorer, panel: str) -> list[Tensor]:
    recipe = load_recipe(HERE / "encoder.toml", {"seed": 1000, "simulated.0.panels": [panel]})
    device = next(restorer.parameters()).device
    source = Sources(recipe, restorer, Inputs(), device, views=2).training().sources[0]
    return [source.frame(number).prepared[None] for number in range(SIMULATED_FRAMES)]


@torch.no_grad()
def embed(restorer: Restorer, frames: list[Tensor], equalise: bool) -> Tensor:
    random, encoder, parts = np.random.default_rng(0), encoder_of(restorer), []
    for frame in frames:
        crops = random_crops(frame, CROPS_PER_FRAME, CROP, random)
        parts.append(encoder.project(encoder(equalise_colours(crops) if equalise else crops)))
    return torch.cat(parts)


def report_recognition(restorer: Restorer) -> None:
    """Give each real crop the panel whose simulated crops' mean embedding is nearest."""
    device = next(restorer.parameters()).device
    simulated = [simulated_frames(restorer, panel) for panel in VALIDATION_STRIPS]
    whole, strips = [], []
    for panel, name in VALIDATION_STRIPS.items():
        pairs = open_pairs(Path(os.environ["UDCLIB_DATA"], "pairs", panel))
        frames = {pair.name: pair.to(device).in_domain(restorer.domain)[0] for pair in pairs}
        whole.append(list(frames.values()))
        strips.append([frames[name][..., STRIP]])
    for equalise in (False, True):
        centres = torch.stack([embed(restorer, each, equalise).mean(0) for each in simulated])
        for part, real in (("whole captures", whole), ("validation strips", strips)):
            nearest = [torch.cdist(embed(restorer, f, equalise), centres).argmin(1) for f in real]
            right = torch.cat([found == label for label, found in enumerate(nearest)]).float()
            colours = "equalised" if equalise else "as captured"
            print(f"{part}, {colours}: {right.mean():.1%} of {len(right)} crops", flush=True)


def main(
    encoder_steps: int = 1200,
    steps: Annotated[int, typer.Option(help="Of each restorer; 0 skips them.")] = 1000,
    seeds: int = 1,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"steps": encoder_steps}
        encoder = train(HERE / "encoder.toml", Path(folder, "encoder"), overrides=overrides).model
        report_recognition(encoder.to("cuda" if torch.cuda.is_available() else "cpu"))
        variants = {
            "no conditioning": {"model.config.conditioned": False},
            "end to end": {},
            "triplet, frozen": {"model.encoder": "triplet"},
        }
        for seed in range(seeds if steps else 0):
            for name, changes in variants.items():
                last = train(
                    HERE / "restorer.toml",
                    Path(folder, "restorer"),
                    overrides={"steps": steps, "seed": seed, **changes},
                    objects={"triplet": encoder},
                    overwrite=True,
                    quiet=True,
                ).history[-1]
                print(
                    f"{name}, seed {seed}: {last.psnr:.2f} dB on the real strip, "
                    f"L1 {last.loss:.4f} on simulated crops, {last.seconds:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
