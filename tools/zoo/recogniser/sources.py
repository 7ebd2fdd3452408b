"""The files that the recogniser learns from, and those that are held out to test it."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from udclib.io import Photo, find_pairs, list_images, read_image, to_tensor

_SETS = {"toled": "toled", "poled": "poled", "axon20": "axon30", "zfold3-small": "zfold3"}
_STRIP = 1280, 1792  # the validation columns of these two frames:
_HAVE_STRIP = ("walnuts", "pipes")
_VALIDATION_PAIRS = 12  # of zfold3-small, those with the highest numbers
_HOLD_OUT_EVERY = 8
_VALIDATION_FACES = 12


@dataclass(frozen=True, eq=False)
class RealPair:
    """A real capture through the panel ``label`` and its ground truth, as stored."""

    name: str
    label: str
    lq: Tensor
    hq: Tensor

    def columns(self, start: int, stop: int) -> "RealPair":
        """A part of the pair."""
        return RealPair(self.name, self.label, self.lq[..., start:stop], self.hq[..., start:stop])


def split_photos(data: Path) -> tuple[list[Path], list[Path]]:
    """The clean photos to train on, and those held out: every eighth, mist, the last faces."""
    photos = sorted(list_images(data / "photos"))
    held_out = [p for i, p in enumerate(photos) if i % _HOLD_OUT_EVERY == 0 or "haze" in p.name]
    faces = sorted(list_images(data / "faces"))
    kept = [photo for photo in photos if photo not in held_out]
    return kept + faces[:-_VALIDATION_FACES], held_out + faces[-_VALIDATION_FACES:]


def split_pairs(data: Path) -> tuple[list[RealPair], list[RealPair]]:
    """The real pairs to train on, and the validation parts."""
    training, validation = [], []
    for folder, label in _SETS.items():
        pairs = [
            RealPair(lq.stem, label, read_stored(lq), read_stored(hq))
            for lq, hq in find_pairs(data / "pairs" / folder)
        ]
        if folder == "zfold3-small":
            pairs.sort(key=lambda pair: int(pair.name.rpartition("_")[2]))
            validation += pairs[-_VALIDATION_PAIRS:]
            pairs = pairs[:-_VALIDATION_PAIRS]
        for pair in pairs:
            if pair.name in _HAVE_STRIP:
                training.append(pair.columns(0, _STRIP[0]))
                validation.append(pair.columns(*_STRIP))
            else:
                (validation if (folder, pair.name) == ("axon20", "5") else training).append(pair)
    return training, validation


def read_stored(path: Path) -> Tensor:
    """A photo's values as they are stored, 1 x 3 x H x W; a raw file is developed."""
    image = read_image(path)
    return to_tensor(image.pixels if isinstance(image, Photo) else image.develop()).contiguous()
