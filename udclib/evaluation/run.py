"""``evaluate``: restore every pair with each method, score it beside its input, and report."""

import os
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor

from udclib import isp, panels
from udclib.datasets import Pair, PairSet
from udclib.datasets.sources import PairSource, as_pairs
from udclib.devices import Precision, pick_device
from udclib.errors import UDCError
from udclib.evaluation.methods import Method, default_names, developed, open_method, rgb_domain
from udclib.evaluation.outputs import Outputs
from udclib.evaluation.protocols import Protocol
from udclib.evaluation.region import Region, lamp_zone, scored_pixels
from udclib.evaluation.results import Comparison, Evaluation, ImageScores
from udclib.evaluation.scoring import Scorer, with_matched_gain
from udclib.messages import progress_bar
from udclib.pipeline.engine import Model

PathLike = str | os.PathLike[str]
Models = list[Model] | tuple[Model, ...] | Mapping[str, Model]


@overload
def evaluate(model: Models, pairs: PairSource, **options: Any) -> Comparison: ...
@overload
def evaluate(model: Model, pairs: PairSource, **options: Any) -> Evaluation: ...
def evaluate(  # type: ignore[misc]  # the overloads leave the options to this signature
    model: Model | Models,
    pairs: PairSource,
    *,
    protocol: Protocol | str = "standard",
    metrics: Sequence[str] = ("psnr", "ssim"),
    only: Sequence[str] = (),
    region: Region | None = None,
    mask: PathLike | None = None,
    near_lamps: bool = False,
    register: bool = False,
    match_gain: bool = False,
    develop: bool = False,
    encoding: isp.Encoding | None = None,
    table: PathLike | Sequence[PathLike] = (),
    figure: PathLike | None = None,
    crop: Region | None = None,
    csv: PathLike | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
    vgg_weights: PathLike | None = None,
    alexnet_weights: PathLike | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "fp32",
    progress: bool = True,
) -> Evaluation | Comparison:
    """Score models, and other methods' outputs, against ground truth.

    Whole frames go through :func:`udclib.restore`, and are scored in the pairs' own encoding.

    :param model: Anything that ``restore`` takes, or a folder of images named like the pairs.
        A list of them, or a dictionary from names to them, gives a :class:`Comparison`.
    :param pairs: A folder with ``LQ/`` and ``HQ/``, or what `udclib.datasets.open_pairs` returns.
    :param protocol: A name in :data:`PROTOCOLS`, or your own :class:`Protocol`.
    :param only: The names of the pairs to score, if not all.
    :param region: Score only this rectangle: left, top, width and height in pixels.
    :param mask: Score only what is white in this picture, or in a folder's pictures named as
        the pairs are.
    :param near_lamps: Score only the :func:`lamp_zone` of each capture.
    :param register: First warp each ground truth onto its capture, and score where they overlap.
    :param develop: Score in RGB also where every method gives a mosaic.
    :param encoding: That of the RGB pairs. By default what they say, else the model's.
    :param table: Write the means to one or more ``.md``, ``.tex`` or ``.csv`` files.
    :param figure: Write crops side by side to a ``.png``, ``.pdf`` or ``.svg`` file.
    :param crop: The figure's rectangle. By default, where each capture has lost most detail.
    :param csv: Write each pair's scores there.
    :param html: Write a self-contained report with before/after sliders there.
    :raises WriteError: If a file fails after the scoring. Its ``result`` holds the scores.

    ``metrics``, ``match_gain`` and the two weights are those of :class:`Scorer`.
    """
    models, listed = _named(model), as_pairs(pairs, mask, aligned=not register)
    tables = [table] if isinstance(table, str | os.PathLike) else table
    outputs = Outputs(tables, csv, html, figure, crop, overwrite)
    outputs.check(len(models), listed.names)
    device = pick_device(device, next(iter(models.values())))
    methods = {name: open_method(one, device, precision) for name, one in models.items()}
    chosen, notices = _shared_pairs(methods, listed.only(only) if only else listed)
    scorer = Scorer(
        protocol,
        metrics,
        match_gain=match_gain,
        vgg_weights=vgg_weights,
        alexnet_weights=alexnet_weights,
        device=device,
    )
    tally, unlit = _Tally(methods, scorer, outputs, develop), []
    with progress_bar("Evaluating", len(chosen), progress) as advance:
        for pair in chosen:
            try:
                pair = replace(pair, encoding=encoding or pair.encoding)
                if register:
                    pair = _registered(pair, tally.defaults)
                elif pair.lq.shape[1:] != pair.hq.shape[1:]:
                    raise UDCError("Its ground truth has another size. Pass register=True.")
                if not tally.add(pair, scored_pixels(pair, region), near_lamps):
                    unlit.append(pair.name)
            except UDCError as error:
                raise UDCError(f"The pair {pair.name}: {error}") from error
            advance()
    if len(unlit) == len(chosen):
        raise UDCError("No capture has a lamp: no pixel to score is near one that is white.")
    notices += _left_out(unlit, len(chosen), "have no lamp")

    how = [scorer.describe()]
    how += ["ground truth registered to the capture"] if register else []
    how += ["region {2} x {3} at ({0}, {1})".format(*region)] if region else []
    how += [f"masked by {Path(mask).name}"] if mask else []
    how += ["near lamps"] if near_lamps else []
    scores = tally.finish("; ".join([*how, *tally.spaces]), notices, device)
    result = scores if isinstance(model, list | tuple | Mapping) else scores[0]
    outputs.write(result)
    return result


