"""Which inputs and outputs of a node become float16 if the node does."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import DataType, Node, TensorType, Value

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import facts, is_float, maybe_shape
from onnx_hone.graph.kinds import CONTROL_FLOW, is_random, names
from onnx_hone.graph.nodes import Q, attribute, inputs, op
from onnx_hone.graph.schemas import MICROSOFT, contrib_parameters, signature_of
from onnx_hone.rewrite.builder import Builder

FLOAT, HALF = DataType.FLOAT, DataType.FLOAT16
# They do the same whichever float type they are given.
TAKE_ANY_FLOAT = names("Cast Shape Size")
# ONNX allows float16 for these inputs, but they are settings, which kernels want in float32.
_SETTINGS = {("Resize", 1), ("Dropout", 1), ("OneHot", 0), ("OneHot", 1)}


@dataclass(frozen=True)
class Slots:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def values(self, node: Node) -> list[Value]:
        read = (node.inputs[index] for index in self.inputs)
        return [*(value for value in read if value is not None), *(node.outputs[index] for index in self.outputs)]


def is_float32(value: Value | None) -> bool:
    return value is not None and is_float(value) and value.dtype == FLOAT and value.name != ""


def computes_in_float32(node: Node) -> bool:
    if op(node) == "Constant" or op(node) in CONTROL_FLOW:
        return False
    return any(map(is_float32, node.outputs if op(node) in TAKE_ANY_FLOAT else (*node.inputs, *node.outputs)))


def slots_of(node: Node, g: Builder) -> Slots:
    """Raises Unproved, with the reason, if the node has no float16 form."""
    require(node.op_identifier() not in g.model.functions, "it calls a function. --inline-functions opens that")
    known = signature_of(node) or contrib_parameters(node.op_type, node.domain)
    if known is None:
        raise Unproved("its operator is not known")
    require(node.domain in ("", MICROSOFT), "it is no operator of neural networks")
    require(not is_random(node), "its random numbers would be others")
    require(op(node) != Q, "its codes would be others")
    require(attribute(node, "reduction", "none") in ("none", "max", "min"), "its sums have no float16 kernel")
    named = [value for value in (*inputs(node), *node.outputs) if value.name != ""]
    require(all(type(value.type) is TensorType for value in named), "it works on sequences, or on unknown types")
    changing = [
        index
        for index, value in enumerate(() if op(node) in TAKE_ANY_FLOAT else node.inputs)
        if is_float32(value) and (op(node), index) not in _SETTINGS
        if HALF in known.input_types[min(index, len(known.input_types) - 1)]
    ]
    trial = _in_float16(node, changing)
    made = [
        index for index, value in enumerate(node.outputs) if is_float32(value) and trial.outputs[index].dtype == HALF
    ]
    require(made[:1] == [0] if is_float32(node.outputs[0]) else changing, "its operator does not take float16")
    require(all(value.type for value in trial.outputs if value.name), "the types of its results would not be known")
    if (unsupported := g.target.unsupported) is not None:
        require(
            unsupported(trial, g.options) <= unsupported(node, g.options), "the target has no float16 kernel for it"
        )
    return Slots(tuple(changing), tuple(made))


def set_result_type(node: Node) -> None:
    """For the operators whose result has its type from an attribute."""
    if op(node) == "Cast":
        node.attributes.add(ir.AttrInt64("to", HALF))
    elif op(node) == "ConstantOfShape":
        number = attribute(node, "value").numpy() if "value" in node.attributes else [0.0]
        node.attributes.add(ir.AttrTensor("value", ir.tensor([float(number[0])], dtype=HALF)))


def _in_float16(node: Node, changing: list[int]) -> Node:
    """A node outside the graph, with its types inferred."""
    operands: list[Value | None] = []
    for index, value in enumerate(node.inputs):
        operands.append(value and Value(type=TensorType(HALF) if index in changing else value.type))
        if value is not None:
            facts(operands[-1]).shape = maybe_shape(value)
    outputs = [Value(name=value.name) for value in node.outputs]
    trial = Node(node.domain, node.op_type, operands, node.attributes.values(), version=node.version, outputs=outputs)
    if is_float32(node.outputs[0]) and op(node) == "Cast":
        set_result_type(trial)
    infer(trial)
    if is_float32(node.outputs[0]) and op(node) == "ConstantOfShape":  # Its number may not fit, which is judged later.
        trial.outputs[0].type = TensorType(HALF)
    return trial
