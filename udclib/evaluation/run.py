"""``evaluate``: restore every pair, score it beside its input, and report."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from udclib import io, isp
from udclib.atomic import refuse_existing
from udclib.datasets import Pair, PairSet
from udclib.datasets.sources import PairSource, as_pairs
from udclib.devices import Precision, pick_device, placed
from udclib.errors import UDCError
from udclib.evaluation import report
from udclib.evaluation.methods import FolderMethod, Images, ModelMethod
from udclib.evaluation.protocols import Protocol
from udclib.evaluation.region import Region, scored_pixels
from udclib.evaluation.results import Evaluation, ImageScores
from udclib.evaluation.scoring import Scorer
from udclib.io.folders import INPUT_SUFFIXES
from udclib.messages import progress_bar
from udclib.pipeline.engine import AUTO, Model
from udclib.zoo import as_restorer, list_pretrained
from udclib.zoo.config import CONFIG_FILE

PathLike = str | os.PathLike[str]


def evaluate(
    model: Model,
    pairs: PairSource,
    *,
    protocol: Protocol | str = "standard",
    metrics: Sequence[str] = ("psnr", "ssim"),
    only: Sequence[str] = (),
    region: Region | None = None,
    mask: PathLike | None = None,
    match_gain: bool = False,
    encoding: isp.Encoding | None = None,
    csv: PathLike | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
    vgg_weights: PathLike | None = None,
    alexnet_weights: PathLike | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "fp32",
    progress: bool = True,
) -> Evaluation:
    """Score a model, or another method's outputs, against ground truth.

    Whole frames go through :func:`udclib.restore`, and are scored in the pairs' own encoding.

    :param model: Anything that ``restore`` takes, or a folder of images named like the pairs.
    :param pairs: A folder with ``LQ/`` and ``HQ/``, or what `udclib.datasets.open_pairs` returns.
    :param protocol: A name in :data:`PROTOCOLS`, or your own :class:`Protocol`.
    :param only: The names of the pairs to score, if not all.
    :param region: Score only this rectangle: left, top, width and height in pixels.
    :param mask: Score only what is white in this picture, or in a folder's pictures named as
        the pairs are.
    :param encoding: That of the RGB pairs. By default what they say, else the model's.
    :param csv: Write each pair's scores there.
    :param html: Write a self-contained report with before/after sliders there.

    ``metrics``, ``match_gain`` and the two weights are those of :class:`Scorer`.
    """
    outputs = [Path(path).resolve() for path in (csv, html) if path is not None]
    if len(set(outputs)) < len(outputs):
        raise UDCError("The CSV and the HTML report need different names.")
    for path in outputs:
        if path.is_dir() or path.suffix.lower() in INPUT_SUFFIXES:
            raise UDCError(f"{path} is a folder or an image. Name a .csv or .html file.")
        refuse_existing(path, overwrite)
    device = pick_device(device, model)
    listed = as_pairs(pairs, mask)
    listed = listed.only(only) if only else listed
    method, chosen, notices = _choose_method(model, listed, device, precision)
    scorer = Scorer(
        protocol,
        metrics,
        match_gain=match_gain,
        vgg_weights=vgg_weights,
        alexnet_weights=alexnet_weights,
        device=device,
    )

    scores: list[ImageScores] = []
    pictures: list[report.Pictures] = []
    with progress_bar("Evaluating", len(chosen), progress) as advance:
        for pair in chosen:
            pair = replace(pair, encoding=encoding or pair.encoding)
            try:
                scored = scored_pixels(pair, region)
                images = method(pair)
                scores.append(_score(pair.name, images, scored, scorer))
            except UDCError as error:
                raise UDCError(f"The pair {pair.name}: {error}") from error
            if html is not None and len(pictures) < report.MAX_SLIDERS:
                pictures.append(_pictures(images, pair))
            advance()
    how = scorer.describe()
    if region is not None:
        how += "; region {2} x {3} at ({0}, {1})".format(*region)
    if mask is not None:
        how += f"; masked by {Path(mask).name}"
    if images.domain.output == "raw":
        how += "; on the four Bayer planes"
    elif len(pair.hq) == 1:  # the model has a say in these, so the input's score depends on it
        gains = ", ".join(f"{gain:.3g}" for gain in images.domain.white_balance)
        gains = "their own gains" if pair.white_balance else f"the gains {gains}"
        how += f"; mosaics developed to {images.domain.encoding} with {gains}"

    evaluation = Evaluation(_name(model), how, tuple(scores), *method.size(), notices)
    if csv is not None:
        evaluation.write_csv(csv, overwrite)
    if html is not None:
        report.write_report(html, evaluation, pictures)
    return evaluation


def _choose_method(
    model: Model, pairs: PairSet, device: torch.device, precision: Precision
) -> tuple[ModelMethod | FolderMethod, PairSet, tuple[str, ...]]:
    """The method, the pairs that it can be scored on, and its notices."""
    if isinstance(model, str) and model == AUTO:
        cards = (as_restorer(name).card for name in list_pretrained())
        notices = tuple(dict.fromkeys(notice for card in cards for notice in card.notices))
        return ModelMethod(None, device, precision), pairs, notices
    if isinstance(model, str | os.PathLike) and model not in list_pretrained():
        folder = Path(model).expanduser()
        if folder.is_dir() and not (folder / CONFIG_FILE).exists():
            outputs = FolderMethod(folder)
            covered = outputs.covered(pairs)
            missing = sorted(set(pairs.names) - set(covered.names))
            notice = (
                f"{len(missing)} of {len(pairs)} pairs have no output and are left out of both "
                f"means: {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}"
            )
            return outputs, covered, (notice,) if missing else ()
    restorer = placed(as_restorer(model), device)
    return ModelMethod(restorer, device, precision), pairs, restorer.card.notices


def _score(name: str, images: Images, mask: Tensor | None, scorer: Scorer) -> ImageScores:
    capture, output, truth = images[:3]
    if images.domain.output == "raw":
        capture, output, truth = map(_planes, (capture, output, truth))
        mask = None if mask is None else _planes(mask[None]).all(0)
    return ImageScores(name, scorer(capture, truth, mask), scorer(output, truth, mask))


def _planes(mosaic: Tensor) -> Tensor:
    _, height, width = mosaic.shape
    return isp.pack(mosaic[None, :, : height // 2 * 2, : width // 2 * 2])[0]


def _pictures(images: Images, pair: Pair) -> report.Pictures:
    def show(image: Tensor) -> str:
        rgb = isp.recode(images.domain.develop(image[None]), images.domain.encoding, "srgb")
        return report.picture(io.upright(io.from_tensor(rgb.clamp(0, 1)), pair.orientation))

    return report.Pictures(*map(show, images[:3]))


def _name(model: object) -> str:
    if isinstance(model, str | os.PathLike):
        return "/".join(Path(model).parts[-2:])  # reports get shared, and whole paths are private
    network = getattr(model, "network", None)
    return type(network if isinstance(network, nn.Module) else model).__name__
