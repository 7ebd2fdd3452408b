"""SGSFormer as its equations read: NCHW, whole maps, one top-k branch after another.

No code was released with the paper, so this stands in for it as the baseline. It shares only the
weights with the library's modules, which also makes it their oracle in the tests.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tests.oracles.topk import literal_topk_attention
from udclib.blocks import CAAB, GDFN, MFFN, MGFN, MSFN, GuideTransform, Refine, TransformerBlock
from udclib.blocks.attention import ChannelAttention
from udclib.models import SGSFormer


class Literal(nn.Module):
    """The literal form of SGSFormer or of one of its blocks, on that module's weights."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *maps: Tensor) -> Tensor:
        return run(self.module, *(x.contiguous() for x in maps))


def run(module: nn.Module, *maps: Tensor | None) -> Tensor:
    for kind, function in FORMS:
        if isinstance(module, kind):
            return function(module, *maps)
    raise TypeError(f"{type(module).__name__} has no literal form")


def norm(m: nn.LayerNorm, x: Tensor) -> Tensor:
    x = x - x.mean(1, keepdim=True)
    x = x / (x.square().mean(1, keepdim=True) + m.eps).sqrt()
    return x * m.weight[:, None, None] + m.bias[:, None, None]


def attention(m: ChannelAttention, x: Tensor, guide: Tensor | None = None) -> Tensor:
    (query, key), value = m.query_key(x).chunk(2, 1), m.value(x)
    if m.self_guide is not None:
        guide = m.self_guide(x)
    elif not m.takes_guide:
        guide = None
    elif m.fusion != "multiply":
        key = fuse(m.fuse_key, key, guide) if m.guide_keys else key
        value, guide = fuse(m.fuse_value, value, guide), None
    weights = m.temperature, m.project.weight.flatten(1), m.blend, m.counts
    return literal_topk_attention(query, key, value, *weights, guide, m.guide_keys)


def fuse(m: nn.Module, x: Tensor, guide: Tensor) -> Tensor:
    if m.kind == "conv":
        for_x, for_guide = m.conv.weight.chunk(2, 1)
        return F.conv2d(x, for_x) + F.conv2d(guide, for_guide)
    if m.kind == "linear":
        return (m.weight * torch.stack([x, guide], 1)).sum(1)
    if m.kind == "dot":
        heads = zip(x.chunk(m.heads, 1), guide.chunk(m.heads, 1), strict=True)
        return torch.cat([a * (a * b).sum(1, True) / a.shape[1] ** 0.5 for a, b in heads], 1)
    return x + guide


def mffn(m: MFFN, x: Tensor) -> Tensor:
    return m.project(torch.cat([conv(m.expand(x)).relu() for conv in (m.fine, m.coarse)], 1))


def msfn(m: MSFN, x: Tensor) -> Tensor:
    p, q = m.fine(m.expand(x)).relu(), m.coarse(m.expand(x)).relu()
    fine = m.fine_again(torch.cat([p, q], 1)).relu()
    return m.project(torch.cat([fine, m.coarse_again(torch.cat([q, p], 1)).relu()], 1))


def gdfn(m: GDFN, x: Tensor) -> Tensor:
    main, gate = m.expand(x).chunk(2, 1)
    return m.project(F.gelu(main) * gate)


def mgfn(m: MGFN, x: Tensor) -> Tensor:
    p, q = m.fine(x).relu(), m.coarse(x).relu()
    fine = m.fine_again(torch.cat([p, q], 1)).relu()
    coarse = m.coarse_again(torch.cat([q, p], 1)).relu()
    return m.project(F.gelu(m.main(x)) * m.merge(torch.cat([fine, coarse], 1)))


def transformer(m: TransformerBlock, x: Tensor, guide: Tensor | None = None) -> Tensor:
    x = x + attention(m.attention, norm(m.attention_norm, x), guide)
    return x + run(m.feed_forward, norm(m.feed_forward_norm, x))


def caab(m: CAAB, x: Tensor, guide: Tensor | None = None) -> Tensor:
    features = m.expand(F.gelu(m.reduce(x)))
    gate = m.excite(m.squeeze(features.mean((2, 3))).relu()).sigmoid()
    return x + features * gate[:, :, None, None]


def guide_transform(m: GuideTransform, x: Tensor) -> Tensor:
    return m.gate(x).sigmoid() * m.second(m.first(x)) + x


def refine(m: Refine, *maps: Tensor) -> Tensor:
    parts = [maps[0], *(conv(x) for conv, x in zip(m.projections, maps[1:], strict=True))]
    total = parts.pop()
    while parts:
        total = F.interpolate(total, scale_factor=2.0) + parts.pop()
    return caab(m.caab, total)


def network(m: SGSFormer, image: Tensor, guide: Tensor) -> Tensor:
    cell, (height, width) = m.config.unshuffle, image.shape[2:]
    padding = (0, -width % (16 * cell), 0, -height % (16 * cell))

    def enter(stem: nn.Module, x: Tensor) -> Tensor:
        return stem.conv(F.pixel_unshuffle(F.pad(x, padding, mode="reflect"), cell))

    guides = [None] * 4
    if m.config.guided:
        features = [enter(m.guide_stem, guide)]
        for down in m.guide_downs:
            features.append(F.pixel_unshuffle(down.conv(features[-1]), 2))
        guides = [guide_transform(m.guide_transforms[i], features[i]) for i in range(4)]
    x, skips, decoded = enter(m.stem, image), [], []
    for level in range(4):
        for block in m.encoders[level]:
            x = run(block, x, guides[level])
        skips.append(x)
        x = F.pixel_unshuffle(m.downs[level].conv(x), 2)
    for block in m.latent:
        x = transformer(block, x)
    for level in (3, 2, 1, 0):
        up = m.ups[level]
        x = up.merge(torch.cat([F.pixel_shuffle(up.conv(x), 2), skips.pop()], 1))
        for block in m.decoders[level]:
            x = transformer(block, x, guides[level])
        decoded.insert(0, x)
    correction = F.pixel_shuffle(m.head.conv(refine(m.refine, *decoded)), cell)
    return image + correction[:, :, :height, :width]


FORMS = (
    (SGSFormer, network),
    (TransformerBlock, transformer),
    (ChannelAttention, attention),
    (GDFN, gdfn),
    (MGFN, mgfn),
    (MFFN, mffn),
    (MSFN, msfn),
    (CAAB, caab),
    (GuideTransform, guide_transform),
    (Refine, refine),
)
