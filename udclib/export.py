"""Export to ONNX, for runtimes on phones and elsewhere."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.atomic import atomic_file, check_writable
from udclib.errors import UDCError, import_extra
from udclib.zoo import Restorer, as_restorer

Size = tuple[int, int, int]  # batch, height, width

OPSET = 18
TOLERANCE = 1e-3
_TRACED_SIZE = (200, 296)  # no axis of any map is 1, which the exporter would take as fixed
_CHECKED_SIZES = ((1, 128, 192), (2, 71, 45), (1, 10, 334))
_MAX_CHECKED_PIXELS = 2_500_000
_FOURIER_OPERATORS = {"DFT", "STFT"}


def export_onnx(
    model: nn.Module | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> float:
    """Write ``model`` as one ONNX file, with a free batch size, height and width.

    The graph does the module's whole job, pre-compensation included, with no FFT or complex
    numbers. Its input is ``mosaic`` (B x 1 x H x W, even sides) or ``image`` (B x 3 x H x W),
    and for a guided network also ``guide`` (B x 3 x H x W). Its output is ``restored``.

    The file is written only if ONNX Runtime agrees with PyTorch to 1e-3 at sizes other than the
    traced one. Returns the largest difference.
    """
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    check_writable(path, overwrite)
    if not isinstance(model, nn.Module) and _same_file(model, path):
        raise UDCError(f"{path} is the model itself. Choose another output.")
    restorer = copy.deepcopy(as_restorer(model)).to("cpu", torch.float32).eval()
    with torch.no_grad():
        graph, preparation = _convert(restorer)
        difference = _compare(restorer, restorer, graph, _CHECKED_SIZES)
        # Fixed patterns apply at one size only, at which the network would need gigabytes.
        frame = restorer.panel and restorer.panel.frame_size
        if frame and frame[0] * frame[1] <= _MAX_CHECKED_PIXELS:
            on_frame = _compare(restorer, restorer.prepare, preparation, [(1, *frame)])
            difference = max(difference, on_frame)
    with atomic_file(path) as draft:
        draft.write_bytes(graph)
    return difference


def _same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


class _Stages(nn.Module):
    """A restorer that also returns its prepared input, so that this part can be checked alone."""

    def __init__(self, model: Restorer) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, guide: Tensor | None = None) -> tuple[Tensor, Tensor]:
        prepared = self.model.prepare(x, guide)
        return self.model.refine(prepared), prepared


def _convert(model: Restorer) -> tuple[bytes, bytes]:
    """The whole graph, and the part of it that comes before the network."""
    inputs = _example(model, 2, *_TRACED_SIZE)
    axes = {0: "batch", 2: "height", 3: "width"}
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                _Stages(model).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["restored", "prepared"],
                dynamic_shapes=[axes] * len(inputs),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UDCError(f"PyTorch cannot export this model: {error.__cause__ or error}") from error
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        if node.op_type in _FOURIER_OPERATORS:
            raise UDCError(f"This model needs {node.op_type}, which runtimes on phones lack.")
        del node.metadata_props[:]  # stack traces, with this machine's paths
    extractor = import_extra("onnx.utils", "onnx").Extractor(proto)
    preparation = extractor.extract_model(list(inputs), ["prepared"]).SerializeToString()
    del proto.graph.output[1]
    proto.metadata_props.add(key="udclib.domain", value=json.dumps(asdict(model.domain)))
    proto.metadata_props.add(key="udclib.card", value=json.dumps(asdict(model.card)))
    return proto.SerializeToString(), preparation


def _compare(
    model: Restorer, function: Callable[..., Tensor], graph: bytes, sizes: Iterable[Size]
) -> float:
    """The largest difference between ``function`` and its ``graph``, on inputs for ``model``."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.enable_cpu_mem_arena = options.enable_mem_reuse = False  # halves the peak
    session: Any = None
    largest = 0.0
    for size in sizes:
        inputs = _example(model, *size)
        expected = function(*inputs.values())
        try:
            session = session or runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            (found,) = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise UDCError(f"Nothing was written: ONNX Runtime failed: {error}") from error
        same_shape = found.shape == expected.shape
        difference = (
            float((expected - torch.tensor(found)).abs().max()) if same_shape else torch.inf
        )
        if not difference <= TOLERANCE:
            raise UDCError(
                f"Nothing was written: at {size[1]} x {size[2]}, ONNX Runtime differs from "
                f"PyTorch by {difference:.2g}. The limit is {TOLERANCE}."
            )
        largest = max(largest, difference)
    return largest


def _example(model: Restorer, batch: int, height: int, width: int) -> dict[str, Tensor]:
    """Inputs by name. They are smooth with some noise, as captures are."""
    is_raw = model.domain.kind == "raw"
    size = (height + height % 2, width + width % 2) if is_raw else (height, width)
    generator = torch.Generator().manual_seed(0)
    coarse = 0.05 + 0.6 * torch.rand(batch, 3, 5, 5, generator=generator)
    scene = F.interpolate(coarse, size, mode="bilinear")
    scene[..., 4:8, 4:8] = 0.96  # a lamp, without which a flare stage does nothing
    x = model.domain.capture(scene + 0.04 * torch.rand(scene.shape, generator=generator))
    return {"mosaic" if is_raw else "image": x} | ({"guide": scene} if model.guided else {})


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's remarks on its own internals. The comparison is what counts."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings(action="ignore"):
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
