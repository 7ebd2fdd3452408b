"""DREUDC in its textbook form: NCHW, an FFT, LayerNorm by mean and variance, whole maps.

It does the work that the authors' code does, on our modules' weights. Like theirs, it needs a
mosaic whose sides are multiples of 64 (8 for a block).
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from udclib.blocks import FSAS, DREBlock
from udclib.models import DREUDC, DegradationEncoder


def like_authors(module: nn.Module) -> nn.Module:
    """The textbook form of an FSAS, DREBlock, DegradationEncoder or DREUDC; it shares weights."""
    return _Textbook(module).train(module.training)


class _Textbook(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        forms = {FSAS: _fsas, DREBlock: _block, DegradationEncoder: _encoder, DREUDC: _network}
        self.form = forms[type(module)]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.form(self.module, *inputs)


def _norm(layer: nn.LayerNorm, x: Tensor) -> Tensor:
    pixels = x.flatten(2).transpose(1, 2)
    centred = pixels - pixels.mean(-1, keepdim=True)
    deviation = (pixels.var(-1, keepdim=True, correction=0) + layer.eps).sqrt()
    return (centred / deviation * layer.weight + layer.bias).transpose(1, 2).reshape(x.shape)


def _fsas(attention: FSAS, x: Tensor) -> Tensor:
    q, k, v = attention.depthwise(attention.expand(x)).chunk(3, dim=1)
    q, k = (rearrange(t, "b c (h i) (w j) -> b c h w i j", i=8, j=8) for t in (q, k))
    precise = torch.promote_types(q.dtype, torch.float32)
    mixed = torch.fft.irfft2(torch.fft.rfft2(q.to(precise)) * torch.fft.rfft2(k.to(precise)))
    mixed = rearrange(mixed, "b c h w i j -> b c (h i) (w j)")
    return attention.project(v * _norm(attention.norm, mixed))


def _block(block: DREBlock, x: Tensor, y: Tensor | None = None) -> Tensor:
    attended = _fsas(block.attention, _norm(block.attention_norm, x))
    x = x + (attended if y is None else block.beta(y)[:, :, None, None] * attended)
    return x + block.contract(F.gelu(block.expand(_norm(block.feed_forward_norm, x))))


def _encoder(encoder: DegradationEncoder, image: Tensor) -> Tensor:
    return encoder.layers(F.pixel_unshuffle(image, 2)).mean((2, 3))


def _network(network: DREUDC, image: Tensor, y: Tensor | None = None) -> Tensor:
    if y is None and network.encoder is not None:
        y = _encoder(network.encoder, image)

    def stage(index: int, x: Tensor) -> Tensor:
        for block in network.stages[index]:
            x = _block(block, x, y)
        return x

    def up(index: int, x: Tensor, skip: Tensor) -> Tensor:
        layers = network.ups[index]
        return layers.merge(torch.cat([F.pixel_shuffle(layers.conv(x), 2), skip], dim=1))

    embedded = network.embed(F.pixel_unshuffle(image, 2))
    fine = stage(0, network.stem(embedded))
    middle = stage(1, F.pixel_unshuffle(network.downs[0].conv(fine), 2))
    coarse = stage(3, stage(2, F.pixel_unshuffle(network.downs[1].conv(middle), 2)))
    x = stage(5, up(1, stage(4, up(0, coarse, middle)), fine))
    shortcut = network.shortcut_gain * embedded[:, : network.out_channels]
    return F.pixel_shuffle(network.head(x) + shortcut, 2)
