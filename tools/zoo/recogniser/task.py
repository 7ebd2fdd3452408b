"""The recogniser's task, and its test on what was held out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tools.zoo.recogniser.examples import Examples
from tools.zoo.recogniser.frames import Frames
from tools.zoo.recogniser.pool import Pool
from tools.zoo.recogniser.sources import read_stored, split_pairs, split_photos
from tools.zoo.scores import portrait_pairs
from udclib import isp
from udclib.io import list_images
from udclib.panels.draws import Draws
from udclib.panels.scenes import Scenes
from udclib.schema import Range, parse
from udclib.training import Loss, Recipe
from udclib.training.data.storing import as_stored
from udclib.training.inputs import Inputs
from udclib.training.stages import choose_stages
from udclib.training.tasks import TASKS, Task
from udclib.zoo.recognition import recognise
from udclib.zoo.recognition.choice import CHECKPOINTS
from udclib.zoo.recognition.network import Recogniser

FILE = "recogniser.safetensors"
_REUSE = 10  # how often an example is learned from


@dataclass(frozen=True)
class Settings:
    """``model.config``: the examples that are held at once, and the processes that make them."""

    pool: Annotated[int, Range(1, 10**6)] = 20000
    workers: Annotated[int, Range(0, 256)] = 0


class RecogniserTask(Task):
    """From the views of a frame to its panel. ``model.start`` is a folder that holds `FILE`."""

    def __init__(self, recipe: Recipe, inputs: Inputs, device: torch.device) -> None:
        super().__init__(recipe, inputs, device)
        model = recipe.model
        self.settings = parse(Settings, model.config, "model.config")
        if model.start is not None:
            self.network = Recogniser.load(Path(inputs.get(model.start), FILE))
        else:
            self.network = Recogniser()
            if model.dehazer is not None:
                (dehazer,) = choose_stages([f"{model.dehazer}:dehazer"], inputs)
                self.network.coarse.load_state_dict(dehazer.reader.state_dict())
        self.network.to(device, memory_format=torch.channels_last).eval()

    def batches(self, rank: int, processes: int) -> Callable[[int], Sequence[Tensor]]:
        """Examples come as a stream, so a resumed run sees others than an unbroken one."""
        data, size = self.inputs.data("."), self.recipe.crops_per_step()
        pairs = split_pairs(data)[0]
        scenes = Scenes.load([*split_photos(data)[0], *list_images(data / "hdr")])
        # Each real scene is seen through every panel, so that its content gives nothing away.
        for pair in pairs:
            linear = pair.label in ("toled", "poled")
            scenes.images.append(isp.decode(pair.hq, "linear" if linear else "srgb"))
        # Frames are simulated on CPU cores: a GPU would spend its time launching small kernels.
        workers = self.settings.workers
        ahead = 24 if workers else None
        loader = DataLoader(
            Examples(scenes, pairs),
            None,
            num_workers=workers,
            collate_fn=_as_is,
            prefetch_factor=ahead,
        )
        pool, examples = Pool(self.settings.pool, Draws.following(None), self.device), None

        def batch(step: int) -> Sequence[Tensor]:
            nonlocal examples
            if examples is None:
                torch.manual_seed(hash((self.recipe.seed, step, rank)))
                examples = iter(loader)
            for _ in range(math.ceil(size / _REUSE) if pool.count else _REUSE * size):
                pool.add(next(examples))
            return pool.batch(size)

        return batch

    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        *views, labels = batch
        return F.cross_entropy(network(*views), labels)

    def save(self, folder: Path) -> None:
        self.network.save(folder / FILE)


def _as_is(example: Any) -> Any:
    return example


def accuracy_on_held_out(network: Recogniser, data: Path, frames: int = 300) -> dict[str, float]:
    """The share of right choices, for each kind of image that was not trained on."""
    photos, pairs = split_photos(data)[1], split_pairs(data)[1]
    unseen = Frames(Scenes.load(photos), [], torch.Generator().manual_seed(0))
    verdicts: dict[str, list[bool]] = {}

    def judge(kind: str, image: Tensor, label: str) -> None:
        chosen = recognise(as_stored(image[0].clamp(0, 1))[None], network)
        verdicts.setdefault(kind, []).append(chosen == CHECKPOINTS.get(label))

    for photo in photos:
        judge("real, clean photos", read_stored(photo), "none")
    for pair in pairs:
        judge(f"real, {pair.label}", pair.lq, pair.label)
        judge("real, ground truth", pair.hq, "none")
    for _ in range(frames):
        frame, label = unseen.draw()
        judge(f"simulated, {label}", frame, label)
    for lamps in (False, True):
        for capture, _ in portrait_pairs(data, "random", lamps, rounds=4):
            found = recognise(capture[None], network) is not None
            verdicts.setdefault("simulated portraits, given any model", []).append(found)
    return {kind: sum(each) / len(each) for kind, each in sorted(verdicts.items())}


TASKS["recogniser"] = RecogniserTask
