"""A known panel, and pairs of generated scenes through it."""

import torch
import torch.nn.functional as F

from udclib.datasets import Pair
from udclib.io import from_tensor, write_image
from udclib.panels import Noise, Panel, Veil, simulate_pair

SIZE = (320, 448)


def _core():
    y, x = torch.meshgrid(torch.arange(-7.0, 8), torch.arange(-7.0, 8), indexing="ij")
    spots = ((0, 1.0), (-4, 0.25), (4, 0.25))
    core = sum(weight * torch.exp(-(y**2 + (x - place) ** 2) / 1.5) for place, weight in spots)
    return core / core.sum() * torch.tensor([0.4, 0.35, 0.25])[:, None, None]


KNOWN = Panel(
    _core(),
    Veil.from_gaussians(torch.full((3, 2), 0.4), torch.tensor([[30.0, 30], [6, 70]]), 4),
    Noise((1e-4,) * 3, (3e-3,) * 3),
    encoding="linear",
    frame_size=SIZE,
    surround=(0, 0, 0, 0),
    crosstalk=((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.2, 0.8)),
)


def scene(seed, size=SIZE):
    """Coloured patches of many sizes, in linear light."""
    generator, image = torch.Generator().manual_seed(seed), torch.zeros(1, 3, *size)
    for side, strength in ((97, 0.3), (41, 0.25), (17, 0.15), (7, 0.08), (3, 0.04)):
        shape = size[0] // side + 1, size[1] // side + 1
        grey, colour = (torch.rand(1, n, *shape, generator=generator) for n in (1, 3))
        image += strength * F.interpolate(0.6 * grey + 0.4 * colour, size)
    return 1.3 * image**2 + 0.01


def pairs_through(panel, encoding="linear"):
    generator = torch.Generator().manual_seed(0)
    both = [simulate_pair(scene(n), panel, encoding=encoding, generator=generator) for n in (0, 1)]
    return [Pair(str(number), lq[0], hq[0]) for number, (lq, hq) in enumerate(both)]


def write_folder(folder, pairs):
    for pair in pairs:
        for side, image in (("LQ", pair.lq), ("HQ", pair.hq)):
            write_image(folder / side / f"{pair.name}.png", from_tensor(image[None]), bit_depth=16)
