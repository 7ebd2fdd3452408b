"""The captures on which a graph is checked, calibrated and scored."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib import io, isp
from udclib.datasets.pairs import Pair
from udclib.datasets.sources import PairSource, as_pairs
from udclib.panels.image_files import expand_folders, to_linear
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.scenes import Scenes
from udclib.panels.simulation.phones import load_family
from udclib.panels.simulation.simulator import simulate_pair
from udclib.zoo import Restorer

Size = tuple[int, int]  # height, width

_MOST_CAPTURES = 8
_PHOTOS = "astronaut", "coffee", "rocket", "chelsea"  # inside scikit-image's wheel


class Capture(NamedTuple):
    """A model's inputs by name, and the output that would be right, if it is known."""

    inputs: dict[str, Tensor]
    truth: Tensor | None = None


def example(model: Restorer, batch: int, height: int, width: int) -> dict[str, Tensor]:
    """Inputs by name. They are smooth with some noise, as captures are."""
    is_raw = model.domain.kind == "raw"
    size = (height + height % 2, width + width % 2) if is_raw else (height, width)
    generator = torch.Generator().manual_seed(0)
    coarse = 0.05 + 0.6 * torch.rand(batch, 3, 5, 5, generator=generator)
    scene = F.interpolate(coarse, size, mode="bilinear")
    scene[..., 4:8, 4:8] = 0.96  # a lamp, without which a flare stage does nothing
    x = model.domain.capture(scene + 0.04 * torch.rand(scene.shape, generator=generator))
    return _named(model, x, scene)


def simulated(model: Restorer, size: Size, seeds: range) -> Iterator[Capture]:
    """Photos through the model's panel, or else random ones. Some have lamps, if it takes those."""
    from skimage import data

    encoding = model.domain.encoding
    lamps = encoding == "reinhard" or any(isinstance(s, FlareRemover) for s in model.stages)
    for seed in seeds:
        generator = torch.Generator().manual_seed(seed)
        photo = to_linear(io.from_array(getattr(data, _PHOTOS[seed % len(_PHOTOS)])()))
        scenes = Scenes([_fitted(photo, size)], [])
        scene = scenes.sample(size, generator, lights=float(lamps and seed % 2 == 0), vary=seed > 0)
        panel = model.panel or load_family("random").sample(generator)
        lq, hq = simulate_pair(scene, panel, encoding=encoding, generator=generator)
        yield _from_pair(model, Pair(str(seed), lq[0], hq[0]), size)


def users_captures(model: Restorer, size: Size, source: PairSource) -> list[Capture]:
    """A few of the pairs, or of the images in a folder without ``LQ/``, cut or mirrored to size."""
    if isinstance(source, str | os.PathLike) and not any(Path(source).glob("[Ll][Qq]")):
        domain, files, captures = model.domain, expand_folders([source]), []
        for index in _spread(len(files)):
            image = io.read_image(files[index])
            declared = image.encoding if isinstance(image, io.Photo) else None
            light = _fitted(to_linear(image, declared or domain.encoding), size)
            x = domain.capture(isp.encode(light, domain.encoding).clamp(0, 1))
            captures.append(Capture(_named(model, x)))
        return captures
    pairs = as_pairs(source)
    return [_from_pair(model, pairs[index], size) for index in _spread(len(pairs))]


def centre(image: Tensor, frame: Size, size: Size) -> Tensor:
    """What lies under a window of ``size`` in the middle of a ``frame``, in the Bayer phase."""
    top, left = (max(whole - side, 0) // 4 * 2 for whole, side in zip(frame, size, strict=True))
    return image[..., top : top + size[0], left : left + size[1]]


def _spread(count: int) -> range:
    return range(0, count, -(-count // _MOST_CAPTURES))


def _from_pair(model: Restorer, pair: Pair, size: Size) -> Capture:
    x, truth = (_fitted(image, size) for image in pair.in_domain(model.domain))
    return Capture(_named(model, x), truth)


def _fitted(image: Tensor, size: Size) -> Tensor:
    image = centre(image, (image.shape[2], image.shape[3]), size)
    return isp.mirror_pad(image, 0, size[0] - image.shape[2], 0, size[1] - image.shape[3])


def _named(model: Restorer, x: Tensor, guide: Tensor | None = None) -> dict[str, Tensor]:
    inputs = {"mosaic" if model.domain.kind == "raw" else "image": x}
    if model.guided:
        inputs["guide"] = model.make_guide(x) if guide is None else guide
    return inputs
