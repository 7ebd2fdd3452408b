"""The folder layouts and values of the public data sets. Nothing is downloaded."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from udclib.datasets.balance import with_auto_balance
from udclib.datasets.files import read_array, read_pair
from udclib.datasets.pairs import Pair, PairSet
from udclib.errors import UDCError
from udclib.io import find_folder, find_pairs, list_images, pair_files
from udclib.isp import PAPER_DOMAIN, unpack

Layout = Literal["folders", "oled", "dreudc", "synth", "udc-sit"]
Split = Literal["train", "val", "test"]

_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "val": ("val", "validation"),
    "test": ("test", "testing"),
}
_UDC_SIT_WHITE = 1023


def open_pairs(
    path: str | os.PathLike[str],
    layout: Layout = "folders",
    *,
    subset: str | None = None,
    split: Split = "train",
    cfa: str | None = None,
    white_balance: Sequence[float] | Literal["auto"] | None = None,
    **raw_options: Any,
) -> PairSet:
    """List the pairs of a data set. Folder names match in any case.

    :param layout: ``"folders"`` is ``LQ/`` and ``HQ/``, paired by stem. ``"oled"`` is T-OLED and
        P-OLED. The others are named for their sets.
    :param subset: ``"toled"`` or ``"poled"``; ``"axon"`` or ``"zfold"``; SYNTH's PSF, ``"1"`` to
        ``"9"`` (by default ``"5"``, the centre); for ``"folders"``, a folder within ``path``.
    :param split: ``"folders"`` has no splits.
    :param cfa: The Bayer order of bare mosaics in ``"folders"``.
    :param white_balance: R, G and B gains for raw pairs in ``"folders"``, in place of their own.
        ``"auto"`` gives all pairs the gains that make the ground truths' highlights white.
    :param raw_options: The mosaics' levels, and a dump's size and packing: see
        `udclib.io.read_image`.
    """
    for key, value, kind in (("layout", layout, Layout), ("split", split, Split)):
        if value not in get_args(kind):
            raise UDCError(f"The {key} must be one of {', '.join(get_args(kind))}, not {value!r}.")
    root = Path(path)
    if layout == "folders":
        files = find_pairs(root if subset is None else _folder(root, subset))
        read = functools.partial(read_pair, cfa=cfa, **raw_options)
        if isinstance(white_balance, str) and white_balance == "auto":
            return with_auto_balance(_listed(files, read))
        return _listed(files, functools.partial(read, white_balance=white_balance))
    if layout == "oled":
        return _oled(root, _one_of(subset, ("toled", "poled")), split)
    if layout == "dreudc":
        return _dreudc(root, _one_of(subset, ("axon", "zfold")), split)
    if layout == "synth":
        return _synth(root, _one_of(subset or "5", tuple("123456789")), split)
    return _listed(find_pairs(_folder(root, *_SPLIT_FOLDERS[split])), _read_udc_sit)


def open_captures(folder: str | os.PathLike[str], cfa: str | None = None) -> PairSet:
    """List a folder of captures that have no ground truth. Each is paired with itself."""
    if not (files := list_images(folder)):
        raise UDCError(f"{folder} holds no images.")
    return _listed([(file, file) for file in files], functools.partial(read_pair, cfa=cfa))


def _oled(root: Path, panel: str, split: Split) -> PairSet:
    names = [f"{panel}_{split}_{side}.mat" for side in ("display", "gt")]
    nearby = (file for depth in range(3) for file in root.glob("*/" * depth + "*.[mM][aA][tT]"))
    stacks = {file.name.lower(): file for file in nearby if file.name.lower() in names}
    if not stacks:
        files = find_pairs(_folder(_folder(root, *_SPLIT_FOLDERS[split]), panel))
        return _listed(files, functools.partial(read_pair, encoding="linear"))
    if missing := [name for name in names if name not in stacks]:
        raise UDCError(f"{root} has no {missing[0]}.")
    captures, truths = (read_array(stacks[n], n[len(panel) + 1 : -len(".mat")]) for n in names)
    if captures.shape != truths.shape or truths.shape[3:] != (3,) or truths.dtype != np.uint8:
        raise UDCError(f"{' and '.join(names)} must both hold uint8 of one shape N x H x W x 3.")

    def read(index: int) -> Pair:
        lq, hq = (_tensor(stack[index]).permute(2, 0, 1) / 255 for stack in (captures, truths))
        return Pair(str(index + 1), lq.contiguous(), hq.contiguous(), encoding="linear")

    places = range(len(truths))
    return PairSet(
        tuple(str(i + 1) for i in places), tuple(functools.partial(read, i) for i in places)
    )


def _dreudc(root: Path, panel: str, split: Split) -> PairSet:
    folder = _folder(_folder(find_folder(root, ["dataset"]) or root, "raw"), *_SPLIT_FOLDERS[split])
    files = pair_files(_folder(folder, panel), _folder(folder, "clean"), by_order=True)
    cfa, gains = PAPER_DOMAIN.cfa, PAPER_DOMAIN.white_balance
    return _listed(
        files, functools.partial(read_pair, cfa=cfa, white_balance=gains, eight_bit=True)
    )


def _synth(root: Path, psf: str, split: Split) -> PairSet:
    sides = _folder(_folder(root, "input"), f"ZTE_new_{psf}"), _folder(root, "GT")
    return _listed(
        pair_files(*(_folder(side, *_SPLIT_FOLDERS[split]) for side in sides)), read_pair
    )


def _read_udc_sit(lq: Path, hq: Path) -> Pair:
    mosaics = []
    for path in (lq, hq):
        planes = _tensor(read_array(path))  # width x height x (Gr, R, B, Gb)
        if planes.shape[2:] != (4,) or not planes.isfinite().all():
            raise UDCError(f"{path} must hold four finite planes; it is {tuple(planes.shape)}.")
        mosaics.append(unpack(planes.permute(2, 1, 0)[None].contiguous())[0] / _UDC_SIT_WHITE)
    return Pair(hq.stem, mosaics[0], mosaics[1], cfa="GRBG")


def _listed(files: list[tuple[Path, Path]], read: Callable[[Path, Path], Pair]) -> PairSet:
    readers = tuple(functools.partial(read, lq, hq) for lq, hq in files)
    return PairSet(tuple(hq.stem for _, hq in files), readers)


def _folder(parent: Path, *names: str) -> Path:
    if found := find_folder(parent, names):
        return found
    raise UDCError(f"{parent} has no folder {names[0]}.")


def _one_of(subset: str | None, known: tuple[str, ...]) -> str:
    if subset is None or subset.lower() not in known:
        raise UDCError(f"This layout's subset must be one of {', '.join(known)}, not {subset!r}.")
    return subset.lower()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32))
