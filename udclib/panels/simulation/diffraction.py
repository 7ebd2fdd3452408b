"""The diffraction pattern of a random display, in the colours that a camera records.

A pupil spans dozens of a display's pixels, so ``|FT(aperture * layout)| ** 2`` is a lattice of
sharp orders, whose strengths are the power spectrum of one cell of the layout. The lattice grows
with the wavelength, which draws each order out into a rainbow.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.draws import Draws

_CELL_SAMPLES = 64
_MAX_ORDER = 20
_NANOMETRES = torch.linspace(415, 675, 53)
_GREEN = 530.0


def random_cell(draws: Draws, feature: float, stripes: bool) -> Tensor:
    """One repeat of a layout: the share of the light's amplitude that passes at each point.

    :param feature: The typical width of a subpixel or an opening, as a share of the cell's.
    :param stripes: Wires in one direction, and nothing else.
    """
    places = (torch.arange(_CELL_SAMPLES) + 0.5) / _CELL_SAMPLES

    def around(centre: float) -> Tensor:
        return (places - centre + 0.5) % 1 - 0.5

    def inside(distance: Tensor, half_width: float) -> Tensor:
        return ((half_width - distance) * _CELL_SAMPLES + 0.5).clamp(0, 1)

    shapes = torch.zeros(_CELL_SAMPLES, _CELL_SAMPLES)
    on_grid = draws.chance(0.6)  # subpixels mostly sit at a cell's corners and middles
    for _ in range(0 if stripes else draws.randint(1, 4)):
        y, x = (around(draws.randrange(4) / 4 if on_grid else draws.random()) for _ in "yx")
        y, x = y[:, None] * draws.log_uniform(0.7, 1.4), x.expand_as(shapes)
        if draws.chance(0.25):
            y, x = (y + x) / math.sqrt(2), (y - x) / math.sqrt(2)
        distance = torch.hypot(y, x) if draws.chance(0.55) else torch.maximum(y.abs(), x.abs())
        shapes = shapes.maximum(inside(distance, min(feature * draws.uniform(0.3, 0.7), 0.4)))
    cell = shapes if not stripes and draws.chance(0.4) else 1 - shapes  # openings, or obstacles
    for _ in range(draws.randint(1, 3) if stripes else draws.randint(0, 3)):
        half_width = feature * (draws.uniform(0.15, 0.3) if stripes else draws.uniform(0.03, 0.15))
        wire = 1 - inside(around(draws.random()).abs(), half_width) * draws.uniform(0.4, 0.95)
        cell = cell * (wire if stripes or draws.chance(0.5) else wire[:, None])
    return cell.mT if draws.chance(0.5) else cell


def random_colours(draws: Draws) -> Tensor:
    """How much each wavelength adds to red, green and blue under a random lamp; rows sum to 1.

    The camera's colour matrix makes some of them negative, which is what saturates the rainbows.
    """

    def band(centre: float, width: float) -> Tensor:
        return torch.exp(-0.5 * ((_NANOMETRES - centre) / width).square().clamp(max=40))

    kind = draws.random()
    if kind < 0.5:  # a white LED: a blue spike and a phosphor
        lamp = draws.uniform(0.4, 2) * band(450, 10) + band(draws.uniform(555, 605), 52)
    elif kind < 0.65:  # a fluorescent tube
        lamp = 0.08 + 0.7 * band(436, 5) + 0.3 * band(488, 7) + band(545, 6) + band(612, 6)
    else:  # daylight, or a filament
        lamp = (_NANOMETRES / _GREEN) ** draws.uniform(-1, 4)
    filters = [band(draws.gauss(peak, 5), draws.uniform(26, 38)) for peak in (605, 532, 462)]
    sensed = F.normalize(torch.stack(filters) * lamp, p=1)
    mixing = torch.tensor([[0.7, -0.6, -0.1], [-0.25, 0.55, -0.3], [0.0, -0.6, 0.6]])
    return sensed + draws.uniform(0, 1) * mixing @ sensed


def diffracted_light(cell: Tensor, lattice: Tensor, colours: Tensor, reach: int) -> Tensor:
    """All orders but the zeroth, 3 x n x n with n = 2 ``reach`` + 1. With no end, each sums to 1.

    :param lattice: 2 x 2; its columns are the steps (y, x) in pixels from one order to the next,
        down and along, in green light.
    :param colours: From `random_colours`.
    """
    numbers = torch.arange(-_MAX_ORDER, _MAX_ORDER + 1)
    power = torch.fft.fft2(cell - cell.mean()).abs().square()[numbers[:, None], numbers].flatten()
    power = F.normalize(power, p=1, dim=0)
    places = lattice @ torch.cartesian_prod(numbers, numbers).T.float()
    matter = (power > 1e-6) & (places.abs().amax(0) < reach * _GREEN / _NANOMETRES[0])
    places = (places[:, matter, None] * (_NANOMETRES / _GREEN)).flatten(1)
    light = (power[matter, None] * colours[:, None]).flatten(1)
    # The pattern fades out before the square's edge, which would otherwise show.
    light = light * (4 * (1 - torch.hypot(*places) / reach)).clamp(0, 1)

    side = 2 * reach + 1
    places = (places + reach).clamp(0, side - 1.001)
    (row, column), (down, along) = places.long(), places.frac()
    pattern = torch.zeros(3, side * side)
    for y, y_share in ((row, 1 - down), (row + 1, down)):
        for x, x_share in ((column, 1 - along), (column + 1, along)):
            pattern.index_add_(1, y * side + x, light * (y_share * x_share))
    return pattern.view(3, side, side)
