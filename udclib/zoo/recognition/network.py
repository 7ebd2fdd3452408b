"""The degradation encoder that tells panels apart, and its file."""

import os

import safetensors.torch
import torch
from torch import Tensor, nn

from udclib.atomic import atomic_file
from udclib.isp import decode
from udclib.panels.inverse.haze_evidence import HazeReader, convolutions
from udclib.zoo.recognition.views import SPECTRA

#: What the network's outputs stand for.
LABELS = ("none", "toled", "poled", "axon30", "zfold3", "unknown")
FORMAT_VERSION = "2"


class Recogniser(nn.Module):
    """Maps batches of `spectra` and of `overview` thumbnails to B x ``LABELS`` logits."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = convolutions(SPECTRA[0] + 2, (32, 1), (48, 2), (64, 2), (96, 2))
        self.coarse = HazeReader(32)
        self.head = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(2 * 96 + 6 * 32, 128), nn.ReLU(), nn.Linear(128, len(LABELS))
        )

    def forward(self, spectra: Tensor, thumbnails: Tensor) -> Tensor:
        # A zero means another thing at each frequency, so the layers are told where they are.
        along = torch.linspace(0, 2, SPECTRA[2], device=spectra.device).expand_as(spectra[:, :1])
        placed = torch.cat([spectra, along, along.mT], 1)
        fine = self.fine(placed.contiguous(memory_format=torch.channels_last))
        coarse = self.coarse(decode(thumbnails, "srgb"))[1]
        return self.head(torch.cat([fine.mean((2, 3)), fine.amax((2, 3)), coarse], dim=1))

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
