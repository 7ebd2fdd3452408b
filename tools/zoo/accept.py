"""Scoring trained weights, and putting those that are better into the package."""

import csv
import shutil
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from tools.zoo import stored_outputs
from tools.zoo.recogniser.task import FILE, accuracy_on_held_out
from tools.zoo.scores import measure
from tools.zoo.table import TABLE
from tools.zoo_index import write_index
from udclib.atomic import atomic_file
from udclib.errors import UDCError
from udclib.zoo import Card, Restorer, index, load_pretrained
from udclib.zoo.config import WEIGHTS_FILE
from udclib.zoo.recognition.network import Recogniser


def accept_checkpoint(name: str, trained: Path, data: Path, force: bool) -> bool:
    """Keep the better of the packaged and the trained weights, with a card of fresh scores.

    Returns whether that is the trained ones. ``force`` takes them in any case.
    """
    entry, packaged = TABLE[name], index.packaged_folder(name)
    assert entry.card is not None
    with tempfile.TemporaryDirectory() as folder:  # scored as it ships, in 16 bits
        load_pretrained(trained).save(folder, half=True)
        models = {"new": load_pretrained(folder)}
    if _is_restricted(models["new"].card) and not _is_restricted(entry.card):
        raise UDCError(f"{trained} comes from non-commercial weights, but {name}'s card is free.")
    if (packaged / WEIGHTS_FILE).exists() and not force:
        models = {"old": load_pretrained(packaged)} | models  # first, so that it wins a tie
    for which, model in models.items():
        scores = tuple(measure(data, model, what) for what in entry.measures)
        # Old weights keep their own terms and sources, which the table may no longer describe.
        model.card = replace(entry.card if which == "new" else model.card, scores=scores)
        print(f"{name}, {which}:", *(f"\n  {s.data}: {s.input_psnr} -> {s.psnr}" for s in scores))
    kept = max(models, key=lambda which: _merit(models[which]))
    models[kept].save(packaged, half=True, overwrite=True)
    if kept == "new":
        stored_outputs.store(name, load_pretrained(packaged))
        write_index(index.read_index() | {name: None})
    return kept == "new"


def accept_recogniser(trained: Path, data: Path, force: bool) -> bool:
    """As `accept_checkpoint`. The better one makes more right choices, over all kinds of image."""
    files = {"old": index.ZOO_FOLDER / "recognition" / FILE, "new": trained / FILE}
    merits = {}
    for which in ["new"] if force else files:
        shares = accuracy_on_held_out(Recogniser.load(files[which]), data)
        print(f"recogniser, {which}:", *(f"\n  {kind}: {x:.1%}" for kind, x in shares.items()))
        merits[which] = statistics.fmean(shares.values())
    if is_better := max(merits, key=merits.__getitem__) == "new":
        with atomic_file(files["old"]) as draft:
            shutil.copyfile(files["new"], draft)
    return is_better


def _merit(model: Restorer) -> float:
    """The mean of the card's scores, less those on captures that went into a profile."""
    return statistics.fmean(s.psnr for s in model.card.scores if "informed" not in s.data)


def _is_restricted(card: Card) -> bool:
    return "non-commercial" in card.terms.casefold()


def write_credits(data: Path) -> None:
    """Credit the open photos, beside the weights."""
    with (data / "photos.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    by_terms: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        by_terms.setdefault((row["source"], row["licence"]), set()).add(row["credit"])
    lines = ["# The open images behind these weights", ""]
    lines += [f"- {s} ({terms}): {'; '.join(sorted(who))}" for (s, terms), who in by_terms.items()]
    lines += [
        "- Portraits from Pexels, Unsplash and Visual Hunt (CC0)",
        "- HDR panoramas from Poly Haven (CC0)",
    ]
    (index.ZOO_FOLDER / "weights" / "CREDITS.md").write_text(
        "\n".join(lines) + "\n", encoding="utf-8"
    )
