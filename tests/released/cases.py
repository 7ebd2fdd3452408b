"""What is computed from the files that a release stored, then and now."""

import numpy as np
import torch

from udclib import load_pretrained
from udclib.panels import load_panel

FRAME = (48, 64)  # the stored panels' measured size
CHECKPOINTS = [
    "raw-with-panel",
    "guided-with-panel",
    "with-dehazer",
    "with-panel-and-dehazer",
    "raw-to-raw",
    "measured.panel",
    "run",
]


def seeded_input(channels):
    # NumPy's legacy generator is frozen, which PyTorch's is not.
    values = np.random.RandomState(0).uniform(0.1, 0.6, (1, channels, *FRAME))
    values[..., 20:26, 30:38] = 1  # a lamp
    return torch.from_numpy(values).float()


@torch.no_grad()
def restored(path):
    model = load_pretrained(path, device="cpu")
    return model(seeded_input(1 if model.domain.kind == "raw" else 3))


def exposed(path):
    return load_panel(path).expose(seeded_input(3))
