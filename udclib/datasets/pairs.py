"""A capture with its ground truth, and lazy lists of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.isp import CFA, Domain, Encoding, cfa_offset, recode, white_balance


@dataclass(frozen=True, eq=False)
class Pair:
    """One scene through a panel (``lq``) and without it (``hq``).

    Each image is float32 in [0, 1]: RGB, 3 x H x W, or a linear mosaic, 1 x H x W.

    :param cfa: The mosaics' Bayer order.
    :param white_balance: The mosaics' gains. Without them they are taken to suit any model.
    :param encoding: The RGB images' encoding. Without one they are taken to be in the model's.
    :param mask: Boolean, H x W: the pixels that may be trained on or scored. By default all.
    :param eight_bit: Whether RGB that is developed from the mosaics is rounded to 8 bits.
    :param orientation: How the images are turned for display, as in EXIF.
    :param aligned: If false, the ground truth comes from another camera and may have any size.
        It must be registered before it is used.
    """

    name: str
    lq: Tensor
    hq: Tensor
    cfa: CFA | None = None
    white_balance: tuple[float, float, float] | None = None
    encoding: Encoding | None = None
    mask: Tensor | None = None
    eight_bit: bool = False
    orientation: int = 1
    aligned: bool = True

    def __post_init__(self) -> None:
        size = self.lq.shape[1:]
        for image in (self.lq, self.hq):
            fits = image.shape[1:] == size or not self.aligned
            if image.ndim != 3 or len(image) not in (1, 3) or not fits:
                raise UDCError(
                    f"The images of the pair {self.name} must be 1 or 3 x H x W and of one size, "
                    f"not {tuple(self.lq.shape)} and {tuple(self.hq.shape)}. "
                    "`calibrate` and `evaluate --register` take a reference of another size."
                )
            if len(image) == 1 and self.cfa is None:
                raise UDCError(f"The pair {self.name} holds a mosaic, so it needs its cfa.")
        if self.mask is not None and (self.mask.shape != size or self.mask.dtype != torch.bool):
            raise UDCError(f"The mask of the pair {self.name} must be boolean and {tuple(size)}.")

    @property
    def allowed(self) -> Tensor:
        """The mask, or all pixels if there is none."""
        return torch.ones(self.lq.shape[1:], dtype=torch.bool) if self.mask is None else self.mask

    def to(self, device: torch.device | str) -> "Pair":
        """The same pair on another device."""
        mask = None if self.mask is None else self.mask.to(device)
        return replace(self, lq=self.lq.to(device), hq=self.hq.to(device), mask=mask)

    def in_order(self, cfa: CFA | None) -> "Pair":
        """The pair with its mosaics in another Bayer order, for which it loses a 1-pixel border."""
        if cfa is None or self.cfa in (None, cfa):
            return self
        top, left = cfa_offset(self.cfa, cfa)
        height, width = self.lq.shape[1:]
        inner = (..., slice(top, height - top), slice(left, width - left))
        mask = None if self.mask is None else self.mask[inner]
        return replace(self, lq=self.lq[inner], hq=self.hq[inner], cfa=cfa, mask=mask)

    def in_domain(self, domain: Domain) -> tuple[Tensor, Tensor]:
        """The input and the target, each 1 x C x H x W, of a model that works in ``domain``.

        RGB becomes a mosaic as pseudo-raw. A mosaic becomes RGB by the DREUDC paper's ISP.
        """
        pair = self.in_order(domain.cfa)
        capture = pair.convert(pair.lq, domain.kind, domain)
        return capture, pair.convert(pair.hq, domain.output, domain)

    def convert(self, image: Tensor, kind: str, domain: Domain) -> Tensor:
        """An image that is stored as this pair's are, as a ``"raw"`` or ``"rgb"`` batch of one."""
        image = image[None]
        if image.shape[1] == 3:
            image = recode(image, self.encoding or domain.encoding, domain.encoding)
            if self.encoding == "reinhard" != domain.encoding:
                image = image.clamp(max=1)
            return domain.capture(image) if kind == "raw" else image
        gains = self.white_balance or domain.white_balance
        if kind == "rgb":
            rgb = Domain("raw", domain.encoding, self.cfa, gains).develop(image).clamp(0, 1)
            return (rgb * 255).round() / 255 if self.eight_bit else rgb
        ratios = [own / wanted for own, wanted in zip(gains, domain.white_balance, strict=True)]
        return image if ratios == [1, 1, 1] else white_balance(image, ratios, self.cfa)


@dataclass(frozen=True)
class PairSet:
    """A list of pairs, each of which is read only when it is asked for."""

    names: tuple[str, ...]
    readers: tuple[Callable[[], Pair], ...]

    @classmethod
    def of(cls, pairs: "Iterable[Pair] | PairSet") -> "PairSet":
        """Wrap pairs that are in memory."""
        if isinstance(pairs, PairSet):
            return pairs
        held = list(pairs)
        return cls(tuple(p.name for p in held), tuple(partial(_held, p) for p in held))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Pair:
        return self.readers[index]()

    def __iter__(self) -> Iterator[Pair]:
        return (read() for read in self.readers)

    def select(self, indices: Iterable[int]) -> "PairSet":
        """The pairs at these places."""
        chosen = list(indices)
        return PairSet(tuple(self.names[i] for i in chosen), tuple(self.readers[i] for i in chosen))

    def only(self, names: Iterable[str]) -> "PairSet":
        """The pairs of these names, in that order, or the pair of one name."""
        names = [names] if isinstance(names, str) else names
        places = {name: place for place, name in enumerate(self.names)}
        try:
            return self.select([places[name] for name in names])
        except KeyError as error:
            raise UDCError(f"The data set has no pair named {error.args[0]}.") from None


def _held(pair: Pair) -> Pair:
    """Unlike a lambda, this can be pickled for a data loader's workers."""
    return pair