class _Tally:
    """Scores pair after pair with every method."""

    def __init__(
        self, methods: dict[str, Method], scorer: Scorer, outputs: Outputs, develop: bool
    ) -> None:
        self.methods, self.scorer, self.outputs, self.develop = methods, scorer, outputs, develop
        domains = (method.domain for method in methods.values() if method.domain is not None)
        self.defaults = next(domains, isp.PAPER_DOMAIN)
        self.scores: dict[str, list[ImageScores]] = {name: [] for name in methods}
        self.seconds: dict[str, list[float]] = {name: [] for name in methods}
        #: How raw pairs were scored, in words and without repeats.
        self.spaces: dict[str, None] = {}
        self._last: Pair

    def add(self, pair: Pair, scored: Tensor | None, near_lamps: bool) -> bool:
        """Score a pair. Returns False, with nothing done, if it lacks the lamps asked for."""
        domain = rgb_domain(pair, self.defaults)
        if near_lamps:
            zone = lamp_zone(developed(pair.lq, pair, domain))
            scored = zone if scored is None else zone & scored
            if not scored.any():
                return False
        images = [pair.lq, *(self._run(name, pair) for name in self.methods), pair.hq]

        def as_shown() -> list[Tensor]:
            rgb = [developed(image, pair, domain) for image in images]
            if self.scorer.match_gain:
                return [with_matched_gain(image, rgb[-1], scored) for image in rgb]
            return rgb

        if all(len(image) == 1 for image in images) and not self.develop:
            self.spaces["on the four Bayer planes"] = None
            capture, *results, truth = map(_planes, images)
            where = None if scored is None else _planes(scored[None]).all(0)
        else:
            if 1 in (len(pair.lq), len(pair.hq)):  # a model has a say, even in the input's score
                gains = ", ".join(f"{gain:.3g}" for gain in domain.white_balance)
                gains = "their own gains" if pair.white_balance else f"the gains {gains}"
                self.spaces[f"mosaics developed to {domain.encoding} with {gains}"] = None
            images = [developed(image, pair, domain) for image in images]
            capture, *results, truth = images
            where = scored
        before = self.scorer(capture, truth, where)
        for scores, result in zip(self.scores.values(), results, strict=True):
            scores.append(ImageScores(pair.name, before, self.scorer(result, truth, where)))
        self.outputs.keep(pair, as_shown, domain.encoding, scored)
        self._last = pair
        return True

    def finish(self, protocol: str, notices: list[str], device: torch.device) -> Comparison:
        evaluations = []
        for name, method in self.methods.items():
            seconds = None
            if method.timed:
                if len(self.seconds[name]) == 1:
                    self._run(name, self._last)
                seconds = statistics.median(self.seconds[name][1:])  # the first loads the kernels
            told = (*method.notices, *notices)
            scores, size = tuple(self.scores[name]), method.size()
            evaluations.append(
                Evaluation(name, protocol, scores, *size, told, seconds, str(device))
            )
        return Comparison(tuple(evaluations))

    def _run(self, name: str, pair: Pair) -> Tensor:
        started = time.perf_counter()
        output = self.methods[name](pair, rgb_domain(pair, self.defaults))
        self.seconds[name].append(time.perf_counter() - started)
        return output


def _named(model: Model | Models) -> dict[str, Model]:
    if isinstance(model, Mapping):
        named = {str(name): one for name, one in model.items()}
    else:
        models = model if isinstance(model, list | tuple) else [model]
        named = dict(zip(default_names(models), models, strict=True))
    if not named:
        raise UDCError("There is no model or folder of outputs to score.")
    return named


def _shared_pairs(methods: dict[str, Method], pairs: PairSet) -> tuple[PairSet, list[str]]:
    """The pairs for which every method has an output, and notices of the others."""
    notices, shared = [], dict.fromkeys(pairs.names)
    for name, method in methods.items():
        missing = [pair for pair in pairs.names if not method.covers(pair)]
        if len(missing) == len(pairs):
            raise UDCError(
                f"{name} is not a checkpoint, and has no output named like any of the pairs "
                f"(such as {pairs.names[0]}.png)."
            )
        notices += _left_out(missing, len(pairs), f"have no output in {name}")
        for pair in missing:
            shared.pop(pair, None)
    if not shared:
        raise UDCError("No pair has an output in every folder, so there is nothing to compare.")
    return pairs.select(i for i, name in enumerate(pairs.names) if name in shared), notices


def _left_out(names: Sequence[str], total: int, reason: str) -> list[str]:
    listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    notice = f"{len(names)} of {total} pairs {reason} and are left out of every mean: {listed}"
    return [notice] if names else []


def _registered(pair: Pair, defaults: isp.Domain) -> Pair:
    """The pair with its ground truth in RGB, warped onto the capture, and masked where it ends."""
    domain = rgb_domain(pair, defaults)
    capture, truth = (developed(image, pair, domain)[None] for image in (pair.lq, pair.hq))
    truth, covered = panels.register(capture, truth, pair.name)
    return replace(pair, hq=truth[0].clamp(0, 1), mask=pair.allowed & covered, aligned=True)


def _planes(mosaic: Tensor) -> Tensor:
    _, height, width = mosaic.shape
    return isp.pack(mosaic[None, :, : height // 2 * 2, : width // 2 * 2])[0]
