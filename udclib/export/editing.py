"""What the passes over a graph share."""

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common


class Writer:
    """Adds nodes in front of ``node``, as in ``write("Mul", x, -1.0)``.

    An input that is no value of the graph becomes a constant: float32, int64 or an array's type.
    """

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self.node, self.graph = node, node.graph

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [x if isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        new = ir.node(operator, values, attributes)
        self.graph.insert_before(self.node, new)
        return new.outputs[0]

    def constant(self, numbers: Any) -> ir.Value:
        """A new initializer."""
        array = np.asarray(numbers, np.float32 if isinstance(numbers, float) else None)
        taken = self.graph.initializers
        names = (f"constant_{index}" for index in itertools.count(len(taken)))
        value = ir.val(next(x for x in names if x not in taken), const_value=ir.tensor(array))
        self.graph.register_initializer(value)
        return value


def replace(old: ir.Value, new: ir.Value) -> None:
    """Give ``new`` to every reader of ``old``. The graph's outputs keep their names."""
    if new.type is None:
        new.type, new.shape = old.type, old.shape
    if old.is_graph_output() and (maker := old.producer()):
        new, name = Writer(maker)("Identity", new), old.name
        old.name = f"{name}_replaced"
        new.type, new.shape, new.name = old.type, old.shape, name
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the node cannot lack."""
    value = node.inputs[index]
    assert value is not None
    return value


def numbers(value: ir.Value | None) -> np.ndarray | None:
    """The content of a constant, or None."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    """The shape of a value in a graph of fixed size."""
    assert value is not None and value.shape is not None
    return value.shape.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """The value of one of a node's attributes."""
    return node.attributes[name].value if name in node.attributes else default


def tidy(model: ir.Model) -> None:
    """Drop what is unused or there twice, and give every value its type and shape."""
    ir.passes.Sequential(
        common.IdentityEliminationPass(),
        common.RemoveUnusedNodesPass(),
        common.DeduplicateHashedInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.NameFixPass(),
        common.ShapeInferencePass(),
    )(model)
