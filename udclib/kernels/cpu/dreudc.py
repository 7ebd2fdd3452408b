"""DREUDC and its encoder as chains of streams, from the image to the result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from udclib.kernels.cpu.cells import cells_to_image, image_to_cells
from udclib.kernels.cpu.convolution import Convolution
from udclib.kernels.cpu.dre_block import stream_dre_block
from udclib.kernels.cpu.layers import down_layer, head_layers, up_layers
from udclib.kernels.cpu.maps import Array, new_map, values
from udclib.kernels.cpu.streaming import Stream, band_rows
from udclib.kernels.cpu.weights import weights_of
from udclib.kernels.progress import report


def run_dreudc(
    network: Any, image: Tensor, y: Tensor | None, rows: Tensor, columns: Tensor
) -> Tensor:
    """What a ``DREUDC`` makes of ``image``, which is padded by taking ``rows`` and ``columns``."""
    batch, _, height, width = image.shape
    out = new_map(batch, network.out_channels // 4, height, width)
    head, shortcut = head_layers(network.head, network.embed, network.shortcut_gain)
    for index in range(batch):
        cells = _cells(image[index, None], rows, columns)
        x = cells.convolved(Convolution(*weights_of(network.embed)))
        x, skips = x.convolved(Convolution(*weights_of(network.stem))), []
        for level, stage in enumerate(network.stages):
            if level in (1, 2):
                skips.append(x)
                x = x.convolved(down_layer(network.downs[level - 1].conv))
            elif level in (4, 5):
                enlarge, merge = up_layers(
                    network.ups[level - 4].conv, network.ups[level - 4].merge
                )
                x = x.convolved(enlarge, plus=skips.pop().convolved(merge))
            for block in stage:
                beta = block.attention_scale(image, y)
                x = stream_dre_block(block, x, None if beta is None else beta[index, None])
        x = x.convolved(head, plus=cells.convolved(shortcut) if shortcut else None)
        for start, band in x.bands():
            cells_to_image(band[None], 2, out[index, None], 2 * start)
            report(len(band) / (batch * x.shape[0]))
    return torch.from_numpy(out)


def run_encoder(layers: Any, image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The mean of a sequence of convolution, BatchNorm and leaky ReLU, any number of times."""
    parts, folded = list(layers), []
    for conv, norm, activation in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        scale = values(norm.weight) / np.sqrt(values(norm.running_var) + np.float32(norm.eps))
        shift = (values(conv.bias) - values(norm.running_mean)) * scale + values(norm.bias)
        options = {"stride": conv.stride[0], "slope": activation.negative_slope}
        folded.append(
            Convolution(values(conv.weight) * scale[:, None, None, None], shift, **options)
        )
    means = []
    for one in image.split(1):
        x = _cells(one, rows, columns)
        for layer in folded:
            x = x.convolved(layer)
        total = sum(band.sum(0).sum(0, np.float64) for _, band in x.bands())
        means.append(total / (x.shape[0] * x.shape[1]))
    return torch.from_numpy(np.array(means, np.float32))


def _cells(image: Tensor, rows: Tensor, columns: Tensor) -> Stream:
    def fill(start: int, out: Array) -> None:
        image_to_cells(image, rows[2 * start : 2 * (start + len(out))], columns, 2, out[None])

    image = image.float()
    shape = len(rows) // 2, len(columns) // 2, 4 * image.shape[1]
    return Stream(shape, fill, band_rows(len(columns)) // 2, 1)
