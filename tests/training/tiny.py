"""Data and recipes that train in a moment."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from udclib.datasets import Pair
from udclib.panels import Noise, Panel
from udclib.training import load_recipe

RECIPE = """
steps = 6
batch = 2
crop = 32
checkpoints = 3

[model]
network = "dreudc"
config = { width = 4, depths = [1, 0, 0, 0, 0, 0], conditioned = false }
residual = true

[[pairs]]
path = "pairs"

[[simulated]]
panels = ["dim.panel"]
frame = [48, 64]
pool = 3
reuse = 0.5

[speed]
precision = "fp32"
"""
ENCODER = {"network": "encoder", "config": {"width": 4, "representation_dim": 8}}


def scene(seed, height=48, width=64):
    coarse = torch.rand(
        1, 3, height // 4, width // 4, generator=torch.Generator().manual_seed(seed)
    )
    return F.interpolate(coarse, (height, width), mode="bicubic")[0].clamp(0, 1)


def pair(seed, **fields):
    return Pair(f"scene{seed}", 0.7 * scene(seed), scene(seed), **fields)


def panel(core=None, noise=0.0):
    core = torch.full((3, 1, 1), 0.5) if core is None else core.expand(3, -1, -1)
    return Panel(core, noise=Noise((0.0,) * 3, (noise,) * 3), encoding="linear")


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8((image * 255).round().permute(1, 2, 0).numpy())).save(path)


def write_data(folder):
    for seed in range(3):
        save(pair(seed).lq, folder / "pairs" / "LQ" / f"scene{seed}.png")
        save(pair(seed).hq, folder / "pairs" / "HQ" / f"scene{seed}.png")
        save(scene(10 + seed), folder / "photos" / f"photo{seed}.png")
    panel(noise=0.01).save(folder / "dim.panel")
    (folder / "tiny.toml").write_text(RECIPE)


def recipe(**changes):
    """The recipe above. A double underscore in a key stands for a dot."""
    return load_recipe("tiny.toml", {k.replace("__", "."): v for k, v in changes.items()})


def assert_same_weights(a, b, tolerance=0.0):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=tolerance)


@dataclass(frozen=True)
class GainConfig:
    pass


class Gain(torch.nn.Module):
    """A learned stage that is tied to no panel."""

    Config, config = GainConfig, GainConfig()

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, light):
        return self.gain * light
