"""What each packaged checkpoint computes from a seeded frame. Accepting weights stores it, and a
test then notices any change of the code that changes it."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.atomic import atomic_file
from udclib.zoo import Restorer

FOLDER = Path(__file__).parents[2] / "tests" / "zoo" / "stored_outputs"
_SAMPLES = 40  # along each side


@torch.no_grad()
def compute(model: Restorer) -> Tensor:
    """A grid of the output's pixels, for soft colours, grain and a lamp at the measured size."""
    size = (model.panel and model.panel.frame_size) or (256, 320)
    random = np.random.RandomState(0)  # NumPy's legacy generator is frozen; PyTorch's is not
    colours = torch.from_numpy(random.uniform(0.05, 0.5, (1, 3, 6, 8)))
    frame = F.interpolate(colours, size, mode="bilinear")
    frame += torch.from_numpy(random.uniform(0, 0.02, size))
    frame[..., 100:124, 140:170] = 1
    return model(frame.float())[0, :, :: size[0] // _SAMPLES | 1, :: size[1] // _SAMPLES | 1]


def store(name: str, model: Restorer) -> None:
    """Replace the stored output of the checkpoint ``name``."""
    with atomic_file(FOLDER / f"{name}.npy") as draft, draft.open("wb") as file:
        np.save(file, compute(model).half().numpy())


def load(name: str) -> Tensor:
    """What `compute` gave when the checkpoint ``name`` was accepted."""
    return torch.from_numpy(np.load(FOLDER / f"{name}.npy")).float()
