"""The one record of what a network takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from torch import Tensor, nn

from udclib.errors import UDCError

InputKind = Literal["raw", "rgb", "rgb+raw"]
OutputKind = Literal["raw", "rgb"]
CHANNELS = {"raw": 1, "rgb": 3, "rgb+raw": 4}


@dataclass(frozen=True)
class NetworkSpec:
    """What a network takes and gives. A module declares it as its attribute ``spec``.

    Attributes:
        input: ``"rgb"`` is the *base*, the capture after the stages. ``"raw"`` is the base's
            mosaic. ``"rgb+raw"`` is the base with the sensor's own mosaic as a fourth channel.
        output: An image, or a mosaic.
        guide: Makes the network's second argument from the capture, both B x 3 x H x W.
        multiple: Frames are mirrored out until their sides are a multiple of this.
        reach: No output pixel depends on an input pixel further away than this. If it is given,
            large frames are run in strips of rows, with the same result.
        streams: The network cuts its own layers into strips, and takes an input in host memory
            while its weights are on a GPU.
    """

    input: InputKind = "rgb"
    output: OutputKind = "rgb"
    guide: Callable[[Tensor], Tensor] | None = None
    multiple: int = 1
    reach: int | None = None
    streams: bool = False

    def __post_init__(self) -> None:
        if self.input not in get_args(InputKind) or self.output not in get_args(OutputKind):
            raise UDCError(
                "A network takes 'rgb', 'raw' or 'rgb+raw', and gives 'rgb' or 'raw'; "
                f"not {self.input!r} and {self.output!r}."
            )
        if self.multiple < 1 or (self.reach or 0) < 0:
            raise UDCError("A network's multiple is at least 1, and its reach at least 0.")


def declared_spec(network: nn.Module | None) -> NetworkSpec | None:
    """The record that ``network`` declares, if it does."""
    match network:
        case nn.Module(spec=NetworkSpec() as spec):
            return spec
    return None
