"""The weights that legs have trained so far, and the parcel in which they travel."""

import json
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.zoo.parcels import read_parcel, write_parcel
from tools.zoo.recogniser.task import FILE
from tools.zoo.table import TABLE
from udclib.errors import UDCError
from udclib.isp import Domain
from udclib.training.replacing import holds
from udclib.training.stages import learned_stages
from udclib.zoo import STAGES, Restorer, index, load_pretrained
from udclib.zoo.config import WEIGHTS_FILE, read_config

_PARCEL, _RECORDS, _FORMAT_VERSION = "weights", "records.json", 1
MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Caps:
    """How many files the weights may take, and how many MB each and all of them."""

    files: int = 8
    file_mb: float = 16
    total_mb: float = 30

    def check(self, size: int) -> None:
        """Refuse weights of ``size`` bytes, if they do not fit."""
        if size > MEGABYTE * min(self.total_mb, self.files * self.file_mb):
            count = math.ceil(size / (MEGABYTE * self.file_mb))
            raise UDCError(
                f"The weights take about {size / MEGABYTE:.1f} MB in {count} files, which is over "
                "the caps. Raise them, or train fewer checkpoints into this folder."
            )


@dataclass(frozen=True)
class Record:
    """What an entry has behind it.

    :param psnr: Its validation score, if its recipe has one.
    :param rate: The factor on its recipe's learning rate. A leg that gains nothing halves it.
    """

    legs: int = 0
    steps: int = 0
    psnr: float | None = None
    rate: float = 1.0


class Shelf:
    """The parcel in the folder ``place``, unpacked into the empty folder ``scratch``.

    It holds weights in 16 bits and no optimiser's state, which would take eight times the room.
    """

    def __init__(self, place: Path, scratch: Path, caps: Caps) -> None:
        self.place, self.scratch, self.caps = place, scratch, caps
        self.folder = scratch / "shelf"
        self.records: dict[str, Record] = {}
        if read_parcel(place, _PARCEL, self.folder):
            stored = json.loads((self.folder / _RECORDS).read_bytes())
            if stored["format_version"] > _FORMAT_VERSION:
                raise UDCError(f"The weights in {place} need a newer checkout.")
            self.records = {name: Record(**each) for name, each in stored["records"].items()}
            for name, count in stored["held_stages"].items():
                holder = load_pretrained(self.folder / str(TABLE[name].inside))
                _first_stages(holder, count).save(self.folder / name, half=True)

    def trained(self, name: str) -> Path | None:
        """The folder of an entry's weights, if a leg has trained it."""
        return self.folder / name if name in self.records else None

    def packaged(self, name: str, network: str | None) -> Path | None:
        """The folder of an entry's weights as they ship, if they do.

        :param network: Its recipe's ``model.network``.
        """
        if network == "recogniser":
            return index.ZOO_FOLDER / "recognition"
        inside = TABLE[name].inside
        holder = index.packaged_folder(inside or name)
        if not (holder / WEIGHTS_FILE).exists():
            return None
        if inside is None:
            return holder
        model = load_pretrained(holder)
        stages = learned_stages(model)
        found = [i for i, stage in enumerate(stages) if isinstance(stage, STAGES[network or ""])]
        if not found:
            return None
        folder = self.scratch / "packaged" / name
        _first_stages(model, found[0] + 1).save(folder, half=True, overwrite=True)
        return folder

    def put(self, name: str, run: Path, record: Record) -> None:
        """Take the weights in the folder ``run``, and write the parcel anew."""
        if (run / FILE).exists():
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run / FILE, self.folder / name / FILE)
        else:
            load_pretrained(run).save(self.folder / name, half=True, overwrite=True)
        self.records[name] = record
        records = {name: asdict(record) for name, record in self.records.items()}
        held = self.held_stages()
        stored = {"format_version": _FORMAT_VERSION, "records": records, "held_stages": held}
        (self.folder / _RECORDS).write_text(json.dumps(stored, indent=1), "utf-8")
        files = [self.folder / _RECORDS]
        files += [
            file for each in self.records.keys() - held for file in (self.folder / each).iterdir()
        ]
        write_parcel(self.place, _PARCEL, self.folder, files, int(MEGABYTE * self.caps.file_mb))

    def held_stages(self) -> dict[str, int]:
        """The entries that are just so many first stages of a checkpoint here, and need no room."""
        held = {}
        for name in self.records.keys() & TABLE.keys():
            if holder := self.trained(TABLE[name].inside or ""):
                count = len(read_config(self.folder / name).stages)
                if holds(self.folder / name, _first_stages(load_pretrained(holder), count)):
                    held[name] = count
        return held


def _first_stages(model: Restorer, count: int) -> Restorer:
    """A checkpoint's first learned stages, as the run of the last of them holds them."""
    return Restorer(None, Domain("rgb", "linear"), learned_stages(model)[:count], card=model.card)
