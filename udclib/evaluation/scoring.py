"""Score one image under a protocol, on the whole frame or on part of it."""

import os
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.evaluation.metrics import SSIM_RADIUS, as_comparable, psnr, ssim_map
from udclib.evaluation.perceptual import DISTS, LPIPS
from udclib.evaluation.protocols import Protocol, as_protocol
from udclib.kernels.strips import row_slices

METRICS = ("psnr", "ssim", "lpips", "dists")


class Scorer:
    """Call it with an image and its ground truth to get a value for each of ``metrics``.

    :param metrics: Any of ``"psnr"``, ``"ssim"``, ``"lpips"`` and ``"dists"``, as a list or
        as text with commas.
    :param match_gain: First scale each channel of the image by the least-squares gain to the
        truth, for pairs that differ in exposure.
    :param vgg_weights: A local file, for LPIPS and DISTS offline.
    :param alexnet_weights: The same for a protocol whose LPIPS runs on AlexNet.
    """

    def __init__(
        self,
        protocol: Protocol | str = "standard",
        metrics: Sequence[str] = ("psnr", "ssim"),
        *,
        match_gain: bool = False,
        vgg_weights: str | os.PathLike[str] | None = None,
        alexnet_weights: str | os.PathLike[str] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if isinstance(metrics, str):
            metrics = metrics.lower().replace(",", " ").split()
        if not metrics or not set(metrics) <= set(METRICS):
            raise UDCError(f"The metrics must be a list from {', '.join(METRICS)}, not {metrics}.")
        self.protocol, self.metrics = as_protocol(protocol), tuple(dict.fromkeys(metrics))
        self.match_gain, self.device = match_gain, device
        self._networks: dict[str, torch.nn.Module] = {}
        if "lpips" in metrics:
            backbone = self.protocol.lpips_backbone
            weights = vgg_weights if backbone == "vgg" else alexnet_weights
            self._networks["lpips"] = LPIPS(backbone, weights).to(device)
        if "dists" in metrics:
            self._networks["dists"] = DISTS(vgg_weights).to(device)

    def describe(self) -> str:
        """The protocol and the options that change the scores, in one line."""
        gain = "; a gain per channel fitted to the truth" * self.match_gain
        return self.protocol.describe("lpips" in self.metrics) + gain

    @torch.no_grad()
    def __call__(
        self, image: Tensor, truth: Tensor, mask: Tensor | None = None
    ) -> dict[str, float]:
        """Score C x H x W floats, only where the H x W booleans of ``mask`` are true if given.

        A rectangular mask gives the scores of that crop. SSIM counts the windows that lie wholly
        inside the mask. LPIPS and DISTS see its bounding box, with the truth outside the mask.
        """
        image, truth = as_comparable(image[None].to(self.device), truth[None].to(self.device))
        box, mask = self._area(mask, truth.shape[2:])
        image, truth = image[box].clamp(0, 1), truth[box].clamp(0, 1)
        if self.match_gain:
            image = with_matched_gain(image, truth, mask)
        if self.protocol.eight_bit:
            image, truth = ((x * 255).round() / 255 for x in (image, truth))
        if mask is not None:
            image = torch.where(mask, image, truth)
        return {name: self._score(name, image, truth, mask).item() for name in self.metrics}

    def _score(self, name: str, image: Tensor, truth: Tensor, mask: Tensor | None) -> Tensor:
        if name == "psnr":
            share = 1.0 if mask is None else mask.float().mean().item()
            return psnr(image, truth, data_range=share**0.5)  # the error is 0 outside the mask
        if name == "ssim":
            return _ssim_in_strips(image, truth, mask, self.protocol.ssim_range)
        return self._networks[name](image.float(), truth.float())

    def _area(self, mask: Tensor | None, size: torch.Size) -> tuple[tuple, Tensor | None]:
        """The bounding box of what is scored, and the mask within it unless it is full."""
        border = self.protocol.border
        if mask is None and not border:
            return (...,), None
        if mask is not None and mask.shape != size:
            raise UDCError(f"The mask is {tuple(mask.shape)}, but the image is {tuple(size)}.")
        scored = torch.zeros(size, dtype=torch.bool, device=self.device)
        inner = tuple(slice(border, max(side - border, 0)) for side in size)
        scored[inner] = True if mask is None else mask[inner].to(scored)
        if not scored.any():
            raise UDCError("The mask, region and border leave no pixel to score.")
        rows, columns = (scored.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        box = ..., slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        return box, None if scored[box].all() else scored[box]


def with_matched_gain(image: Tensor, truth: Tensor, mask: Tensor | None) -> Tensor:
    """``image`` with each channel scaled by its least-squares gain to ``truth`` within ``mask``."""
    seen = image if mask is None else image * mask
    fit, power = ((seen * x).sum((-2, -1), keepdim=True) for x in (truth, image))
    return (image * fit / power.clamp_min(1e-12)).clamp(0, 1)


def _ssim_in_strips(image: Tensor, truth: Tensor, mask: Tensor | None, data_range: float) -> Tensor:
    reach, (height, width) = 2 * SSIM_RADIUS, image.shape[2:]
    sums = []
    for rows in row_slices(max(height - reach, 1), width, multiple=4 * reach):
        strip = ..., slice(rows.start, rows.stop + reach), slice(None)
        values = ssim_map(image[strip], truth[strip], data_range)[0]
        if mask is not None:
            outside = F.max_pool2d((~mask[strip]).float()[None], (reach + 1, 1), 1)
            values = values[:, F.max_pool2d(outside, (1, reach + 1), 1)[0] == 0]
        sums.append((values.sum(), values.numel()))
    totals, counts = zip(*sums, strict=True)
    if not sum(counts):
        raise UDCError("SSIM needs a mask that holds at least one square of 11 x 11 pixels.")
    return torch.stack(totals).sum() / sum(counts)
