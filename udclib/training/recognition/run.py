"""The recogniser's recipe: train against the clock, then score on what was held out."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from udclib import isp
from udclib.atomic import atomic_file, refuse_existing
from udclib.io import list_images
from udclib.messages import tell
from udclib.panels.draws import Draws
from udclib.panels.image_files import read_stored
from udclib.panels.scenes import Scenes
from udclib.training.acceleration import choose_precision
from udclib.training.data.storing import as_stored
from udclib.training.model import dehazer_of
from udclib.training.recognition.examples import Example, Examples
from udclib.training.recognition.frames import Frames
from udclib.training.recognition.pool import Pool
from udclib.training.recognition.sources import RealPair, split_pairs, split_photos
from udclib.zoo import load_pretrained
from udclib.zoo.recognition import recognise
from udclib.zoo.recognition.network import Recogniser

_LEARNING_RATE = 3e-3
_WARM_UP = 0.05
_REUSE = 10  # how often an example is learned from


def train_recogniser(
    data: Path,
    output: Path,
    minutes: float = 4.0,
    batch_size: int = 48,
    pool_size: int = 20000,
    workers: int = 8,
    test_frames: int = 300,
    start_from: Path | None = None,
    dehazer: str = "dreudc-blind",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Train on DATA (photos/, hdr/, pairs/); write recogniser.safetensors and scores.json.

    Without START_FROM, the layers that read the thumbnail start as those of DEHAZER.
    """
    refuse_existing(output, overwrite)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    photos, held_out = split_photos(data)
    pairs, validation = split_pairs(data)
    scenes = Scenes.load([*photos, *list_images(data / "hdr")])
    # Each real scene is seen through every panel, so that its content gives nothing away.
    for pair in pairs:
        linear = pair.label in ("toled", "poled")
        scenes.images.append(isp.decode(pair.hq, "linear" if linear else "srgb"))
    # Frames are simulated on CPU cores: a GPU would spend its time launching small kernels.
    stream = Examples(scenes, pairs)
    ahead = 24 if workers else None
    examples = iter(
        DataLoader(stream, None, num_workers=workers, collate_fn=_as_is, prefetch_factor=ahead)
    )
    pool = Pool(pool_size, Draws.following(None), device)
    network = Recogniser.load(start_from) if start_from else Recogniser()
    if start_from is None:
        network.coarse.load_state_dict(dehazer_of(load_pretrained(dehazer)).reader.state_dict())

    steps = _fit(network.to(device), examples, pool, 60 * minutes, batch_size)
    del examples  # ends the workers
    network.save(output / "recogniser.safetensors")
    unseen = Frames(Scenes.load(held_out, device), [], torch.Generator().manual_seed(seed))
    scores = {"steps": steps, "examples": pool.count}
    scores |= _score(network.eval(), held_out, validation, unseen, test_frames)
    with atomic_file(output / "scores.json") as draft:
        draft.write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
    tell(json.dumps(scores))


def _as_is(example: Any) -> Any:
    return example


def _fit(
    network: Recogniser, examples: Iterator[Example], pool: Pool, seconds: float, batch_size: int
) -> int:
    device = pool.labels.device
    dtype = choose_precision("auto", device)
    network.train().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    while pool.count < _REUSE * batch_size:
        pool.add(next(examples))
    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        for _ in range(math.ceil(batch_size / _REUSE)):
            pool.add(next(examples))
        rate = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rate
        spectra, thumbnails, labels = pool.batch(batch_size)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = F.cross_entropy(network(spectra, thumbnails), labels)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        steps += 1
        if steps % 500 == 0:
            tell(f"Step {steps}, {done:.0%} of the time: loss {loss.item():.3f}")
    return steps


def _score(
    network: Recogniser, photos: list[Path], pairs: list[RealPair], unseen: Frames, count: int
) -> dict[str, Any]:
    """How often each checkpoint is chosen, for each kind of image that was not trained on."""
    choices: dict[str, Counter[str]] = {}

    def note(kind: str, image: torch.Tensor) -> None:
        stored = as_stored(image[0].clamp(0, 1))[None]
        choices.setdefault(kind, Counter())[recognise(stored, network) or "no panel"] += 1

    for photo in photos:
        note("real, clean photos", read_stored(photo))
    for pair in pairs:
        note(f"real, {pair.label}", pair.lq)
        note("real, ground truth", pair.hq)
    for _ in range(count):
        frame, label = unseen.draw()
        note(f"simulated, {label}", frame)
    return dict(sorted(choices.items()))
