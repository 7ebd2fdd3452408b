"""A run into a folder that holds a model works in a subfolder, and replaces it only at the end."""

import copy
import shutil
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from udclib.atomic import check_writable
from udclib.errors import UDCError
from udclib.messages import tell
from udclib.training.model import open_start
from udclib.training.recipe import Model, Validation
from udclib.training.run_folder import RunFolder
from udclib.training.tasks import FrameTask
from udclib.zoo import Restorer, load_pretrained
from udclib.zoo.config import CONFIG_FILE, WEIGHTS_FILE

#: The folder, within an output, of a run that has not replaced that output's model.
CANDIDATE = "candidate"
_COMPARED_FRAMES = 16


def working_folder(output: Path, resume: bool, overwrite: bool) -> RunFolder:
    """Where the run into ``output`` keeps its work. An output that may not be used is refused."""
    check_writable(output, True, folder=True)
    own, candidate = RunFolder(output), RunFolder(output / CANDIDATE)
    if resume and candidate.training.is_dir():
        return candidate
    if resume and own.state_file.exists():
        return own
    check_output(output, overwrite)
    return candidate if _has_files(output) else own


def check_output(output: Path, overwrite: bool, beside: str | None = None) -> None:
    """Refuse a folder that cannot be written, or that has files (``beside`` one subfolder)."""
    check_writable(output, overwrite or not _has_files(output, beside), folder=True)
    candidate = output / CANDIDATE
    if candidate.is_file() or (
        _has_files(candidate) and not RunFolder(candidate).training.is_dir()
    ):
        raise UDCError(f"A run needs {candidate} for its work, and that is not a run's. Move it.")


def _has_files(folder: Path, beside: str | None = None) -> bool:
    """A run that was killed before its first save has left only empty folders and drafts."""
    files = (path for path in folder.rglob("*") if not path.is_dir() and path.suffix != ".partial")
    return any(path.relative_to(folder).parts[0] != beside for path in files)


def promote(candidate: Path, output: Path, save: Callable[[Path], None]) -> None:
    """``save`` the model into ``output``, and then move the candidate's other files there."""
    save(output)
    new, old = RunFolder(candidate), RunFolder(output)
    try:
        old.clear()
        # The state goes last: until then, a resumed run finds it and comes back here.
        for path in sorted(candidate.rglob("*"), key=lambda path: path == new.state_file):
            if (
                path.is_file()
                and path.name not in (CONFIG_FILE, WEIGHTS_FILE)
                and path.suffix != ".partial"
            ):
                place = output / path.relative_to(candidate)
                place.parent.mkdir(parents=True, exist_ok=True)
                path.replace(place)
        shutil.rmtree(candidate)
    except OSError as error:
        raise UDCError(f"Cannot write {output}: {error.strerror or error}") from error


def holds(folder: Path, model: Restorer) -> bool:
    """Whether ``folder`` is a checkpoint of this model's weights, whatever name it came by."""
    try:
        stored = load_pretrained(folder, network=copy.deepcopy(model.network)).state_dict()
    except UDCError:
        return False
    own = model.state_dict()
    return own.keys() == stored.keys() and all(
        torch.equal(own[key].cpu(), stored[key]) for key in own
    )


def would_replace_a_better_start(task: FrameTask, output: Path) -> bool:
    """Whether ``output`` holds the task's start, and that scores above the trained model."""
    if task.views > 1:
        return False  # the triplet loss has no score
    start = open_start(task.recipe.model, task.inputs)
    if start is None or not holds(output, start):
        return False
    old, new = _score(task, start), _score(task, task.model)
    if old > new:
        tell(f"The new model scores {new:.2f} dB. Its start, with {old:.2f} dB, stays in {output}.")
    return old > new


def _score(task: FrameTask, model: Restorer) -> float:
    """On the recipe's validation frames or, if it has none, on frames of its training data."""
    recipe, validation = task.recipe, task.recipe.validation
    if not (validation.pairs or validation.simulated):
        validation = Validation(recipe.pairs, recipe.simulated)
    inputs = replace(task.inputs, objects={**task.inputs.objects, "model": model})
    recipe = replace(recipe, model=Model(start="model"), validation=validation)
    frames = type(task)(recipe, inputs, task.device).validation()
    return statistics.fmean(score() for score in frames[:: 1 + len(frames) // _COMPARED_FRAMES])
