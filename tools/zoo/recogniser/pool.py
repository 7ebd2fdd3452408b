"""A pool of recent examples on the training device, so that each is learned from several times."""

import torch
from torch import Tensor

from tools.zoo.recogniser.examples import Example
from udclib.panels.draws import Device, Draws, on_device
from udclib.panels.inverse.haze_evidence import THUMBNAIL_SIDE
from udclib.zoo.recognition.views import LAMPS, SPECTRA


class Pool:
    """Holds the last ``capacity`` examples."""

    def __init__(self, capacity: int, draws: Draws, device: Device) -> None:
        self.draws, self.count = draws, 0
        self.spectra = torch.empty(capacity, *SPECTRA, dtype=torch.float16, device=device)
        self.thumbnails = torch.empty(
            capacity, 3, THUMBNAIL_SIDE, THUMBNAIL_SIDE, dtype=torch.uint8, device=device
        )
        self.lamps = torch.empty(capacity, *LAMPS, dtype=torch.uint8, device=device)
        self.labels = torch.empty(capacity, dtype=torch.long, device=device)

    def add(self, example: Example) -> None:
        """Put an example in the place of the oldest."""
        slot = self.count % len(self.labels)
        for store, view in zip((self.spectra, self.thumbnails, self.lamps), example, strict=False):
            store[slot] = on_device(torch.from_numpy(view), store.device)
        self.labels[slot].fill_(example.label)
        self.count += 1

    def batch(self, size: int) -> tuple[Tensor, ...]:
        """The three views and the labels. The pictures are mirrored and brightened at random."""
        device = self.labels.device
        chosen = torch.randint(min(self.count, len(self.labels)), (size,), device=device)
        gain = torch.empty(size, 1, 1, 1, device=device).uniform_(0.9, 1.1) / 255
        axes = [axis for axis, odds in ((-1, 0.5), (-2, 0.3)) if self.draws.chance(odds)]
        thumbnails = (self.thumbnails[chosen].flip(axes) * gain).clamp_(0, 1)
        lamps = self.lamps[chosen].flip(axes) / 255
        return self.spectra[chosen].float(), thumbnails, lamps, self.labels[chosen]
