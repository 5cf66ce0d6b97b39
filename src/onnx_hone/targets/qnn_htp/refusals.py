"""Why the HTP would leave a node on the CPU."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.units import data_inputs, dequantizer, is_float_operator, missing_qdq
from onnx_hone.errors import Unproved, attempt
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import INDEX_TYPES, is_constant, is_float, maybe_shape, rank
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, maybe_input, op, operand, subgraphs
from onnx_hone.options import Options
from onnx_hone.rules.algebra.patterns.activations import gelu
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.targets import npu
from onnx_hone.targets.grids import input_grid, middle_code
from onnx_hone.targets.placement import is_known_at_load
from onnx_hone.targets.precompiled import EP_CONTEXT, provider_of
from onnx_hone.targets.qnn_htp import accepted
from onnx_hone.targets.qnn_htp.chips import Chip, chip_of
from onnx_hone.targets.ranks import LOWERED, highest_rank
from onnx_hone.targets.sizes import has_fixed_size, size_fault


def refusal(node: Node, options: Options) -> str | None:
    if op(node) == EP_CONTEXT:
        return None if provider_of(node).startswith("QNN") else f"it was precompiled by {provider_of(node)}"
    return None if _is_in_fused_pattern(node) else _first_fault(node, chip_of(options))


def unsupported(node: Node, options: Options) -> int:
    """For how many reasons the node is refused, or is not reliably supported, whatever its quantization will be."""
    if op(node) in (Q, DQ, "Constant", "Shape", *RESHAPES):
        return 0
    too_many_axes = op(node) in LOWERED and highest_rank(node) > safe_rank(node)
    too_many_axes |= op(node) in accepted.NORMS and highest_rank(node) > 4
    is_refused = op(node) not in accepted.OPERATORS or bool(type_fault(node) or argument_fault(node))
    return npu.unsupported(node, options) + too_many_axes + is_refused


def _first_fault(node: Node, chip: Chip) -> str | None:
    return next(filter(None, _faults(node, chip)), None)


def _faults(node: Node, chip: Chip) -> Iterator[str | None]:
    if not all(map(has_fixed_size, inputs(node))):
        yield size_fault(node)
    if op(node) not in accepted.OPERATORS:
        yield f"the HTP has no {op(node)}"
    if (found := highest_rank(node)) > (limit := rank_limit(node)):
        yield f"it has a tensor of rank {found}, and the HTP takes {limit} axes at most here"
    yield type_fault(node)
    yield argument_fault(node)
    yield size_fault(node)
    yield unit_fault(node, chip)
    for inner in (inner for body in subgraphs(node) for inner in body):
        if op(inner) != "Constant" and (fault := _first_fault(inner, chip)):
            yield f"of a node in its body: {fault}"


def _has_all_qdq(node: Node) -> bool:
    return is_float_operator(node) and missing_qdq(node) is None


def rank_limit(node: Node) -> int:
    name = op(node)
    if name in accepted.FIVE_AXES_IF_QUANTIZED | accepted.FIVE_AXES_IF_FLOAT:
        return 5 if _has_all_qdq(node) == (name in accepted.FIVE_AXES_IF_QUANTIZED) else 4
    if name == "MatMul" and len(maybe_shape(node.inputs[1]) or ()) == 2 and is_known_at_load(operand(node, 1)):
        return 4
    return 5 if name in accepted.FIVE_AXES else 4


def safe_rank(node: Node) -> int:
    """The rank up to which the node is taken, be it quantized now or later."""
    is_on_integers = op(node) != "Concat" and any(value.dtype in INDEX_TYPES for value in node.outputs)
    return 5 if op(node) in accepted.FIVE_AXES - accepted.FRAGILE_WITH_FIVE_AXES and not is_on_integers else 4


def type_fault(node: Node) -> str | None:
    name, tensors = op(node), [*inputs(node), *(value for value in node.outputs if value.name != "")]
    for value in tensors:
        if value.dtype is not None and value.dtype not in accepted.TYPES:
            return f"the HTP has no tensors of {value.dtype.name.lower()}"
    data = maybe_input(node, 1 if name == "Where" else 0)
    if data is None or name == DQ:
        return None
    on_booleans = name in accepted.ON_BOOLEANS or name == "Where"
    if (data.dtype == DataType.BOOL and not on_booleans) or (
        data.dtype in INDEX_TYPES and name not in accepted.ON_INTEGERS
    ):
        return f"the HTP has no {name} on {data.dtype.name.lower()}"
    if name == "Pow" and not is_float(node.inputs[1]):
        return "its exponent is an integer"
    result = node.outputs[0]
    needs_int64_kernel = name in ("GatherND", "Transpose") or (name == "Cast" and data.dtype not in INDEX_TYPES)
    if needs_int64_kernel and result.dtype == DataType.INT64 and result.is_graph_output():
        return f"the HTP has no such {name} whose result is an int64 graph output"
    return None


def argument_fault(node: Node) -> str | None:
    name = op(node)
    for value in node.inputs[accepted.CONSTANT_FROM.get(name, len(node.inputs)) :]:
        if value is not None and not is_known_at_load(value):
            return f"its input '{value.name}' is no constant"
    for key, allowed in accepted.ATTRIBUTES.get(name, {}).items():
        if (found := attribute(node, key, allowed[0])) not in allowed:
            return f"the HTP has no {name} with {key}={found}"
    if name in accepted.NO_DILATION and any(step != 1 for step in attribute(node, "dilations", ())):
        return f"the HTP has no dilated {name}"
    if name in accepted.ONE_OUTPUT and any(map(use_count, node.outputs[1:])):
        return "the HTP computes only its first output"
    if name == "Pad" and maybe_input(node, 3) is not None:
        return "it names its axes"
    if has_refused_order(node):
        return "its first input is a 16-bit constant, and its second is not symmetric"
    if name == "Einsum" and not _is_plain_product(attribute(node, "equation")):
        return "its equation is no plain matrix product"
    if name in accepted.NORMS - {"InstanceNormalization"} and attempt(_is_along_last_axis, node) is False:
        return "it normalizes over more than the last axis"
    return None


def has_refused_order(node: Node) -> bool:
    if op(node) != "MatMul" or not is_stored(operand(node, 0)) or is_stored(operand(node, 1)):
        return False
    a, b = map(input_grid, node.inputs)
    return bool(a and b and a.code_type == b.code_type == DataType.UINT16 and b.zero_point != middle_code(b))


def _is_along_last_axis(node: Node) -> bool:
    return "axis" not in node.attributes or axis_of(node) == rank(operand(node)) - 1


def _is_plain_product(equation: str) -> bool:
    terms, _, result = equation.replace(" ", "").partition("->")
    a, _, b = terms.partition(",")
    is_batched = len(a) == len(b) == len(result) >= 2 and a[:-2] == b[:-2] == result[:-2]
    return is_batched and a[-2] == result[-2] and {a[-1], result[-1]} == set(b[-2:]) and a[-1] != result[-1]


def unit_fault(node: Node, chip: Chip) -> str | None:
    """What is wrong with the node's quantization, or with the lack of it. What is no unit runs in float16."""
    if not is_float_operator(node):
        return None
    grids = [attempt(Quantization.of, dequantizer(value)) for value in data_inputs(node)]
    if not _has_all_qdq(node):
        if not chip.has_float16 and grids and op(node) not in ("Cast", "Identity", "Transpose", *RESHAPES):
            return f"the {chip.name} has no float16, and {missing_qdq(node)}"
        if any(grid is not None and (grid.code_type == DataType.INT32 or not grid.is_per_tensor) for grid in grids):
            return f"it is no unit, since {missing_qdq(node)}, and its int32 or per-channel DQ is refused alone"
        return None
    first, *others = grids
    bias = others[1] if op(node) in accepted.PRODUCTS | accepted.NORMS and others[1:] else None
    if bias is not None and bias.code_type != DataType.INT32:
        return None if chip.has_float16 else f"the {chip.name} has no float16, and its bias is not int32"
    if first is not None and op(node) in accepted.NO_UNIT_FOR.get(first.code_type, ()):
        return f"the HTP has no {op(node)} on {first.code_type.name.lower()} codes"
    faults = (weight_fault(node, index, grid, first, chip) for index, grid in enumerate(grids) if grid and first)
    return next(filter(None, faults), None)


