"""Seeded inputs for each fused operation, with its literal, plain and Triton forms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tests.oracles.topk import literal_topk_attention
from udclib.kernels.fsas import plain_fsas_core
from udclib.kernels.topk_attention import folded_topk_attention

Shape = tuple[int, int, int, int]


@dataclass
class Case:
    """Each form takes ``maps`` (in the dtype under test) and ``parameters`` (fp32) by name."""

    maps: dict[str, Tensor]
    parameters: dict[str, Tensor]
    literal: Callable[..., Tensor]
    plain: Callable[..., Tensor]
    triton: Callable[..., Tensor]

    def inputs(self, device: str, dtype: torch.dtype) -> dict[str, Tensor]:
        maps = {name: x.to(device, dtype, copy=True) for name, x in self.maps.items()}
        parameters = {name: x.to(device, copy=True) for name, x in self.parameters.items()}
        return {name: x.requires_grad_() for name, x in (maps | parameters).items()}


def random_map(shape: Shape) -> Tensor:
    """Channels-last noise. Channels have means of their own, so that they correlate."""
    batch, channels, height, width = shape
    noise = torch.randn(batch, height, width, channels) + torch.randn(batch, 1, 1, channels)
    return noise.permute(0, 3, 1, 2)


def topk(shape: Shape, heads: int, mode: str = "sparse", degenerate: bool = False) -> Case:
    """``mode`` is light, sparse, dense or plain. ``degenerate`` adds ties and zero channels."""
    from udclib.kernels.cuda.topk import triton_topk_attention

    torch.manual_seed(0)
    dim = shape[1]
    # Blocks pass channel slices of one map, as the light and dense cases do here.
    maps = {name: random_map(shape) for name in ("query", "key", "value")}
    if mode in ("light", "dense"):
        maps = {"qkv": torch.cat(list(maps.values()), 1)}
    parameters = {"temperature": 1 + 3 * torch.rand(heads), "projection": torch.randn(dim, dim) / 4}
    settings: dict = {"guide_keys": mode in ("sparse", "dense")}
    if mode != "plain":
        maps |= {"guide": random_map(shape), "residual": random_map(shape)}
    if mode == "light":
        maps["residual"] = maps["residual"].contiguous()
    if mode in ("light", "sparse"):
        parameters["blend"] = torch.randn(4)
        settings["counts"] = [max(1, dim // heads * n // (n + 1)) for n in (1, 2, 3, 4)]
    if degenerate:
        query, key, value = maps["query"], maps["key"], maps["value"]
        query[:, 1], key[:, -2], value[:, 3] = 0, 0, 0
        key[:, 0, 1:], key[:, 0, :, 1:] = 0, 0  # one pixel: ties hold in any order of summing
        for tied in key, maps["guide"]:
            tied[:, 2 : dim // heads - 2] = tied[:, :1]

    def form(function: Callable[..., Tensor], qkv: Tensor | None = None, **others: Tensor):
        return function(*(() if qkv is None else qkv.chunk(3, 1)), **others, **settings)

    forms = literal_topk_attention, folded_topk_attention, triton_topk_attention
    return Case(maps, parameters, *(partial(form, function) for function in forms))


def fsas(shape: Shape, degenerate: bool = False) -> Case:
    """``shape`` is the result's. ``degenerate`` adds a zero channel and a black corner."""
    from udclib.kernels.cuda.fsas import depthwise_fsas_core

    torch.manual_seed(0)
    batch, dim, height, width = shape
    hidden = random_map((batch, 3 * dim, height, width))
    if degenerate:
        hidden[:, 1], hidden[:, : 2 * dim, :9, :9] = 0, 0
    parameters = {"filters": torch.randn(3 * dim, 1, 3, 3) / 3} | _affine(dim)

    def form(core: Callable[..., Tensor], hidden: Tensor, filters: Tensor, **affine: Tensor):
        return core(F.conv2d(hidden, filters, padding=1, groups=3 * dim), **affine)

    literal, plain = partial(form, _fft_fsas_core), partial(form, plain_fsas_core)
    return Case({"hidden": hidden}, parameters, literal, plain, depthwise_fsas_core)


def norm(shape: Shape) -> Case:
    from udclib.kernels.cuda.norm import channel_norm

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x.permute(0, 2, 3, 1), weight.shape, weight, bias).permute(0, 3, 1, 2)

    torch.manual_seed(0)
    return Case({"x": random_map(shape)}, _affine(shape[1]), _literal_norm, plain, channel_norm)


def depthwise(shape: Shape, size: int) -> Case:
    from udclib.kernels.cuda.depthwise_layer import depthwise_convolution

    def plain(x: Tensor, filters: Tensor) -> Tensor:
        return F.conv2d(x, filters, padding=size // 2, groups=shape[1])

    def literal(x: Tensor, filters: Tensor) -> Tensor:
        return plain(x.contiguous(), filters)

    torch.manual_seed(0)
    filters = {"filters": torch.randn(shape[1], 1, size, size) / size}
    return Case({"x": random_map(shape)}, filters, literal, plain, depthwise_convolution)


def _affine(dim: int) -> dict[str, Tensor]:
    return {"weight": torch.randn(dim), "bias": torch.randn(dim)}


def _literal_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    standard = (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    return standard * weight[:, None, None] + bias[:, None, None]


def _fft_fsas_core(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    height, width = hidden.shape[2:]
    q, k, v = hidden.to(weight.dtype).chunk(3, 1)

    def spectra(x: Tensor) -> Tensor:
        x = F.pad(x, (0, -width % 8, 0, -height % 8))
        return torch.fft.rfft2(x.unfold(2, 8, 8).unfold(3, 8, 8))

    patches = torch.fft.irfft2(spectra(q) * spectra(k), s=(8, 8))
    mixed = patches.transpose(3, 4).flatten(4).flatten(2, 3)[:, :, :height, :width]
    return _literal_norm(mixed, weight, bias) * v
