"""From a module to a graph."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.export.bands import cut_into_bands, repeat_bands
from udclib.export.folding import fold_constants, simplify
from udclib.export.lowering import lower_operators
from udclib.export.ranks import lower_ranks

OPSET = 18
_FOURIER_OPERATORS = {"DFT", "STFT"}


def trace_fixed(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> ir.Model:
    """A graph for the size of ``inputs`` alone, in the form that suits a phone."""
    cut_into_bands(module := copy.deepcopy(module))
    model = _trace(module, inputs, outputs, None)
    fold_constants(model)
    lower_operators(model)
    lower_ranks(model)
    repeat_bands(model)
    return model


def trace_free(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> ir.Model:
    """A graph with a free batch size, height and width."""
    return _trace(module, inputs, outputs, [{0: "batch", 2: "height", 3: "width"}] * len(inputs))


def _trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: list[dict[int, str]] | None,
) -> ir.Model:
    try:
        with quiet_tools():
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=free_axes,
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            for node in program.model.graph:
                if node.op_type in _FOURIER_OPERATORS:
                    raise UDCError(
                        f"This model needs {node.op_type}, which runtimes on phones lack."
                    )
            simplify(program.model)
    except torch.onnx.OnnxExporterError as error:
        raise UDCError(f"PyTorch cannot export this model: {error.__cause__ or error}") from error
    common.ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the user's paths
    return program.model


@contextmanager
def quiet_tools() -> Iterator[None]:
    """Hide the tools' remarks on their own internals. The comparison is what counts."""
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
