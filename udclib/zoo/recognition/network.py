"""The degradation encoder that tells panels apart, and its file."""

import os

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.atomic import atomic_file
from udclib.isp import decode
from udclib.panels.inverse.haze_evidence import HazeReader, convolutions
from udclib.zoo.recognition.views import SPECTRA

#: What the network's outputs stand for.
LABELS = ("none", "toled", "poled", "axon30", "zfold3", "unknown")
FORMAT_VERSION = "3"


class Recogniser(nn.Module):
    """Maps batches of `spectra`, `overview` thumbnails and `lamps` to B x ``LABELS`` logits."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = convolutions(SPECTRA[0] + 2, (32, 1), (48, 2), (64, 2), (96, 2))
        self.coarse = HazeReader(32)
        self.flare = convolutions(6, (16, 2), (32, 2), (48, 2), (64, 2))
        self.head = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(2 * 96 + 6 * 32 + 2 * 64, 128),
            nn.ReLU(),
            nn.Linear(128, len(LABELS)),
        )

    def forward(self, spectra: Tensor, thumbnails: Tensor, lamps: Tensor) -> Tensor:
        # A zero means another thing at each frequency, so the layers are told where they are.
        along = torch.linspace(0, 2, SPECTRA[2], device=spectra.device).expand_as(spectra[:, :1])
        placed = torch.cat([spectra, along, along.mT], 1)
        fine = self.fine(placed.contiguous(memory_format=torch.channels_last))
        coarse = self.coarse(decode(thumbnails, "srgb"))[1]
        # Diffraction shows as faint colours that change within a few pixels.
        squares = lamps.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        colours = squares - squares.mean(1, keepdim=True)
        ripples = colours - F.interpolate(F.avg_pool2d(colours, 8), scale_factor=8, mode="bilinear")
        flare = self.flare(torch.cat([2 * squares - 1, (20 * ripples).tanh()], 1))
        flare = flare.unflatten(0, lamps.shape[:2])
        pooled = fine.mean((2, 3)), fine.amax((2, 3)), coarse
        return self.head(torch.cat([*pooled, flare.mean((1, 3, 4)), flare.amax((1, 3, 4))], dim=1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights in 16 bits."""
        state = {
            name: (value.half() if value.is_floating_point() else value).cpu().contiguous()
            for name, value in self.state_dict().items()
        }
        with atomic_file(path) as draft:
            draft.write_bytes(safetensors.torch.save(state, {"format_version": FORMAT_VERSION}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recogniser":
        """Read what `save` wrote, in eval mode, leaving the random number generator alone."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            network = cls().float()
        network.load_state_dict(safetensors.torch.load_file(path))
        return network.eval()
