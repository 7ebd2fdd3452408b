"""Simulated pairs as a PyTorch data set."""

import math
import os
from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.utils.data import Dataset

from udclib import isp, panels
from udclib.datasets.pairs import Pair
from udclib.datasets.real import check_crop, random_crop, seeded
from udclib.errors import UDCError
from udclib.panels.image_files import expand_folders

PathLike = str | os.PathLike[str]

_FRAME_SIDE = 512  # for a panel that was not measured at one size
_MIXED_FRAMES = 8
_MOST_CROPS_OF_A_FRAME = 64


class SimulatedPairs(Dataset[tuple[Tensor, Tensor]]):
    """Each item is a new ``(capture, truth)`` from clean photos, each C x H x W in [0, 1].

    A panel spreads light over hundreds of pixels, so whole frames are simulated, each with its own
    scene and its own draw of the panel, and crops are cut from the latest few.

    :param photos: Clean photos and HDR panoramas: a folder, a file, or a list of them.
    :param panel: A profile's name, ``"random"``, a panel file, or a `Panel` or `PanelFamily`.
    :param crop: The side of a random square. By default the whole frames.
    :param length: How many items make an epoch.
    :param frame: The frames' height and width. By default the panel's own, or else 512 x 512.
    :param lights: The share of scenes that get lamps, which flare.
    :param domain: What a network takes and gives, such as ``model.domain``. A raw one gets the
        sensor's mosaic. By default both are RGB in the panel's encoding.
    :param seed: Makes item i the same on every pass, for validation. Read such a set in order:
        neighbouring items share a frame.
    """

    def __init__(
        self,
        photos: PathLike | Iterable[PathLike],
        panel: "PathLike | panels.Panel | panels.PanelFamily",
        crop: int | None = None,
        *,
        length: int = 1000,
        frame: tuple[int, int] | None = None,
        lights: float = 0.6,
        domain: isp.Domain | None = None,
        seed: int | None = None,
    ) -> None:
        check_crop(crop)
        self.files = expand_folders([photos] if isinstance(photos, str | os.PathLike) else photos)
        self.family = panels.load_family(panel)
        typical = self.family.typical()
        self.frame = frame or typical.frame_size or (max(_FRAME_SIDE, crop or 0),) * 2
        if length < 1 or not 0 <= lights <= 1:
            raise UDCError("The length must be at least 1, and the share of lights from 0 to 1.")
        if min(self.frame) < (crop or 1):
            raise UDCError(f"A crop of {crop} pixels does not fit into frames of {self.frame}.")
        self.domain = domain or isp.Domain("rgb", typical.encoding)
        self.crop, self.length, self.lights, self.seed = crop, length, lights, seed
        # A frame gives about half of its area, so that few crops overlap.
        crops = math.prod(self.frame) // (2 * crop**2) if crop else 1
        self._crops_per_frame = min(max(crops, 1), _MOST_CROPS_OF_A_FRAME)
        self._frames: deque[tuple[Tensor, Tensor]] = deque(maxlen=_MIXED_FRAMES)
        self._served = 0
        self._latest: tuple[int, tuple[Tensor, Tensor]] | None = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        index = range(self.length)[index]
        images = self._fresh_frame() if self.seed is None else self._numbered_frame(index)
        return random_crop(*images, self.crop, seeded(self.seed, index))

    def _fresh_frame(self) -> tuple[Tensor, Tensor]:
        if self._crops_per_frame == 1:
            return self._simulate(None)
        self._served += 1
        if len(self._frames) < _MIXED_FRAMES or self._served % self._crops_per_frame == 0:
            self._frames.append(self._simulate(None))
            return self._frames[-1]
        return self._frames[int(torch.randint(len(self._frames), ()))]

    def _numbered_frame(self, index: int) -> tuple[Tensor, Tensor]:
        # Even a short validation set shows several scenes.
        number = index // min(self._crops_per_frame, math.ceil(self.length / _MIXED_FRAMES))
        if self._latest is None or self._latest[0] != number:
            self._latest = number, self._simulate(seeded(self.seed, number, 0))
        return self._latest[1]

    @torch.no_grad()
    def _simulate(self, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        file = self.files[int(torch.randint(len(self.files), (), generator=generator))]
        scene = panels.Scenes.load([file]).sample(self.frame, generator, lights=self.lights)
        panel, domain = self.family.sample(generator), self.domain
        if domain.kind == "raw":
            capture = panels.simulate(
                scene,
                panel,
                cfa=domain.cfa,
                white_balance=domain.white_balance,
                generator=generator,
            )
            truth = isp.encode(scene.clamp(0, 1), domain.encoding)
        else:
            capture, truth = panels.simulate_pair(
                scene, panel, encoding=domain.encoding, generator=generator
            )
        capture, truth = Pair(file.stem, capture[0], truth[0], domain.cfa).in_domain(domain)
        return capture[0], truth[0]
