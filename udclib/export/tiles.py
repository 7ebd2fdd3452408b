"""DREUDC in two graphs: what needs the whole frame, and a network for one tile."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.kernels.fsas import PATCH
from udclib.models import DREUDC
from udclib.models.dreudc import CELL_MULTIPLE
from udclib.models.packing import pack_cells
from udclib.models.spec import CHANNELS
from udclib.zoo import Restorer

#: Tiles start at multiples of this many pixels, so that their patches are the frame's.
MULTIPLE = 2 * CELL_MULTIPLE


class WholeFrame(nn.Module):
    """The stages and the encoder. The frame is padded to a ``MULTIPLE``, as DREUDC pads it."""

    def __init__(self, model: Restorer) -> None:
        super().__init__()
        self.model, self.network = model, _network_of(model)
        self.outputs = ["prepared", *(["representation"] if self.network.encoder else [])]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        prepared, network = self.model.prepare(x), self.network
        padded = F.pixel_shuffle(pack_cells(network.embed, prepared, CELL_MULTIPLE), 2)
        if network.encoder is None:
            return (padded,)
        return padded, network.encoder(prepared[:, : CHANNELS[network.config.input]])


class Tile(nn.Module):
    """The network on a part of what `WholeFrame` gives, with the whole frame's representation."""

    def __init__(self, model: Restorer) -> None:
        super().__init__()
        self.model = model

    def forward(self, prepared: Tensor, representation: Tensor | None = None) -> Tensor:
        network = _network_of(self.model)
        with network.register_forward_pre_hook(lambda _, given: (*given, representation)):
            return self.model.refine(prepared)


def margin_of(model: Restorer) -> int:
    """How far from a cut a tile's result can differ from the whole frame's, up to a `MULTIPLE`."""
    reach = 1  # in cells of the present level, going back from the head
    for level, depth in reversed(list(enumerate(_network_of(model).config.depths))):
        for _ in range(depth):
            reach = math.ceil(reach / PATCH) * PATCH + 1
        if level in (4, 5):
            reach = math.ceil(reach / 2) + 1
        elif level in (1, 2):
            reach = 2 * reach + 1
    return math.ceil(2 * (reach + 1) / MULTIPLE) * MULTIPLE


def fit_tile(model: Restorer, tile: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The ``tile``, but no larger than the padded ``frame``. Both are height and width."""
    margin, padded = margin_of(model), [math.ceil(side / MULTIPLE) * MULTIPLE for side in frame]
    height, width = map(min, tile, padded)
    for side, whole in zip((height, width), padded, strict=True):
        if side % MULTIPLE or (side < whole and side <= 2 * margin):
            raise UDCError(
                f"A tile's sides must be multiples of {MULTIPLE}, and at least "
                f"{2 * margin + MULTIPLE}: this network looks {margin} pixels each way."
            )
    return height, width


def _network_of(model: Restorer) -> DREUDC:
    if not isinstance(model.network, DREUDC):
        raise UDCError("Only DREUDC exports in tiles. Leave --tile (tile=) out.")
    return model.network
