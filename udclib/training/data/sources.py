"""From a recipe's data tables to sources of frames."""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from udclib.datasets import PairSet, open_pairs, with_masks
from udclib.errors import UDCError
from udclib.io import list_images
from udclib.panels import load_family
from udclib.panels.scenes import Scenes
from udclib.training.data.batches import Mixture
from udclib.training.data.frames import Frame, FrameSource, pool_size
from udclib.training.data.paired import PairedSource
from udclib.training.data.simulated import SimulatedSource
from udclib.training.inputs import Inputs
from udclib.training.recipe import Pairs, Recipe
from udclib.training.simulated_table import Simulated
from udclib.training.source_table import Source
from udclib.zoo import Restorer

_DECODING_THREADS = 8
_TRAINING, _VALIDATION = 1, 2


class Sources:
    """Opens a recipe's data. Each photo is decoded once, whichever sources use it.

    :param restorer: Prepares the captures.
    :param simulator: Makes the frames of a ``[[simulated]]`` table.
    :param views: 2 sees each scene through two panels, for the triplet loss.
    """

    def __init__(
        self,
        recipe: Recipe,
        restorer: Restorer,
        inputs: Inputs,
        device: torch.device,
        simulator: type[SimulatedSource] = SimulatedSource,
        views: int = 1,
    ) -> None:
        self.recipe, self.restorer, self.inputs, self.device = recipe, restorer, inputs, device
        self.simulator, self.views = simulator, views
        self._decoded = functools.cache(self._decode)

    def training(self) -> Mixture:
        """The sources to train on."""
        recipe, restorer = self.recipe, self.restorer
        if not (recipe.pairs or recipe.simulated):
            raise UDCError("A recipe needs data: [[pairs]] or [[simulated]].")
        sources: list[FrameSource] = [self._paired(table, False) for table in recipe.pairs]
        for index, table in enumerate(recipe.simulated):
            sources.append(self._simulated(table, (_TRAINING, recipe.seed, index)))
        has_mosaic = restorer.takes_mosaic or restorer.domain.output == "raw"
        return Mixture(sources, restorer.domain.cfa if has_mosaic else None, self.views)

    def validation(self) -> list[Callable[[], Frame]]:
        """A function for each validation frame. Those that fit in their source's pool are kept."""
        tables = self.recipe.validation
        counted: list[tuple[FrameSource, int]] = []
        for pairs in tables.pairs:
            source = self._paired(pairs, True)
            counted.append((source, len(source.pairs)))
        for index, simulated in enumerate(tables.simulated):
            counted.append((self._simulated(simulated, (_VALIDATION, 0, index)), simulated.frames))
        frames: list[Callable[[], Frame]] = []
        for each, count in counted:
            make = functools.cache(each.frame) if count <= pool_size(each) else each.frame
            frames += [functools.partial(make, number) for number in range(count)]
        return frames

    def _paired(self, table: Pairs, validating: bool) -> PairedSource:
        if validating and not table.only:
            table = dataclasses.replace(table, only=tuple(table.held_out))
        pairs = self._open(table, table.subset)
        chosen = _choose(pairs.names, table, table.path)
        second = None
        if self.views == 2:
            if table.second_subset is None or table.held_out or table.masks or table.register:
                raise UDCError(
                    "For the triplet loss, [[pairs]] needs second_subset, the other panel, and "
                    "takes none of held_out, masks and register."
                )
            second = self._open(table, table.second_subset).only(pairs.names).select(chosen)
        if table.masks is not None:
            pairs = with_masks(pairs, self.inputs.data(table.masks))
        # A misspelt name would silently train on what was meant to be left out.
        if unknown := sorted(set(table.held_out) - set(pairs.names)):
            raise UDCError(f"held_out names {unknown[0]}, which is not in {table.path}.")
        pairs, seed = pairs.select(chosen), self.recipe.seed
        return PairedSource(table, self.restorer, pairs, self.device, seed, second, validating)

    def _open(self, table: Pairs, subset: str | None) -> PairSet:
        found = self.inputs.data(table.path)
        if not isinstance(found, Path | str):
            return PairSet.of(found)
        keys = "split", "cfa", "black_level", "white_level", "size", "bit_depth", "packing"
        return open_pairs(
            found, table.layout, subset=subset, **{k: getattr(table, k) for k in keys}
        )

    def _simulated(self, table: Simulated, key: tuple[int, ...]) -> SimulatedSource:
        families = [load_family(self.inputs.get(name)) for name in table.panels]
        if table.panel_scale is not None:
            families = [family.at_scale(table.panel_scale) for family in families]
        photos: list[Path | Tensor | Scenes] = []
        for name in table.photos:
            found = self.inputs.data(name)
            found = list_images(found) if isinstance(found, Path | str) else found
            photos += [item if isinstance(item, Tensor | Scenes) else Path(item) for item in found]
        names = [photo.stem if isinstance(photo, Path) else "" for photo in photos]
        chosen = [photos[index] for index in _choose(names, table, ", ".join(table.photos))]
        with ThreadPoolExecutor(_DECODING_THREADS) as threads:
            parts = list(threads.map(self._decoded, chosen))
        images = [image for part in parts for image in part.images]
        scenes = Scenes(images, [panorama for part in parts for panorama in part.panoramas])
        return self.simulator(table, self.restorer, scenes, families, key, self.views)

    def _decode(self, photo: Path | Tensor | Scenes) -> Scenes:
        if isinstance(photo, Scenes):
            kinds = photo.images, photo.panoramas
            return Scenes(*([image.to(self.device) for image in kind] for kind in kinds))
        if isinstance(photo, Path):
            return Scenes.load([photo], self.device)
        return Scenes([photo.reshape(1, 3, *photo.shape[-2:]).to(self.device)], [])


def _choose(names: Sequence[str], table: Source, where: str) -> list[int]:
    """The places of the names that pass ``only`` and ``leave_out``."""

    def matches(patterns: tuple[str, ...]) -> set[int]:
        found: set[int] = set()
        for pattern in patterns:
            hits = {
                i for i, n in enumerate(names) if n == pattern or fnmatch.fnmatchcase(n, pattern)
            }
            if not hits:
                raise UDCError(f"No file in {where} has the stem (name less suffix) '{pattern}'.")
            found |= hits
        return found

    wanted = matches(table.only) if table.only else set(range(len(names)))
    if chosen := sorted(wanted - matches(table.leave_out)):
        return chosen
    raise UDCError(f"There is no image to use in {where}.")
