"""Operators that Core ML or TensorRT lack, in terms of those that they have.

Each one that is left would cut the graph in two, with a trip back to the CPU. The rules need a
graph of fixed size, and return None for a node that they leave alone.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F

from udclib.export.editing import Writer, attribute, numbers, replace, shape_of, tidy

_FLOAT = ir.DataType.FLOAT
_COMPARISONS = "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Or"
_LARGEST = float(np.finfo(np.float32).max)
_ROOT = 4096.0  # of the logarithm's first guess
_LONGEST_ENLARGED = 256  # a matrix costs this many multiply-adds for each value
_MOST_SLICES = 64


def lower_operators(model: ir.Model) -> None:
    """Apply the rules below to the nodes that work on float32, and to all comparisons."""
    for node in list(model.graph)[::-1]:  # a rule may look at the nodes that feed its own
        rule, x = _RULES.get(node.op_type), node.inputs[0] if node.inputs else None
        fits = x and (x.dtype == _FLOAT or node.op_type in _COMPARISONS)
        if rule and x and fits and (new := rule(Writer(node), node, x)):
            replace(node.outputs[0], new)
    tidy(model)


def _negated(write: Writer, x: ir.Value | None) -> ir.Value:
    return write("Mul", x, -1.0)


def _minimum(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value:
    if len(node.inputs) == 2 and (limit := numbers(node.inputs[1])) is not None and not limit.ndim:
        return write("Clip", x, -_LARGEST, limit)
    return _negated(write, write("Max", *(_negated(write, each) for each in node.inputs)))


def _reduce_minimum(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value:
    return _negated(
        write, write("ReduceMax", _negated(write, x), *node.inputs[1:], **node.attributes)
    )


def _clip(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value:
    """With both bounds, since the mobile checker takes an absent input for one of free size."""
    low, high = (*node.inputs[1:], None, None)[:2]
    return write("Clip", x, low or -_LARGEST, high or _LARGEST)


def _power(write: Writer, _: ir.Node, x: ir.Value) -> ir.Value | None:
    """``exp(log(base) * c)`` or ``exp(log(base) / c)``, as the transfer curves are written."""
    scaling = x.producer()
    if scaling is None or scaling.op_type not in ("Mul", "Div") or not scaling.inputs[0]:
        return None
    log, factor = scaling.inputs[0].producer(), numbers(scaling.inputs[1])
    if log is None or log.op_type != "Log" or factor is None:
        return None
    return write("Pow", log.inputs[0], factor if scaling.op_type == "Mul" else 1 / factor)


def _logarithm(write: Writer, _: ir.Node, x: ir.Value) -> ir.Value:
    """``n (x^(1/n) - 1)`` and a step of Halley's method, which is right to float32's last bits."""
    guess = write("Mul", write("Sub", write("Pow", x, 1 / _ROOT), 1.0), _ROOT)
    back = write("Exp", guess)
    error = write("Div", write("Sub", x, back), write("Add", x, back))
    return write("Add", guess, write("Add", error, error))


def _comparison(write: Writer, node: ir.Node, _: ir.Value) -> ir.Value:
    """Through 0 or 1 in float32, which a cast makes false or true."""
    a, b = (x if x and x.dtype == _FLOAT else write("Cast", x, to=_FLOAT) for x in node.inputs)
    larger, smaller = (a, b) if node.op_type in ("Greater", "LessOrEqual") else (b, a)
    gap = write("Add" if node.op_type == "Or" else "Sub", larger, smaller)
    if node.op_type == "Equal":
        gap = write("Max", gap, _negated(write, gap))
    step = write("Ceil", write("Clip", gap, 0.0, 1.0))
    step = write("Sub", 1.0, step) if node.op_type.endswith("Equal") else step
    return write("Cast", step, to=ir.DataType.BOOL)


def _taken(write: Writer, x: ir.Value, axis: int, index: np.ndarray) -> ir.Value | None:
    """``x`` at a constant ``index`` along ``axis``, as slices that are joined."""
    runs = np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)
    bounds = [(int(run[0]), int(run[-1]) + 1) for run in runs]
    if bounds == [(0, shape_of(x)[axis])]:
        return x
    if len(set(bounds)) > _MOST_SLICES:
        return None
    slices = {(a, b): write("Slice", x, [a], [b], [axis]) for a, b in dict.fromkeys(bounds)}
    return write("Concat", *map(slices.get, bounds), axis=axis) if bounds[1:] else slices[bounds[0]]


def _gather(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value | None:
    index, axis = numbers(node.inputs[1]), attribute(node, "axis", 0)
    if index is None or not (taken := _taken(write, x, axis, index.ravel() % shape_of(x)[axis])):
        return None
    return write("Reshape", taken, shape_of(node.outputs[0]))


def _pad(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value | None:
    amounts, level, axes = map(numbers, (*node.inputs[1:], None, None)[:3])
    if amounts is None or axes is not None:
        return None
    mode, shape = attribute(node, "mode", "constant"), list(shape_of(x))
    for axis, margins in enumerate(amounts.reshape(2, -1).T):
        (cut, cut_after), added = (-margins).clip(min=0), margins.clip(min=0)
        index = np.arange(cut, shape[axis] - cut_after)
        if mode != "constant":
            index = np.pad(index, added, mode)
        if not (taken := _taken(write, x, axis, index)):
            return None
        x = taken
        if mode == "constant" and added.any():
            fill = np.float32(0 if level is None else level)
            ends = [[np.full([*shape[:axis], n, *shape[axis + 1 :]], fill)][:n] for n in added]
            x = write("Concat", *ends[0], x, *ends[1], axis=axis)
        shape[axis] += int(margins.sum())
        x.dtype, x.shape = _FLOAT, ir.Shape(shape)
    return x


def _resize(write: Writer, node: ir.Node, x: ir.Value) -> ir.Value | None:
    """As two matrix products, if it is antialiased or enlarges a small map by no whole factor."""
    old, new = shape_of(x), shape_of(node.outputs[0])
    mode, antialias = attribute(node, "mode"), bool(attribute(node, "antialias"))
    corners = attribute(node, "coordinate_transformation_mode") == "align_corners"
    uneven = any(b % a for a, b in zip(old, new, strict=True)) and max(old[2:]) <= _LONGEST_ENLARGED
    if len(old) == 4 and (antialias or (uneven and mode == "linear" and x.const_value is None)):
        down, along = (
            F.interpolate(
                torch.eye(a)[None, None],
                (a, b),
                mode=f"bi{mode}",
                align_corners=corners,
                antialias=antialias,
            )[0, 0].numpy()
            for a, b in zip(old[2:], new[2:], strict=True)
        )
        return write("MatMul", down.T.copy(), write("MatMul", x, along))
    # By scales, with an unused region: the mobile checker takes absent inputs to have a free size.
    exact = np.divide(new, old)
    scales = exact.astype(np.float32)
    scales = np.where(
        scales < exact, np.nextafter(scales, np.inf), scales
    )  # sizes are rounded down
    return write(
        "Resize", x, np.array([0, 1], np.float32).repeat(len(old)), scales, **node.attributes
    )


_RULES: dict[str, Callable[[Writer, ir.Node, ir.Value], ir.Value | None]] = {
    "Abs": lambda write, _, x: write("Max", x, _negated(write, x)),
    "Clip": _clip,
    "Exp": _power,
    "Expand": lambda _, node, x: x if shape_of(x) == shape_of(node.outputs[0]) else None,
    "Gather": _gather,
    "Log": _logarithm,
    "Min": _minimum,
    "Neg": lambda write, _, x: _negated(write, x),
    "Pad": _pad,
    "ReduceMin": _reduce_minimum,
    "Resize": _resize,
    **dict.fromkeys(_COMPARISONS, _comparison),
}
