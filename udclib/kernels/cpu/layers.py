"""DREUDC's ends, and the steps between levels, as fused convolutions."""

import numpy as np
import torch
from torch import Tensor, nn

from udclib.kernels.cpu.cells import cells_to_image
from udclib.kernels.cpu.convolution import Convolution, compose, convolve
from udclib.kernels.cpu.maps import new_map, to_array, to_tensor, values
from udclib.kernels.cpu.weights import weights_of


def run_stem(embed: nn.Conv2d, stem: nn.Conv2d, cells: Tensor) -> Tensor:
    """``stem(embed(cells))``."""
    return to_tensor(convolve(convolve(to_array(cells), *weights_of(embed)), *weights_of(stem)))


def head_layers(
    head: nn.Conv2d, embed: nn.Conv2d, gain: Tensor
) -> tuple[Convolution, Convolution | None]:
    """``head`` and ``gain * embed``, unless that is zero."""
    weight, bias = (values(p[: head.out_channels]) * float(gain) for p in embed.parameters())
    shortcut = Convolution(weight, bias) if gain != 0 else None
    return Convolution(*weights_of(head)), shortcut


def run_head(head: nn.Conv2d, embed: nn.Conv2d, gain: Tensor, x: Tensor, cells: Tensor) -> Tensor:
    """``pixel_shuffle(head(x) + gain * embed(cells))``, contiguous."""
    last, shortcut = head_layers(head, embed, gain)
    out = last(to_array(x))
    if shortcut:
        shortcut(to_array(cells), out, out)
    image = new_map(len(x), head.out_channels // 4, 2 * x.shape[2], 2 * x.shape[3])
    return torch.from_numpy(cells_to_image(out, 2, image))


def down_layer(conv: nn.Conv2d) -> Convolution:
    """``conv`` and a pixel unshuffle."""
    return Convolution(*weights_of(conv), layout="unshuffle")


def run_down(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """``pixel_unshuffle(conv(x))``."""
    return to_tensor(down_layer(conv)(to_array(x)))


def up_layers(conv: nn.Conv2d, merge: nn.Conv2d) -> tuple[Convolution, Convolution]:
    """The two terms of `run_up`: ``merge`` folded into ``conv``, and its half for the skip."""
    for_x, for_skip = np.split(values(merge.weight), 2, axis=1)
    return Convolution(compose(for_x, values(conv.weight)), layout="shuffle"), Convolution(for_skip)


def run_up(conv: nn.Conv2d, merge: nn.Conv2d, x: Tensor, skip: Tensor) -> Tensor:
    """``merge(cat(pixel_shuffle(conv(x)), skip))``."""
    for_x, for_skip = up_layers(conv, merge)
    out = for_skip(to_array(skip))
    return to_tensor(for_x(to_array(x), out, out))
