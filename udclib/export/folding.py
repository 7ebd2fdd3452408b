"""Computing once, at export, what does not depend on the input."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from udclib.export.editing import Writer, numbers, replace, tidy
from udclib.export.runtime import open_graph


def simplify(model: ir.Model) -> None:
    """The part of ONNX Script's optimiser that pays here. The whole takes quadratic time."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        rewriter.RewritePass(
            [
                rules.fuse_batchnorm_into_conv_rule,
                rules.cast_cast_rule,
                rules.no_op_cast_rule,
                rules.remove_optional_bias_from_conv_rule,
                rules.transpose_transpose_rule,
            ]
        ),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.RemoveUnusedOpsetsPass(),
    )(model)
    tidy(model)


def fold_constants(model: ir.Model) -> None:
    """Replace filters, masks and indices by their values.

    ONNX Script folds small ones only, in NumPy. Enlarged maps stay coarse here, since each would
    take a whole frame in the file. A runtime enlarges them as it loads the graph.
    """
    constants, nodes = set(model.graph.initializers.values()), []
    for node in model.graph:
        if node.op_type != "Resize" and constants.issuperset(filter(None, node.inputs)):
            constants.update(node.outputs)
            nodes.append(node)
    inner = set(nodes)
    results = [x for node in nodes for x in node.outputs if not inner.issuperset(x.consumers())]
    if not results:
        return
    read = {x for node in nodes for x in node.inputs if x}
    graph = onnx.GraphProto(
        node=map(ir.to_proto, nodes),
        initializer=[
            onnx.numpy_helper.from_array(a, x.name) for x in read if (a := numbers(x)) is not None
        ],
        output=[onnx.ValueInfoProto(name=x.name) for x in results],
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    part = onnx.ModelProto(graph=graph, opset_import=opsets, ir_version=model.ir_version)
    found = open_graph(part)({})
    for value in results:
        replace(value, Writer(nodes[0]).constant(found[str(value.name)]))
    tidy(model)
