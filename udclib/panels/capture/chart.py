"""A target to show on a monitor, which leaves no part of a calibration open."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError

_SIDES = range(256, 8193)
# The brightness of each field; the leaves in them span both sides of it. Black fields tell the
# veil from the level of black, and lit ones all around the edge tell the shading.
_FIELDS = np.array(
    [
        [0.5, 1.0, 1.0, 0.3, 0.0, 0.1, 0.3],
        [1.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0],
        [1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.3],
        [0.5, 1.0, 0.3, 0.1, 0.0, 1.0, 0.3],
    ]
)
_RECOGNISED = 0.75  # the correlation with the fields
_WHITE = 0.85  # in linear light: room for the reference's exposure


def make_chart(width: int = 1920, height: int = 1080, number: int = 1) -> np.ndarray:
    """A chart as 8-bit sRGB, H x W x 3: coloured dead leaves, and black fields with white dots.

    Each ``number`` has other leaves, and even numbers are upside down.
    """
    from PIL import Image, ImageDraw

    if width not in _SIDES or height not in _SIDES or number < 1:
        raise UDCError(
            f"A chart's sides are from {_SIDES[0]} to {_SIDES[-1]} pixels, and its number is 1 or "
            f"more, not {width}x{height} and {number}."
        )
    random, unit = np.random.default_rng(number), max(min(width, height) / 540, 1)
    count = round(width * height / unit**2 / 30)
    radii = unit * random.uniform(50.0**-2, 2.0**-2, count) ** -0.5  # the same at every scale
    centres = random.uniform(0, 1, (count, 2)) * (width, height)
    shades = random.uniform(0.25, 1, (count, 1)) * random.uniform(0.55, 1, (count, 3))
    leaves = Image.new("RGB", (width, height), (128, 128, 128))
    draw = ImageDraw.Draw(leaves)
    for (x, y), radius, shade in zip(centres, radii, (255 * shades).astype(int), strict=True):
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(shade))

    fields = _FIELDS if width >= height else _FIELDS.T
    rows, columns = (
        np.arange(n) * m // n for n, m in zip((height, width), fields.shape, strict=True)
    )
    brightness = fields[rows[:, None], columns].astype("f4")[..., None] ** (1 / 2.2)
    chart = np.asarray(leaves) * brightness
    # A dot in the dark draws the diffraction orders, as a lamp would.
    for field in np.argwhere(fields == 0):
        y, x = ((field + random.uniform(0.3, 0.7, 2)) / fields.shape * (height, width)).astype(int)
        chart[y : y + round(4 * unit), x : x + round(4 * unit)] = 255
    chart = (chart * _WHITE ** (1 / 2.2)).round().astype(np.uint8)
    return chart if number % 2 else chart[::-1, ::-1].copy()


def shows_chart(scene: Tensor) -> bool:
    """Whether linear light, 1 x 3 x H x W, is a chart that roughly fills the frame."""
    fields = torch.from_numpy(_FIELDS if scene.shape[3] >= scene.shape[2] else _FIELDS.T.copy())
    seen = F.adaptive_avg_pool2d(scene.mean(1), (len(fields), fields.shape[1])).flatten()
    turned = [fields.flip(axes).flatten() for axes in ((), (0,), (1,), (0, 1))]
    return bool(torch.corrcoef(torch.stack([seen, *turned]))[0, 1:].max() > _RECOGNISED)
