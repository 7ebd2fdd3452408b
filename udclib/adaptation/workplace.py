"""The folder in which an adaptation works, and from which an interrupted one goes on."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from udclib.atomic import atomic_file
from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.panels import Panel, load_panel
from udclib.training.run_folder import RunFolder
from udclib.zoo import Restorer


def fingerprint(pairs: Sequence[Pair], origin: Restorer | None, *settings: object) -> str:
    """A digest that is the same for two calls only if one can continue the other."""
    digest = hashlib.sha256(repr([*settings, *(pair.encoding for pair in pairs)]).encode())
    weights = origin.state_dict().values() if origin else ()
    for tensor in (*weights, *(image for pair in pairs for image in (pair.lq, pair.allowed))):
        digest.update(tensor.to(torch.float16).contiguous().numpy().tobytes())
    return digest.hexdigest()


def open_workplace(
    path: Path, identity: str, measured: Panel, overwrite: bool
) -> tuple[RunFolder, Panel]:
    """The folder, and the panel to train behind: a run that goes on keeps the one it began with."""
    work, panel_file = RunFolder(path), path / "measured.panel"
    stamp = work.training / "inputs.sha256"
    if any(path.rglob(work.state_file.name)):
        if stamp.exists() and stamp.read_bytes() == identity.encode():
            return work, load_panel(panel_file) if panel_file.exists() else measured
        if not overwrite:
            raise UDCError(
                f"{path} holds an unfinished run with other pairs, photos, start or device. "
                "Choose another output, or pass --overwrite (overwrite=True) to drop that run."
            )
    shutil.rmtree(path, ignore_errors=True)
    with atomic_file(stamp) as draft:
        draft.write_bytes(identity.encode())
    measured.save(panel_file)
    return work, measured
