"""How a frame relates to the one that its panel was measured on, and the way there and back."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError

Size = tuple[int, int]


@dataclass(frozen=True)
class Turn:
    """One of the eight ways to store a picture: its axes are swapped first, and then flipped."""

    swapped: bool = False
    flips: tuple[int, ...] = ()

    @property
    def is_mirrored(self) -> bool:
        """Whether writing would read backwards."""
        return (self.swapped + len(self.flips)) % 2 == 1

    def apply(self, image: Tensor) -> Tensor:
        """From the measured orientation to the stored one."""
        image = image.mT if self.swapped else image
        return image.flip(self.flips) if self.flips else image

    def undo(self, image: Tensor) -> Tensor:
        """From the stored orientation to the measured one."""
        image = image.flip(self.flips) if self.flips else image
        return image.mT if self.swapped else image


#: What was done to the measured frame, by the words of ``frame=``. The mirror comes last.
TURNS = {
    "unturned": Turn(),
    "mirrored": Turn(False, (-1,)),
    "upside-down": Turn(False, (-2, -1)),
    "upside-down,mirrored": Turn(False, (-2,)),
    "turned-left": Turn(True, (-2,)),
    "turned-left,mirrored": Turn(True, (-2, -1)),
    "turned-right": Turn(True, (-1,)),
    "turned-right,mirrored": Turn(True, ()),
}
#: How a picture is stored, against how it is shown, by its EXIF orientation.
EXIF_TURNS = {
    5: TURNS["turned-right,mirrored"],
    6: TURNS["turned-left"],
    7: TURNS["turned-left,mirrored"],
    8: TURNS["turned-right"],
}
EXTENTS = ("resized", "crop")


@dataclass(frozen=True)
class Framing:
    """A frame is the measured one, cut to a window, resized, and turned.

    Attributes:
        turn: How it is stored.
        window: The height and width that it covers, in measured pixels; None for a crop from
            nobody knows where, whose pixels are the measured ones.
        corner: The window's top and left.
        scale: Measured pixels across one of the frame's.
    """

    turn: Turn = Turn()
    window: Size | None = None
    corner: Size = (0, 0)
    scale: float = 1.0

    def __str__(self) -> str:
        """The value of ``frame=`` that says this."""
        turn = next(words for words, turn in TURNS.items() if turn == self.turn)
        extent = "crop" if self.window is None else "resized" * (self.scale != 1)
        return ",".join(filter(None, [extent, "" if extent and turn == "unturned" else turn]))

    def in_words(self) -> str:
        """For a notice."""
        return (
            (str(self) if str(self) != "unturned" else "cut").replace(",", ", ").replace("-", " ")
        )

    def is_direct(self, measured: Size | None) -> bool:
        """Whether a model takes the frame as it is."""
        return self.turn == Turn() and self.scale == 1 and self.window in (None, measured)

    def into(self, light: Tensor, measured: Size | None) -> Tensor:
        """A frame as the measured one. What lies outside its window is filled from its edges."""
        light = self.turn.undo(light)
        if self.window is None:
            return light.contiguous()
        assert measured is not None
        (top, left), (height, width) = self.corner, self.window
        margins = left, measured[1] - width - left, top, measured[0] - height - top
        if self.scale > 1:  # enlarging and shrinking back both blur, so sharpen by as much
            light = 2 * light - _resized(_resized(light, self.window), light.shape[-2:])
        light = _resized(light, self.window)
        return F.pad(light, margins, mode="replicate") if any(margins) else light.contiguous()

    def back(self, restored: Tensor, light: Tensor) -> Tensor:
        """The inverse of :meth:`into`, for what has been ``restored`` from the frame ``light``."""
        if self.window is None:
            return self.turn.apply(restored)
        (top, left), (height, width) = self.corner, self.window
        restored = self.turn.apply(restored[..., top : top + height, left : left + width])
        if self.scale >= 1:
            return _resized(restored, light.shape[-2:])
        # The frame has finer detail than the measured one could hold.
        coarse = _resized(light, restored.shape[-2:])
        gain = restored.mean((2, 3), True) / coarse.mean((2, 3), True).clamp(min=1e-4)
        return _resized(restored - gain * coarse, light.shape[-2:]).addcmul_(light, gain)


AS_IT_IS = (Framing(),)


def _resized(image: Tensor, size: tuple[int, ...]) -> Tensor:
    if image.shape[-2:] == size:
        return image
    return F.interpolate(image, size, mode="bicubic", antialias=True)


def parse_frame(text: str) -> tuple[str | None, Turn | None]:
    """The extent and the turn that a value of ``frame=`` states. None leaves one open."""
    words = str(text).replace(",", " ").split()
    if words == ["auto"]:
        return None, None
    extents = [word for word in words if word in EXTENTS]
    turned = sorted((word for word in words if word not in EXTENTS), key="mirrored".__eq__)
    turn = TURNS.get(",".join(turned) or "unturned")
    if turn is None or len(extents) > 1 or not words:
        raise UDCError(
            f"Unknown frame {text!r}. Say auto, or any of: resized or crop; unturned, turned-left, "
            "turned-right or upside-down; mirrored. For example: resized,mirrored"
        )
    return (extents[0] if extents else None), turn
