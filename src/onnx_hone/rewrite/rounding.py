"""The guard that keeps rounding rules from the values whose last bit matters, as in Floor((1 / 41) * 41)."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.match import fill
from onnx_hone.errors import attempt
from onnx_hone.graph import dims
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import is_float, shape
from onnx_hone.graph.kinds import CONTROL_FLOW, ELEMENTWISE, MOVEMENT, REDUCTIONS, names
from onnx_hone.graph.nodes import attribute, inputs, op, operand, reduced_axes, subgraphs
from onnx_hone.rewrite.edit import Edit

_STEPS = names("BitCast Ceil Equal Floor Mod NonZero OneHot Range Round Sign Unique")
_RESIZES = names("Resize Upsample")
_SAMPLERS = _RESIZES | names("MaxRoiPool RoiAlign")  # They make whole numbers of their scales and boxes.
_KEEP_LAST_BIT = (ELEMENTWISE | MOVEMENT) | names("""
    CastLike CenterCropPad Compress Concat ConcatFromSequence Dropout GlobalMaxPool MaxPool Optional OptionalGetElement
    Pad ReduceMax ReduceMin ReverseSequence ScatterElements ScatterND SequenceAt SequenceConstruct SequenceErase
    SequenceInsert SplitToSequence TopK Trilu Unique MaxRoiPool MaxUnpool Scatter TensorScatter
""")
# Some of their results are an element of the input, at most scaled and shifted: the first of a running sum, say.
_PASS_SOME_ON = _RESIZES | names("BatchNormalization Col2Im CumProd CumSum GridSample RoiAlign")
_SUMS = REDUCTIONS | names("""
    AveragePool Conv ConvTranspose Einsum Gemm GlobalAveragePool GlobalLpPool LpPool MatMul
""")


class RoundingGuard:
    def __init__(self, model: ir.Model, nodes: Iterable[Node] = ()) -> None:
        """A node must come before those of its subgraphs."""
        self._functions = model.functions
        self._before_steps: set[Value] = set()
        self._owners: dict[Graph | None, Node] = {}
        self.note(nodes)

    def note(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if op(node) in CONTROL_FLOW:
                self._owners.update(dict.fromkeys(subgraphs(node), node))
            elif self._functions and node.op_identifier() in self._functions:  # Its body may hold a step.
                self._mark(inputs(node))
            elif stepped := _stepped_inputs(node):
                self._mark(stepped)

    def note_replacement(self, old: Value, new: Value) -> None:
        if old in self._before_steps:
            self._mark([new])

    def allows(self, replaced: Iterable[Value]) -> bool:
        return self._before_steps.isdisjoint(replaced)

    def allows_edit(self, edit: Edit) -> bool:
        """A rule that rebuilds a region may also round inside of it, in front of a Floor that it copies."""
        sums = (value for node in edit.dead if not _keeps_last_bit(node) for value in node.outputs)
        return self.allows(edit.replaced) and self.allows(sums)

    def _mark(self, pending: list[Value]) -> None:
        while pending:
            value = pending.pop()
            if value in self._before_steps or not (value.dtype is None or value.dtype.is_floating_point()):
                continue
            self._before_steps.add(value)
            # The input of a body comes from its owner's inputs, or from its own results on the trip before.
            node = self._owners.get(value.graph) if value.is_graph_input() else value.producer()
            if node is not None and (_keeps_last_bit(node) or _may_pass_on(node)):
                pending.extend(inputs(node))
            elif node is not None and op(node) in CONTROL_FLOW:
                pending.extend([*inputs(node), *(result for body in subgraphs(node) for result in body.outputs)])


def _stepped_inputs(node: Node) -> list[Value]:
    """The inputs whose last bit can change the result by far more."""
    name = op(node)
    if name == "Equal" and node.inputs[0] is node.inputs[1]:  # A test for NaN, which no last bit changes.
        return []
    is_narrowing = name in ("Cast", "CastLike") and not is_float(node.outputs[0])
    if name in _STEPS or is_narrowing or node.domain == "ai.onnx.ml":  # Encoders and trees look numbers up.
        return inputs(node)
    if name == "Pow":  # A negative base has only whole powers.
        return [] if (fill(node.inputs[0]) or 0) > 0 else inputs(node)[1:]
    is_nearest = name == "GridSample" and attribute(node, "mode", None) == "nearest"
    return inputs(node)[1:] if name in _SAMPLERS or is_nearest else []


def _keeps_last_bit(node: Node) -> bool:
    return op(node) in _KEEP_LAST_BIT or (op(node) in _RESIZES and attribute(node, "mode", None) == "nearest")


def _may_pass_on(node: Node) -> bool:
    """A sum of several terms rounds in any order that a runtime likes. One of a single term does not."""
    return op(node) in _PASS_SOME_ON or (op(node) in _SUMS and not attempt(_has_several_terms, node))


def _has_several_terms(node: Node) -> bool:
    name = op(node)
    if name == "Einsum":
        counts = _contracted_sizes(node)
    elif name in REDUCTIONS:
        counts = [shape(operand(node))[axis] for axis in reduced_axes(node)]
    elif name.startswith("Global"):
        counts = [*shape(operand(node))[2:]]
    elif name.endswith("Pool"):
        counts = attribute(node, "kernel_shape")
    elif name == "Conv":
        counts = [*shape(operand(node, 1))[1:]]
    elif name == "ConvTranspose":  # Its strides may leave each result one tap of the kernel.
        return dims.lower(shape(operand(node, 1))[0]) > attribute(node, "group")
    else:
        counts = [*shape(operand(node))[:1]] if attribute(node, "transA", 0) else [*shape(operand(node))[-1:]]
    return any(dims.lower(count) > 1 for count in counts)


def _contracted_sizes(einsum: Node) -> list[dims.Dim]:
    """The sizes of the axes that it sums over."""
    terms, result = einsum_terms(einsum)
    axes = (zip(term, shape(x), strict=True) for term, x in zip(terms, inputs(einsum), strict=True))
    return [size for letter, size in itertools.chain(*axes) if letter not in result]
