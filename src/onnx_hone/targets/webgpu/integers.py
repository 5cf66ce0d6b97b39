"""Compute integers and booleans in a type that has a kernel, where the CPU would otherwise have to wait for them."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import called, dtype, is_constant, shape, static_shape
from onnx_hone.graph.kinds import COMPARISONS, MOVEMENT, names
from onnx_hone.graph.nodes import label, op, operand, reduced_axes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.targets.webgpu.assignment import assignment
from onnx_hone.targets.webgpu.kernels import data_types, is_cpu_input, missing_kernel

BOOL, INT32, INT64, FLOAT = DataType.BOOL, DataType.INT32, DataType.INT64, DataType.FLOAT
# Each type holds all whole numbers of its range.
_CARRIERS = {INT32: Range.of_type(INT32), FLOAT: Range(-(2**24), 2**24)}
_WRAPPING = names("Add Mul Neg Sub")
_EXTREMES = names("ReduceMax ReduceMin")
_ON_FIRST_INPUT = MOVEMENT | _EXTREMES | names("ArgMax ArgMin Cast CumSum ReduceSum Shape TopK Trilu")
_ON_ALL_INPUTS = COMPARISONS | _WRAPPING | names("Abs Clip Concat Div Max Min")
_DATA_INPUTS = {"Pad": (0, 2), "Where": (1, 2)}
_KEEP_OWN_TYPE = COMPARISONS | names("ArgMax ArgMin Cast Shape")
_INDICES = (("Gather", 1), ("GatherElements", 1))
_LARGEST_REGION = 256


@rule(*_ON_FIRST_INPUT, *_ON_ALL_INPUTS, *_DATA_INPUTS, exactness=EXACT)
def retype_for_gpu(node: Node, g: Builder) -> Replacement:
    """An operator on integers or booleans that would need a copy back runs in int32 or float32, if its values fit."""
    require(assignment(g).waits(node), "it reads nothing from the GPU, or has a kernel")
    carrier = carrier_of(node, g)
    _require_lasting_gain(node, g)
    data = _data_inputs(node)
    operands = [_carried(x, carrier, g) if x and index in data else x for index, x in enumerate(node.inputs)]
    if op(node) == "Cast" and dtype(node.outputs[0]) == carrier:
        return operands[0]
    first, *others = g.copy(node, *operands)
    return [first if op(node) in _KEEP_OWN_TYPE else g.Cast(first, to=dtype(node.outputs[0])), *others]


def _data_inputs(node: Node) -> list[int]:
    listed = range(len(node.inputs)) if op(node) in _ON_ALL_INPUTS else _DATA_INPUTS.get(op(node), (0,))
    return [index for index in listed if index < len(node.inputs) and node.inputs[index] is not None]


def _range(value: Value, g: Builder) -> Range:
    return g.memo("webgpu ranges", Ranges).of(value)


def carrier_of(node: Node, g: Builder) -> DataType:
    """The type in which the node has a kernel and gives the same results."""
    require(op(node) in retype_for_gpu.ops, f"{node.op_type} cannot be computed in another type")
    data = [operand(node, index) for index in _data_inputs(node)]
    require(dtype(data[0]) in (BOOL, INT32, INT64), "it does not work on int64, int32 or bool")
    carrier = next((kind for kind in _CARRIERS if kind in data_types(node)), None)
    if carrier is None or carrier == dtype(data[0]) or (carrier == FLOAT and op(node) == "Div"):
        raise Unproved(f"{node.op_type} has no kernel for a type that gives the same results")
    if op(node) == "Cast":
        require(dtype(node.outputs[0]) in (*data_types(node), INT64), "the GPU has no Cast to its type")
    if op(node) in _EXTREMES:  # The extreme of nothing is the end of the type.
        require(all(dims.lower(shape(data[0])[axis]) > 0 for axis in reduced_axes(node)), "an axis may be empty")
    # The model runs only where an index fits in int32.
    is_index = carrier == INT32 and op(node) in _WRAPPING and _is_only_an_index(node.outputs[0])
    for value in data if is_index or op(node) in _KEEP_OWN_TYPE else (*data, node.outputs[0]):
        fits = _range(value, g).is_within(*_CARRIERS[carrier])
        require(fits, f"{called(value)} is not proved to fit in {carrier.name.lower()}")
    return carrier


def _is_only_an_index(value: Value) -> bool:
    return not value.is_graph_output() and all((op(reader), index) in _INDICES for reader, index in value.uses())


def _require_lasting_gain(start: Node, g: Builder) -> None:
    """Nothing is gained if a later node needs the result on the CPU after all."""
    pending, seen = [start], {start}
    while pending and len(seen) <= _LARGEST_REGION:
        node = pending.pop()
        for reader, index in (use for value in node.outputs if op(node) != "Shape" for use in value.uses()):
            require(not is_cpu_input(reader, index), f"'{label(reader)}' needs its result on the CPU anyway")
            if reader not in seen and missing_kernel(reader) and dtype(reader.inputs[index]) == INT64:
                carrier_of(reader, g)
                seen.add(reader)
                pending.append(reader)


def _carried(value: Value, carrier: DataType, g: Builder) -> Value:
    if is_constant(value):
        return g.computed(np.asarray, value, dtype=carrier, shape=static_shape(value))
    if dtype(value) == INT64 and assignment(g).is_on_gpu(value):
        value = _as_int32(value, g)
    return value if dtype(value) == carrier else g.Cast(value, to=carrier)


def _as_int32(value: Value, g: Builder) -> Value:
    """The GPU makes int64 but cannot cast it. It does take it as an index, so that an ArgMax can be looked up."""
    if cast := made_by(value, "Cast"):
        return operand(cast) if dtype(operand(cast)) == INT32 else g.Cast(operand(cast), to=INT32)
    low, high = _range(value, g)
    require(low >= 0 and g.can_afford(4 * int(high)), f"{called(value)} may be too large to look up in a table")
    return g.Gather(g.constant(np.arange(int(high) + 1), INT32), value)
