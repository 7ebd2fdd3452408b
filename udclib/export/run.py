"""The export from end to end: the options, the files, and what is said of them."""

import copy
import json
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import onnx
import torch
from torch import nn

from udclib.atomic import atomic_file, check_writable
from udclib.datasets.sources import PairSource
from udclib.errors import UDCError
from udclib.export.captures import Size, example, users_captures
from udclib.export.graphs import in_tiles, of_fixed_size, of_free_size
from udclib.export.reducing import Precision, reduce_precision
from udclib.export.runtime import Arrays, as_arrays, count_multiply_adds
from udclib.export.tiles import fit_tile, margin_of
from udclib.io.dumps import parse_size
from udclib.kernels.switch import fast_kernels
from udclib.messages import tell
from udclib.zoo import Restorer, as_restorer

_SAMPLE_SIZE = (512, 512)  # at which a graph of free size is measured


def export_onnx(
    model: nn.Module | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    size: str | Sequence[int] | None = None,
    tile: str | Sequence[int] | None = None,
    precision: Precision = "fp32",
    captures: PairSource | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> float:
    """Write ``model`` as an ONNX graph that does its whole job, with no FFT or complex numbers.

    The input is ``mosaic`` (B x 1 x H x W, even sides) or ``image`` (B x 3 x H x W), and for a
    guided network also ``guide`` (B x 3 x H x W). The output is ``restored``. Nothing is written
    unless ONNX Runtime agrees with PyTorch to 1e-3 in float32. Returns the largest difference.

    :param size: Width and height, as ``"1152x864"`` or two numbers: one frame of that size, in the
        form that suits a phone. Without it the batch size, height and width are free.
    :param tile: Width and height. ``path`` then holds only what needs the whole frame, and
        ``NAME-tile.onnx`` beside it holds DREUDC for one tile.
    :param precision: That of the learned layers: ``"fp32"``, ``"fp16"`` or ``"int8"``.
    :param captures: Pairs, or a folder of captures alone, on which int8 is calibrated and the loss
        is measured. By default they are simulated.
    :param verbose: Print the size, the multiply-adds per pixel and the loss, as the command does.
    """
    path = Path(path)
    paths = [path] if tile is None else [path, path.with_stem(f"{path.stem}-tile")]
    for each in paths:
        check_writable(each, overwrite)
        if not isinstance(model, nn.Module) and os.path.realpath(model) == os.path.realpath(each):
            raise UDCError(f"{each} is the model itself. Choose another output.")
    if precision not in get_args(Precision):
        raise UDCError(f"The precision is fp32, fp16 or int8, not {precision!r}.")
    if captures is not None and precision == "fp32":
        raise UDCError("Captures serve --precision fp16 or int8 only. Choose one of them.")
    if tile is not None and size is None:
        raise UDCError("--tile (tile=) needs the frame's --size (size=) too.")
    restorer = copy.deepcopy(as_restorer(model)).to("cpu", torch.float32).eval()
    frame = _SAMPLE_SIZE if size is None else _frame_size(restorer, size)
    window = frame if tile is None else fit_tile(restorer, parse_size(tile)[::-1], frame)

    # The plain forms are what is traced, and they need no time to compile.
    with torch.no_grad(), fast_kernels(False):
        own = None if captures is None else users_captures(restorer, frame, captures)
        if tile is not None:
            graphs, difference = in_tiles(restorer, frame, window)
        else:
            graphs, difference = (
                of_free_size(restorer) if size is None else of_fixed_size(restorer, frame)
            )
        sample = as_arrays(example(restorer, 1, *frame)) if size is None else None
        cost = _cost(graphs, frame, window, sample) if verbose else ""
        notes = [f"ONNX Runtime agrees with PyTorch to {difference:.1e} in fp32.", cost]
        if precision != "fp32":
            graphs, loss = reduce_precision(restorer, graphs, precision, frame, window, own)
            notes.append(loss)

    metadata: dict[str, object] = {"domain": asdict(restorer.domain), "card": asdict(restorer.card)}
    if tile is not None:
        metadata["margin"] = margin_of(restorer)
    _write(paths, graphs, metadata)
    if verbose:
        sizes = (f"{each} ({each.stat().st_size / 1e6:.1f} MB)" for each in paths)
        print(f"Wrote {' and '.join(sizes)}.", *notes, sep="\n")
    return difference


def _frame_size(model: Restorer, size: str | Sequence[int]) -> Size:
    width, height = parse_size(size)
    if model.domain.kind == "raw" and (width % 2 or height % 2):
        raise UDCError(f"A mosaic's sides must be even, not {width}x{height}.")
    panel = model.panel
    if panel and panel.patterns and panel.frame_size and panel.frame_size != (height, width):
        tell(
            f"The panel was measured on frames of {panel.frame_size[1]}x{panel.frame_size[0]}. "
            f"At {width}x{height} the graph leaves its fixed patterns in."
        )
    return height, width


def _cost(graphs: list[onnx.ModelProto], frame: Size, tile: Size, inputs: Arrays | None) -> str:
    whole, *tiled = (count_multiply_adds(graph, inputs) for graph in graphs)
    text = f"{whole / math.prod(frame):,.0f} multiply-adds per pixel at {frame[1]}x{frame[0]}"
    return text + "".join(f", and {n / math.prod(tile):,.0f} in a tile" for n in tiled) + "."


def _write(paths: list[Path], graphs: list[onnx.ModelProto], metadata: dict[str, object]) -> None:
    entries = {f"udclib.{key}": json.dumps(value) for key, value in metadata.items()}
    with ExitStack() as drafts:  # no file gets its name until all are written
        for path, graph in zip(paths, graphs, strict=True):
            onnx.helper.set_model_props(graph, entries)
            drafts.enter_context(atomic_file(path)).write_bytes(graph.SerializeToString())
