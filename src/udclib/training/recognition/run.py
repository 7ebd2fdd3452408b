"""The recogniser's recipe: train against the clock, then score on what was held out."""

import json
import math
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from udclib import isp
from udclib.atomic import atomic_file, refuse_existing
from udclib.io import list_images
from udclib.messages import tell
from udclib.panels.draws import Draws
from udclib.panels.image_files import read_stored
from udclib.panels.scenes import Scenes
from udclib.training.recognition.examples import Examples
from udclib.training.recognition.frames import Frames
from udclib.training.recognition.sources import RealPair, split_pairs, split_photos
from udclib.zoo.recognition import recognise
from udclib.zoo.recognition.network import Recogniser

_LEARNING_RATE = 3e-3
_WARM_UP = 0.05
_FRAMES_PER_STEP = 4


def train_recogniser(
    data: Path,
    output: Path,
    minutes: float = 4.0,
    batch_size: int = 96,
    pool: int = 16000,
    test_frames: int = 600,
    start_from: Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Train on DATA (photos/, hdr/, pairs/); write recogniser.safetensors and scores.json."""
    refuse_existing(output, overwrite)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    photos, held_out = split_photos(data)
    pairs, validation = split_pairs(data, device)
    scenes = Scenes.load([*photos, *list_images(data / "hdr")], device)
    # Each real scene is seen through every panel, so that its content gives nothing away.
    for pair in pairs:
        linear = pair.label in ("toled", "poled")
        scenes.images.append(isp.decode(pair.hq, "linear" if linear else "srgb"))
    frames = Frames(scenes, pairs, generator)
    examples = Examples(pool, Draws.following(generator), device)
    network = (Recogniser.load(start_from) if start_from else Recogniser()).to(device)

    steps = _fit(network, frames, examples, 60 * minutes, batch_size)
    network.save(output / "recogniser.safetensors")
    unseen = Frames(Scenes.load(held_out, device), [], generator)
    scores = {"steps": steps, "examples": examples.count}
    scores |= _score(network.eval(), held_out, validation, unseen, test_frames)
    with atomic_file(output / "scores.json") as draft:
        draft.write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
    tell(json.dumps(scores))


def _fit(
    network: Recogniser, frames: Frames, examples: Examples, seconds: float, batch_size: int
) -> int:
    device = examples.labels.device
    on_gpu = device.type == "cuda"
    network.train().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=on_gpu)
    while examples.count < 2 * batch_size:
        examples.add(*frames.draw())
    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        for _ in range(_FRAMES_PER_STEP):
            examples.add(*frames.draw())
        rate = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rate
        patches, thumbnails, labels = examples.batch(batch_size)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = F.cross_entropy(network(patches, thumbnails), labels)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        steps += 1
        if steps % 250 == 0:
            tell(f"Step {steps}, {done:.0%} of the time: loss {loss.item():.3f}")
    return steps


def _score(
    network: Recogniser, photos: list[Path], pairs: list[RealPair], unseen: Frames, count: int
) -> dict[str, Any]:
    """How often each checkpoint is chosen, for each kind of image that was not trained on."""
    choices: dict[str, Counter[str]] = {}

    def note(kind: str, image: torch.Tensor) -> None:
        stored = (image.clamp(0, 1) * 255).round() / 255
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
