"""The folder layouts and values of the public data sets. Nothing is downloaded."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np
import torch
from torch import Tensor

from udclib.datasets.balance import with_auto_balance
from udclib.datasets.files import read_array, read_pair
from udclib.datasets.pairs import Pair, PairSet
from udclib.errors import UDCError
from udclib.io import (
    RawImage,
    find_folder,
    find_pairs,
    from_array,
    list_images,
    pair_files,
    to_tensor,
)
from udclib.isp import PAPER_DOMAIN, unpack

Layout = Literal["folders", "oled", "dreudc", "synth", "udc-sit"]
Split = Literal["train", "val", "test"]

_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "val": ("val", "validation"),
    "test": ("test", "testing"),
}
_SYNTH_PSFS = tuple("123456789")


def open_pairs(
    path: str | os.PathLike[str],
    layout: Layout = "folders",
    *,
    subset: str | None = None,
    split: Split = "train",
    cfa: str | None = None,
    white_balance: Sequence[float] | Literal["auto"] | None = None,
    aligned: bool = True,
    **raw_options: Any,
) -> PairSet:
    """List the pairs of a data set. Folder names match in any case.

    :param layout: ``"folders"`` is ``LQ/`` and ``HQ/``, paired by stem. ``"oled"`` is T-OLED and
        P-OLED. The others are named for their sets.
    :param subset: ``"toled"`` or ``"poled"``; ``"axon"`` or ``"zfold"``; SYNTH's PSF, ``"1"`` to
        ``"9"`` (by default ``"5"``, the centre) or ``"all"``; for ``"folders"``, a folder within
        ``path``.
    :param split: ``"folders"`` has no splits.
    :param cfa: The Bayer order of bare mosaics. It and the options below replace a set's own.
    :param white_balance: R, G and B gains for raw pairs, in place of their own.
        ``"auto"`` gives all pairs the gains that make the ground truths' highlights white.
    :param aligned: If false, the ground truths in ``"folders"`` may have another size or Bayer
        order, as `udclib.calibrate` allows.
    :param raw_options: The mosaics' levels, and a dump's size and packing: see
        `udclib.io.read_image`.
    """
    for key, value, kind in (("layout", layout, Layout), ("split", split, Split)):
        if value not in get_args(kind):
            raise UDCError(f"The {key} must be one of {', '.join(get_args(kind))}, not {value!r}.")
    root = Path(path)
    if layout == "oled":
        return _oled(root, _one_of(subset, ("toled", "poled")), split)
    if layout == "synth":
        return _synth(root, _one_of(subset or "5", (*_SYNTH_PSFS, "all")), split)
    is_auto = isinstance(white_balance, str) and white_balance == "auto"
    given = {"cfa": cfa, "white_balance": None if is_auto else white_balance, **raw_options}
    given = {name: value for name, value in given.items() if value is not None}
    read: Callable[[Path, Path], Pair]
    if layout == "folders":
        files = find_pairs(root if subset is None else _folder(root, subset))
        read = functools.partial(read_pair, aligned=aligned, **given)
    elif layout == "dreudc":
        files = _dreudc_files(root, _one_of(subset, ("axon", "zfold")), split)
        paper = {"cfa": PAPER_DOMAIN.cfa, "white_balance": PAPER_DOMAIN.white_balance}
        read = functools.partial(read_pair, **{"eight_bit": True, **paper, **given})
    else:
        files = find_pairs(_folder(root, *_SPLIT_FOLDERS[split]))
        read = functools.partial(_read_udc_sit, options=given)
    return with_auto_balance(_listed(files, read)) if is_auto else _listed(files, read)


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
    names = [str(number) for number in range(1, len(truths) + 1)]
    rows = zip(names, captures, truths, strict=True)
    return PairSet(tuple(names), tuple(functools.partial(_oled_pair, *row) for row in rows))


def _oled_pair(name: str, capture: np.ndarray, truth: np.ndarray) -> Pair:
    lq, hq = (_tensor(image).permute(2, 0, 1).contiguous() / 255 for image in (capture, truth))
    return Pair(name, lq, hq, encoding="linear")


def _dreudc_files(root: Path, panel: str, split: Split) -> list[tuple[Path, Path]]:
    folder = _folder(_folder(find_folder(root, ["dataset"]) or root, "raw"), *_SPLIT_FOLDERS[split])
    return pair_files(_folder(folder, panel), _folder(folder, "clean"), by_order=True)


def _synth(root: Path, psf: str, split: Split) -> PairSet:
    if psf == "all":
        sets = {psf: _synth(root, psf, split) for psf in _SYNTH_PSFS}
        readers = {
            f"{psf}-{name}": read
            for psf, pairs in sets.items()
            for name, read in zip(pairs.names, pairs.readers, strict=True)
        }
        return PairSet(
            tuple(readers), tuple(functools.partial(_named, *one) for one in readers.items())
        )
    sides = _folder(_folder(root, "input"), f"ZTE_new_{psf}"), _folder(root, "GT")
    return _listed(
        pair_files(*(_folder(side, *_SPLIT_FOLDERS[split]) for side in sides)), read_pair
    )


def _named(name: str, read: Callable[[], Pair]) -> Pair:
    return dataclasses.replace(read(), name=name)


def _read_udc_sit(lq: Path, hq: Path, options: dict[str, Any]) -> Pair:
    sensor: dict[str, Any] = {"cfa": "GRBG", "bit_depth": 10} | options
    sensor = {name: value for name, value in sensor.items() if name not in ("size", "packing")}
    images = []
    for path in (lq, hq):
        planes = _tensor(read_array(path))  # width x height x (Gr, R, B, Gb)
        if planes.shape[2:] != (4,) or not planes.isfinite().all():
            raise UDCError(f"{path} must hold four finite planes; it is {tuple(planes.shape)}.")
        counts = unpack(planes.permute(2, 1, 0)[None].contiguous())[0, 0]
        images.append(cast(RawImage, from_array(counts.numpy(), **sensor)))
    lq_mosaic, hq_mosaic = (to_tensor(image.pixels)[0] for image in images)
    return Pair(hq.stem, lq_mosaic, hq_mosaic, images[0].cfa, images[0].white_balance)


def _listed(files: list[tuple[Path, Path]], read: Callable[[Path, Path], Pair]) -> PairSet:
    readers = tuple(functools.partial(read, lq, hq) for lq, hq in files)
    return PairSet(tuple(hq.stem for _, hq in files), readers)


def _folder(parent: Path, *names: str) -> Path:
    if found := find_folder(parent, names):
        return found
    raise UDCError(f"{parent.absolute()} has no folder {names[0]}, which this layout needs.")


def _one_of(subset: str | None, known: tuple[str, ...]) -> str:
    if subset is None or subset.lower() not in known:
        raise UDCError(f"This layout's subset must be one of {', '.join(known)}, not {subset!r}.")
    return subset.lower()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32))
