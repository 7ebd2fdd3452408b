"""Teach SAM to find, in degraded images, the masks that it finds in the clean ones.

This is no task of ``udclib.training``, which imports this package. That loop takes batches of one
shape and keeps a run's state. Here the masks differ in number and size, and the result is a folder
for ``transformers``.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.atomic import atomic_file, check_writable
from udclib.errors import UDCError
from udclib.messages import progress_bar
from udclib.segmentation.sam import SAM, stock_network
from udclib.segmentation.sam_network import Embedding, SamNetwork

_PROMPTS_PER_STEP = 4


@dataclass(frozen=True)
class FinetunedSAM:
    """The new segmenter, and the mask IoU on the validation pairs (None without any)."""

    segmenter: SAM
    iou_before: float | None
    iou_after: float | None


@dataclass(frozen=True)
class _Example:
    embedding: Embedding  # of the degraded image; in host memory, in half precision
    masks: Tensor
    points: Tensor


def finetune_sam(
    pairs: Iterable[tuple[Tensor, Tensor]],
    output: str | os.PathLike[str],
    segmenter: SAM = SAM(),  # noqa: B008 (frozen)
    *,
    validation: Iterable[tuple[Tensor, Tensor]] = (),
    steps: int = 1000,
    learning_rate: float = 3e-5,
    dice_weight: float = 1.0,
    device: torch.device | str = "cpu",
    seed: int = 0,
    overwrite: bool = False,
) -> FinetunedSAM:
    """Train the mask decoder with cross-entropy plus Dice, and save the model in ``output``.

    :param pairs: Aligned (degraded, clean) images, each 3 x H x W in [0, 1]. The targets are the
        masks that ``segmenter`` finds in the clean ones. A pair takes about 10 MB of memory.
    :param validation: Pairs to measure on and not to train on. Each target is prompted with the
        point that gave it, and scored by the best of the model's three candidates.
    """
    check_writable(output, overwrite, folder=True)
    if steps < 1 or not learning_rate > 0:
        raise UDCError("The steps and the learning rate must be above 0.")
    network = SamNetwork(segmenter.model, torch.device(device))
    examples = list(_examples(network, segmenter, pairs))
    if not examples:
        raise UDCError("SAM found no masks in the clean images. Lower min_iou or min_stability.")
    held_out = list(_examples(network, segmenter, validation))
    before = _mean_iou(network, held_out)

    decoder = network.model.mask_decoder.requires_grad_()
    optimiser = torch.optim.AdamW(decoder.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    generator = torch.Generator().manual_seed(seed)
    with torch.enable_grad(), progress_bar("Fine-tuning SAM", steps) as advance:
        for _ in range(steps):
            example = examples[int(torch.randint(len(examples), (), generator=generator))]
            masks, points = _draw_prompts(example.masks, generator)
            predicted = network.predict(example.embedding.to(device, torch.float32), points)
            loss = mask_loss(*predicted, masks.to(device), dice_weight)
            if not loss.isfinite():
                raise UDCError("The loss is not finite. Lower the learning rate.")
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(decoder.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            advance()

    _save(network, Path(output))
    tuned = replace(segmenter, model=os.fspath(output))
    return FinetunedSAM(tuned, before, _mean_iou(network, held_out))


def mask_loss(logits: Tensor, predicted_iou: Tensor, masks: Tensor, dice_weight: float) -> Tensor:
    """Cross-entropy plus Dice of the best candidates, n x 3 x h x w, for the masks n x h x w."""
    target, probability = masks[:, None].expand_as(logits).float(), logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean((2, 3))
    dice = (2 * (probability * target).sum((2, 3)) + 1) / ((probability + target).sum((2, 3)) + 1)
    # Masks are later kept or dropped by their predicted IoU, so that head has to follow.
    calibration = F.mse_loss(predicted_iou, _iou(logits, masks))
    return (entropy + dice_weight * (1 - dice)).amin(1).mean() + calibration


def _examples(
    network: SamNetwork, segmenter: SAM, pairs: Iterable[tuple[Tensor, Tensor]]
) -> Iterator[_Example]:
    for degraded, clean in pairs:
        floats = degraded.is_floating_point() and clean.is_floating_point()
        if degraded.shape != clean.shape or clean.shape[:-2] != (3,) or not floats:
            raise UDCError(
                "A pair must be two float images of one shape 3 x H x W, "
                f"not {tuple(degraded.shape)} and {tuple(clean.shape)}."
            )
        logits, points = segmenter.find_objects(network, network.embed(clean))
        if len(points):
            yield _Example(network.embed(degraded).to("cpu", torch.half), logits.cpu() > 0, points)


def _draw_prompts(masks: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A few of the masks, and a random point inside each."""
    masks = masks[torch.randperm(len(masks), generator=generator)[:_PROMPTS_PER_STEP]]
    inside = torch.multinomial(masks.flatten(1).float(), 1, generator=generator)[:, 0]
    points = torch.stack([inside // masks.shape[2], inside % masks.shape[2]], 1) + 0.5
    return masks, points / torch.tensor(masks.shape[1:])


def _iou(logits: Tensor, masks: Tensor) -> Tensor:
    found, masks = logits > 0, masks[:, None].to(logits.device)
    return (found & masks).sum((2, 3)) / (found | masks).sum((2, 3))


@torch.no_grad()
def _mean_iou(network: SamNetwork, examples: list[_Example]) -> float | None:
    scores = []
    for example in examples:
        embedding = example.embedding.to(network.device, torch.float32)
        for masks, points in zip(example.masks.split(8), example.points.split(8), strict=True):
            scores.append(_iou(network.predict(embedding, points)[0], masks).amax(1))
    return torch.cat(scores).mean().item() if scores else None


def _save(network: SamNetwork, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        network.model.save_pretrained(scratch)
        # The folder does not load until its config.json is there, so that goes last.
        for file in sorted(Path(scratch).iterdir(), key=lambda path: path.name == "config.json"):
            with atomic_file(folder / file.name) as draft:
                shutil.copyfile(file, draft)
    stock_network.cache_clear()