def weight_fault(node: Node, index: int, grid: Quantization, first: Quantization, chip: Chip) -> str | None:
    """What is wrong with the quantization of one input of a unit."""
    name, bits = op(node), grid.code_type.bitwidth
    is_weight = index == 1 and name in accepted.PRODUCTS | accepted.NORMS
    if index == 2 and grid.code_type == DataType.INT32:
        return None
    if not grid.is_per_tensor and not (is_weight and name in accepted.PRODUCTS and bits <= 8):
        return "only the 4-bit and 8-bit weights of a Conv, Gemm or MatMul may have more than one scale"
    if is_weight and bits > first.code_type.bitwidth:
        return "its weight has more bits than its input"
    is_computed = name == "MatMul" and not is_stored(operand(node, 1))
    if is_weight and bits == 16 and not chip.has_16_bit_weights and not is_computed:
        return f"the {chip.name} has no 16-bit weights"
    if is_weight and bits == 16 and name in accepted.SYMMETRIC_WEIGHTS and grid.zero_point != middle_code(grid):
        return "its second input has 16 bits and is not symmetric"
    if is_weight and bits == 8 and name in accepted.NORMS and grid.code_type.is_signed() != first.code_type.is_signed():
        return "its input and its scale are not both signed or both unsigned"
    return None


def is_stored(value: Value) -> bool:
    """Whether the value is the DQ of what is a constant once the model is loaded."""
    dq = dequantizer(value)
    q = dq and made_by(dq.inputs[0], Q)
    return dq is not None and is_constant((q or dq).inputs[0])


def _is_in_fused_pattern(node: Node) -> bool:
    """Whether the runtime fuses the node away: a float Gelu, or a Transpose on 6 axes between Reshapes."""
    if op(node) == "Erf":
        return dequantizer(node.inputs[0]) is None and attempt(PLAIN.first_match, node, gelu) is not None
    if highest_rank(node) != 6:
        return False
    if op(node) in (Q, DQ):  # They share the fate of the operators around them.
        return True
    neighbours = (node, _next_operator(node.outputs[0]), _previous_operator(node))
    return any(_is_window_shuffle(found) for found in neighbours) and op(node) in ("Reshape", "Transpose")


def _is_window_shuffle(node: Node | None) -> bool:
    if node is None or op(node) != "Transpose":
        return False
    before, after = _previous_operator(node), _next_operator(node.outputs[0])
    is_enclosed = op(before) == op(after) == "Reshape"
    return is_enclosed and (maybe_shape(node.inputs[0]) or (0,))[0] == 1 and attribute(node, "perm", (5,))[0] == 0


def _previous_operator(node: Node) -> Node | None:
    found: Node | None = node
    try:
        while found is node or op(found) in (Q, DQ):
            found = operand(found).producer()  # type: ignore[arg-type]
    except Unproved:
        return None
    return found


def _next_operator(value: Value) -> Node | None:
    reader = sole_reader(value)
    while reader is not None and op(reader) in (Q, DQ):
        reader = sole_reader(reader.outputs[0])
    return reader
