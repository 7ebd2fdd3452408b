"""Tensors of at most four axes, which is all that most accelerators take."""

import math

import onnx_ir as ir

from udclib.export.editing import Writer, attribute, operand, replace, shape_of, tidy

_RANK = 4
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div"}
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}


def lower_ranks(model: ir.Model) -> None:
    """Do transposes and arithmetic of higher rank between two reshapes, and merge the reshapes."""
    for node in list(model.graph):
        result, write = node.outputs[0], Writer(node)
        if result.shape is None or len(result.shape) <= _RANK:
            continue
        shape = shape_of(result)
        if node.op_type == "Transpose":
            lowered = _transpose(write, operand(node), list(attribute(node, "perm")))
        elif node.op_type in _ELEMENTWISE and all(shape_of(x) == shape for x in node.inputs):
            merged = (math.prod(shape[: 1 - _RANK]), *shape[1 - _RANK :])
            lowered = write(node.op_type, *(write("Reshape", x, merged) for x in node.inputs))
        else:
            continue
        replace(result, write("Reshape", lowered, shape))
    tidy(model)
    for node in list(model.graph):
        if node.op_type in _RESHAPES:
            source = operand(node)
            if (maker := source.producer()) and maker.op_type in _RESHAPES:
                source = operand(maker)
            shape = shape_of(node.outputs[0])
            same = shape_of(source) == shape
            replace(node.outputs[0], source if same else Writer(node)("Reshape", source, shape))
    tidy(model)


def _transpose(write: Writer, x: ir.Value, wanted: list[int]) -> ir.Value:
    """Any order of axes, as a few swaps of two neighbouring runs of axes."""
    sides = shape_of(x)
    wanted = [axis for axis in wanted if sides[axis] > 1]
    order = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = stop = order.index(axis)
        if start == place:
            continue
        while stop < len(order) and order[stop] == wanted[place + stop - start]:
            stop += 1
        runs = order[:place], order[place:start], order[start:stop], order[stop:]
        shape = [math.prod(sides[each] for each in run) for run in runs]
        x = write("Transpose", write("Reshape", x, shape), perm=[0, 2, 1, 3])
        order = runs[0] + runs[2] + runs[1] + runs[3]
    return x
