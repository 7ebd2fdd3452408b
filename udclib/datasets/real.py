"""Real pairs as a PyTorch data set."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from udclib.datasets.sources import PairSource, as_pairs
from udclib.errors import UDCError
from udclib.isp import Domain


class RealPairs(Dataset[tuple[Tensor, Tensor]]):
    """Item i is ``(capture, truth)`` of pair i, each C x H x W in [0, 1]. Files are read on demand.

    :param pairs: A folder with ``LQ/`` and ``HQ/``, or what :func:`open_pairs` returns.
    :param crop: The side of a random square, which stays inside the pair's mask and keeps a
        mosaic's Bayer order. By default the whole frames.
    :param domain: Convert to what a network takes and gives, such as ``model.domain``. By default
        the values are as stored: RGB, or mosaics of one channel.
    :param seed: Makes the crops the same on every pass, for validation.
    """

    def __init__(
        self,
        pairs: PairSource,
        crop: int | None = None,
        *,
        domain: Domain | None = None,
        seed: int | None = None,
    ) -> None:
        check_crop(crop)
        self.pairs, self.crop, self.domain, self.seed = as_pairs(pairs), crop, domain, seed

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        pair = self.pairs[index]
        if not pair.aligned:
            raise UDCError(f"The pair {pair.name} must be registered before it is trained on.")
        capture, truth = pair.lq, pair.hq
        if self.domain is not None:
            pair = pair.in_order(self.domain.cfa)
            capture, truth = (batch[0] for batch in pair.in_domain(self.domain))
        try:
            generator = seeded(self.seed, index % len(self))
            return random_crop(capture, truth, self.crop, generator, pair.mask)
        except UDCError as error:
            raise UDCError(f"The pair {pair.name}: {error}") from error


def check_crop(crop: int | None) -> None:
    """Refuse a side that is no positive whole number."""
    if crop is not None and not (isinstance(crop, int) and crop > 0):
        raise UDCError(f"The crop is the side of a square in pixels, not {crop!r}.")


def seeded(seed: int | None, *keys: int) -> torch.Generator | None:
    """A generator for these keys. None is PyTorch's own, which a loader seeds for each worker."""
    return None if seed is None else torch.Generator().manual_seed(hash((seed, *keys)))


def random_crop(
    capture: Tensor,
    truth: Tensor,
    side: int | None,
    generator: torch.Generator | None,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Copies of the same square of both images, or of all of them without a ``side``."""
    if side is None:
        if mask is not None and not mask.all():
            raise UDCError("Its mask leaves pixels out, so it can give crops only.")
        return capture.clone(), truth.clone()
    height, width = capture.shape[1:]
    if side > min(height, width):
        raise UDCError(f"A crop of {side} pixels does not fit into {width} x {height}.")
    step = 2 if 1 in (len(capture), len(truth)) else 1
    columns = (width - side) // step + 1
    if mask is None:
        place = int(torch.randint(((height - side) // step + 1) * columns, (), generator=generator))
    else:
        places = _clear_squares(mask.cpu(), side)[::step, ::step].flatten().nonzero()
        if not len(places):
            raise UDCError(f"Its mask has no room for a crop of {side} pixels.")
        place = int(places[torch.randint(len(places), (), generator=generator)])
    top, left = place // columns * step, place % columns * step
    square = slice(None), slice(top, top + side), slice(left, left + side)
    return capture[square].clone(), truth[square].clone()


def _clear_squares(mask: Tensor, side: int) -> Tensor:
    """For each top left corner, whether its square lies wholly in the mask."""
    counts = F.pad(~mask, (1, 0, 1, 0)).cumsum(0).cumsum(1)
    counts = counts[side:] - counts[:-side]
    return counts[:, side:] == counts[:, :-side]
