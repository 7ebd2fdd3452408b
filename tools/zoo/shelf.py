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
from udclib.training.model import encoder_of
from udclib.training.stages import learned_stages
from udclib.training.tasks import TASKS, StageTask
from udclib.zoo import Restorer, index, load_pretrained
from udclib.zoo.config import WEIGHTS_FILE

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
        if (part := _part_of(load_pretrained(holder), TASKS[network or ""])) is None:
            return None
        part.save(self.scratch / "packaged" / name, half=True, overwrite=True)
        return self.scratch / "packaged" / name

    def put(self, name: str, run: Path, record: Record) -> None:
        """Take the weights in the folder ``run``, and write the parcel anew."""
        if (run / FILE).exists():
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run / FILE, self.folder / name / FILE)
        else:
            load_pretrained(run).save(self.folder / name, half=True, overwrite=True)
        self.records[name] = record
        records = {name: asdict(record) for name, record in self.records.items()}
        text = json.dumps({"format_version": _FORMAT_VERSION, "records": records}, indent=1)
        (self.folder / _RECORDS).write_text(text, "utf-8")
        files = (path for path in self.folder.rglob("*") if path.is_file())
        write_parcel(self.place, _PARCEL, self.folder, files, int(MEGABYTE * self.caps.file_mb))


def _part_of(model: Restorer, task: type) -> Restorer | None:
    """The encoder or the stage within a checkpoint, as that task's own run would hold it."""
    if not issubclass(task, StageTask):
        return Restorer(encoder_of(model), model.domain, card=model.card)
    stages = learned_stages(model)
    place = next((i for i, stage in enumerate(stages) if isinstance(stage, task.kind)), None)
    if place is None:
        return None
    return Restorer(None, model.domain, stages[: place + 1], card=model.card)
