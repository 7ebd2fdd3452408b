"""What a degradation encoder makes of crops from different panels: t-SNE and separability."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from udclib.atomic import atomic_file, check_writable
from udclib.datasets import PairSet
from udclib.errors import UDCError, import_extra
from udclib.isp import pack, unpack
from udclib.models.spec import CHANNELS
from udclib.training.data.frames import prepare_capture
from udclib.training.model import encoder_of
from udclib.zoo import Restorer

_BATCH = 32
_NEIGHBOURS = 5
_EQUAL_MEAN = 0.25


def random_crops(image: Tensor, count: int, side: int, random: np.random.Generator) -> Tensor:
    """``count`` crops of 1 x C x H x W at even offsets, as ``count`` x C x ``side`` x ``side``."""
    height, width = image.shape[2:]
    if side > min(height, width) or side < 2 or side % 2:
        raise UDCError(f"The crop must be even and fit in {height} x {width}; it is {side}.")
    corners = 2 * random.integers(
        0, [(height - side) // 2 + 1, (width - side) // 2 + 1], (count, 2)
    )
    return torch.cat([image[..., y : y + side, x : x + side] for y, x in corners.tolist()])


def equalise_colours(crops: Tensor, like: Tensor | None = None) -> Tensor:
    """Scale every channel of every crop (RGB or a mosaic, B x C x H x W) to one mean.

    With ``like``, each gets the mean that it has in those other crops.
    """
    if crops.shape[1] == 1:
        return unpack(equalise_colours(pack(crops), None if like is None else pack(like)))
    wanted = _EQUAL_MEAN if like is None else like.mean((2, 3), keepdim=True)
    # Without the clip, a small light in a dark crop would swamp BatchNorm's statistics.
    return (crops * (wanted / crops.mean((2, 3), keepdim=True).clamp(min=1e-3))).clamp(max=1)


@torch.no_grad()
def represent(restorer: Restorer, crops: Tensor) -> np.ndarray:
    """The representations (N x D) of N crops of prepared frames."""
    encoder = encoder_of(restorer)
    images = crops[:, : CHANNELS[restorer.network_spec.input]].to(next(encoder.parameters()).device)
    return torch.cat([encoder(batch) for batch in images.split(_BATCH)]).cpu().numpy()


@torch.no_grad()
def represent_captures(
    restorer: Restorer, captures: PairSet, count: int = 200, crop: int = 128
) -> np.ndarray:
    """The representations (``count`` x D) of random crops, spread evenly over the captures."""
    random, parts = np.random.default_rng(0), []
    device = next(encoder_of(restorer).parameters()).device
    for index, share in enumerate(np.bincount(np.arange(count) * len(captures) // count)):
        if share:
            frame = prepare_capture(restorer, captures[index].to(device))
            parts.append(represent(restorer, random_crops(frame, share, crop, random)))
    return np.concatenate(parts)


def neighbour_agreement(groups: Mapping[str, np.ndarray]) -> float:
    """The share of each representation's five nearest neighbours that are from its own group."""
    points = torch.from_numpy(np.concatenate(list(groups.values())))
    labels = torch.repeat_interleave(torch.tensor([len(group) for group in groups.values()]))
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    nearest = distances.topk(min(_NEIGHBOURS, len(points) - 1), largest=False).indices
    return (labels[nearest] == labels[:, None]).float().mean().item()


def plot_tsne(
    groups: Mapping[str, np.ndarray], output: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Draw the t-SNE of named groups of representations (each N x D) to a PNG, SVG or PDF file."""
    check_writable(output, overwrite)
    kind = Path(output).suffix.lower()
    if kind not in (".png", ".svg", ".pdf"):
        raise UDCError(f"{output} must end in .png, .svg or .pdf.")
    points = np.concatenate(list(groups.values()))
    if not np.ptp(points, axis=0).any():
        raise UDCError("All the representations are equal, so there is nothing to draw.")
    tsne = import_extra("sklearn.manifold", "eval").TSNE
    places = tsne(perplexity=min(30, len(points) / 3), random_state=0).fit_transform(points)

    figure = import_extra("matplotlib.figure", "eval").Figure((5, 5), 150, layout="constrained")
    axes = figure.subplots()
    ends = np.cumsum([len(group) for group in groups.values()])[:-1]
    parts = (part.T for part in np.split(places, ends))
    dots = [axes.scatter(x, y, s=10, alpha=0.8, linewidths=0) for x, y in parts]
    axes.set(xticks=[], yticks=[], title="t-SNE of the degradation representations")
    legend = figure.legend(dots, list(groups), loc="outside lower center", markerscale=2)
    for label in legend.get_texts():
        label.set_parse_math(False)
    with atomic_file(output) as draft:
        figure.savefig(draft, format=kind[1:])
