"""The degradation encoder that tells panels apart, and its file."""

import os

import safetensors.torch
import torch
from torch import Tensor, nn

from udclib.atomic import atomic_file

#: What the network's outputs stand for.
LABELS = ("none", "toled", "poled", "axon30", "zfold3", "unknown")
FORMAT_VERSION = "1"
_WIDTHS = (32, 48, 48, 64, 64, 96)


class Recogniser(nn.Module):
    """Maps patches (B x N x 3 x h x w) and thumbnails (B x 3 x H x W) to B x ``LABELS`` logits."""

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = _tower(), _tower()
        self.head = nn.Sequential(
            nn.Linear(4 * _WIDTHS[-1], 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, len(LABELS))
        )

    def forward(self, patches: Tensor, thumbnails: Tensor) -> Tensor:
        fine = self.fine(_features(patches.flatten(0, 1))).mean((2, 3))
        fine = fine.unflatten(0, patches.shape[:2])
        coarse = self.coarse(_features(thumbnails))
        pooled = fine.mean(1), fine.amax(1), coarse.mean((2, 3)), coarse.amax((2, 3))
        return self.head(torch.cat(pooled, dim=1))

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


def _features(image: Tensor) -> Tensor:
    """Each value's level, and its contrast, which stays visible in dark and hazy images."""
    centred = image - image.mean((2, 3), keepdim=True)
    contrast = centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.01)
    features = torch.cat([(image + 0.03).log() + 1, contrast], dim=1)
    return features.contiguous(memory_format=torch.channels_last)


def _tower() -> nn.Sequential:
    layers = nn.Sequential()
    for before, after, stride in zip((6, *_WIDTHS[:-1]), _WIDTHS, (1, 2, 2, 1, 2, 2), strict=True):
        layers.append(nn.Conv2d(before, after, 3, stride, 1, bias=False))
        layers.extend([nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
    return layers
