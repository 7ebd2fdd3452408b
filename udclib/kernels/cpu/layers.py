"""DREUDC's ends and encoder, and the steps between levels, as fused convolutions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from udclib.kernels.cpu.convolution import compose, convolve
from udclib.kernels.cpu.maps import to_array, to_tensor, values
from udclib.kernels.cpu.weights import weights_of


def run_stem(embed: nn.Conv2d, stem: nn.Conv2d, cells: Tensor) -> Tensor:
    """``stem(embed(cells))``."""
    return to_tensor(convolve(convolve(to_array(cells), *weights_of(embed)), *weights_of(stem)))


def run_head(head: nn.Conv2d, embed: nn.Conv2d, gain: Tensor, x: Tensor, cells: Tensor) -> Tensor:
    """``pixel_shuffle(head(x) + gain * embed(cells))``, contiguous."""
    out = convolve(to_array(x), *weights_of(head), layout="shuffle_planar")
    if gain != 0:
        weight, bias = (values(p[: head.out_channels]) * float(gain) for p in embed.parameters())
        convolve(to_array(cells), weight, bias, layout="shuffle_planar", residual=out, out=out)
    return torch.from_numpy(out)


def run_down(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """``pixel_unshuffle(conv(x))``."""
    return to_tensor(convolve(to_array(x), *weights_of(conv), layout="unshuffle"))


def run_up(conv: nn.Conv2d, merge: nn.Conv2d, x: Tensor, skip: Tensor) -> Tensor:
    """``merge(cat(pixel_shuffle(conv(x)), skip))``, with ``merge`` folded into ``conv``."""
    for_x, for_skip = np.split(values(merge.weight), 2, axis=1)
    folded, out = compose(for_x, values(conv.weight)), convolve(to_array(skip), for_skip)
    return to_tensor(convolve(to_array(x), folded, layout="shuffle", residual=out, out=out))


def run_encoder_layers(layers: Any, cells: Tensor) -> Tensor:
    """A sequence of convolution, BatchNorm (folded in) and leaky ReLU, any number of times."""
    x, parts = to_array(cells), list(layers)
    for conv, norm, activation in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        scale = values(norm.weight) / np.sqrt(values(norm.running_var) + np.float32(norm.eps))
        shift = (values(conv.bias) - values(norm.running_mean)) * scale + values(norm.bias)
        options = {"stride": conv.stride[0], "slope": activation.negative_slope}
        x = convolve(x, values(conv.weight) * scale[:, None, None, None], shift, **options)
    return to_tensor(x)
