"""Named ways of scoring. A score means nothing without its protocol."""

from dataclasses import dataclass
from typing import Literal

from udclib.errors import UDCError


@dataclass(frozen=True)
class Protocol:
    """How images are scored. Under each, they are clipped to [0, 1] and scored one by one.

    :param eight_bit: Round to 8 bits first, as if saved to a file.
    :param ssim_range: The ``data_range`` of SSIM. The images' true range is 1.
    :param border: Pixels to leave out at each edge of the frame.
    :param lpips_backbone: The network that LPIPS runs on.
    """

    name: str
    eight_bit: bool = False
    ssim_range: float = 1.0
    border: int = 0
    lpips_backbone: Literal["vgg", "alex"] = "vgg"

    def describe(self, lpips: bool = False) -> str:
        """The protocol in one line, to print beside its scores."""
        parts = [
            "rounded to 8 bits" if self.eight_bit else "unrounded floats",
            "clipped to [0, 1]",
            f"SSIM range {self.ssim_range:g}" + " (inflated)" * (self.ssim_range > 1),
            f"border of {self.border} px left out" if self.border else "no border left out",
        ]
        if lpips:
            parts.append("LPIPS on " + {"vgg": "VGG16", "alex": "AlexNet"}[self.lpips_backbone])
        return f"{self.name}: {', '.join(parts)}"


#: ``"papers"`` reproduces the scale of the published UDC tables, whose SSIM is inflated.
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("standard"),
        Protocol("8bit", eight_bit=True),
        Protocol("papers", ssim_range=2.0, lpips_backbone="alex"),
    )
}


def as_protocol(protocol: Protocol | str) -> Protocol:
    """Look up a name in :data:`PROTOCOLS`."""
    if isinstance(protocol, Protocol):
        return protocol
    if protocol not in PROTOCOLS:
        raise UDCError(f"Unknown protocol {protocol!r}. Choose {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[protocol]
