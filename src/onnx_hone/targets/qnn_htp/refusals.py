"""Why the HTP would leave a node on the CPU, what is not known of it, and whether another form would be better."""

from __future__ import annotations

import contextlib

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.units import dequantizer, is_float_operator
from onnx_hone.errors import Unproved, attempt
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import INDEX_TYPES, is_constant, maybe_shape
from onnx_hone.graph.kinds import MOVEMENT, RESHAPES
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, maybe_input, op, operand, reduced_axes, subgraphs
from onnx_hone.options import Options
from onnx_hone.rules.algebra.patterns.activations import gelu
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.targets import npu
from onnx_hone.targets.placement import is_known_at_load
from onnx_hone.targets.precompiled import EP_CONTEXT, provider_of
from onnx_hone.targets.qnn_htp import accepted
from onnx_hone.targets.qnn_htp.chips import Chip, chip_of
from onnx_hone.targets.qnn_htp.limits import AVOIDED, REFUSED, UNKNOWN, WRONG, Limit, Limits, Verdict, when
from onnx_hone.targets.qnn_htp.operator_limits import CHECKS
from onnx_hone.targets.qnn_htp.unit_limits import (
    has_all_qdq,
    may_count_from_end,
    pair_limits,
    quantized_argument_limits,
    unit_limits,
)
from onnx_hone.targets.ranks import LOWERED, highest_rank
from onnx_hone.targets.sizes import has_fixed_size, size_fault

_WIDE_INT64 = "it has an int64 graph input or output of 5 axes. Pass --int32"


def refusal(node: Node, options: Options) -> str | None:
    return reason_for(REFUSED, node, options)


def doubt(node: Node, options: Options) -> str | None:
    chip = chip_of(options)
    return f"nothing is known of the {chip.name}" if chip.architecture is None else reason_for(UNKNOWN, node, options)


def reason_for(verdict: Verdict, node: Node, options: Options) -> str | None:
    return next((limit.reason for limit in _limits(node, chip_of(options)) if limit.verdict == verdict), None)


def unsupported(node: Node, options: Options) -> int:
    """For how many reasons the node is refused, or is not reliably supported, whatever its quantization will be."""
    if op(node) in (Q, DQ, "Constant", "Shape", *RESHAPES):
        return 0
    too_many_axes = op(node) in LOWERED and highest_rank(node) > safe_rank(node)
    too_many_axes |= op(node) in accepted.NORMS | {"BatchNormalization"} and highest_rank(node) > 4
    return npu.unsupported(node, options) + too_many_axes + len({limit.reason for limit in _form_limits(node)})


def has_unfit_tensor(node: Node) -> bool:
    """Whether the node's tensors alone keep it off the HTP, whichever operators compute it."""
    return next(_tensor_limits(node), None) is not None


def _limits(node: Node, chip: Chip) -> Limits:
    """The most telling first."""
    if op(node) == EP_CONTEXT:
        yield from when(not provider_of(node).startswith("QNN"), REFUSED, f"it was precompiled by {provider_of(node)}")
        return
    if _is_in_fused_pattern(node):
        return
    yield from quantized_argument_limits(node)
    if not all(map(has_fixed_size, inputs(node))):
        yield Limit(REFUSED, size_fault(node) or "")
    yield from when(op(node) not in accepted.OPERATORS, REFUSED, f"the HTP has no {op(node)}")
    found, most = highest_rank(node), rank_limit(node)
    yield from when(
        found > most, REFUSED, f"it has a tensor of rank {found}, and the HTP takes {most} axes at most here"
    )
    is_fragile = found > safe_rank(node) and op(node) in accepted.FIVE_AXES - RESHAPES - {Q, DQ}
    yield from when(is_fragile, UNKNOWN, "with 5 axes the compiler takes only some of its kind")
    yield from when(any(map(_is_wide_int64_end, (*inputs(node), *node.outputs))), UNKNOWN, _WIDE_INT64)
    yield from _form_limits(node)
    yield from when(attempt(may_count_from_end, node), WRONG, "its indices may be negative")
    with contextlib.suppress(Unproved):
        if op(node) in (Q, DQ):
            yield from pair_limits(node)
        elif is_float_operator(node):
            yield from unit_limits(node, chip)
    yield from when(fault := size_fault(node), REFUSED, fault or "")
    for inner in (inner for body in subgraphs(node) for inner in body if op(inner) != "Constant"):
        yield from (Limit(verdict, f"of a node in its body: {reason}") for verdict, reason in _limits(inner, chip))


def _is_wide_int64_end(value: Value) -> bool:
    """The provider casts such a tensor from or to int32, and the compiler fails on some of those Casts."""
    is_end = (value.is_graph_input() and not is_constant(value)) or value.is_graph_output()
    return is_end and value.dtype == DataType.INT64 and len(maybe_shape(value) or ()) > 4


def _form_limits(node: Node) -> Limits:
    name = op(node)
    yield from when(name not in accepted.OPERATORS, REFUSED, f"the HTP has no {name}")
    yield from _tensor_limits(node)
    yield from _type_limits(node)
    yield from _argument_limits(node)
    if name in CHECKS:
        with contextlib.suppress(Unproved):
            yield from CHECKS[name](node)
    yield from when(name in accepted.UNTRIED, UNKNOWN, f"the forms of {name} have not been tried")
    yield from when(name in accepted.ONLY_IN_FLOAT, AVOIDED, "it is refused once it is quantized")


def rank_limit(node: Node) -> int:
    name = op(node)
    if name in accepted.FIVE_AXES_IF_QUANTIZED | accepted.FIVE_AXES_IF_FLOAT:
        return 5 if has_all_qdq(node) == (name in accepted.FIVE_AXES_IF_QUANTIZED) else 4
    if name == "MatMul" and len(maybe_shape(node.inputs[1]) or ()) == 2 and is_known_at_load(operand(node, 1)):
        return 4
    return 5 if name in accepted.FIVE_AXES else 4


def safe_rank(node: Node) -> int:
    """The rank up to which the node is taken, be it quantized now or later."""
    return 5 if op(node) in accepted.FIVE_AXES - accepted.FRAGILE_WITH_FIVE_AXES and not _is_fragile_form(node) else 4


def _is_fragile_form(node: Node) -> bool:
    match op(node):
        case "Concat":
            return False
        case "Expand" | "Tile" if node.outputs[0].dtype == DataType.BOOL:
            return True
        case "Pow" if is_known_at_load(operand(node)):
            return True
        case "ReduceMax" | "ReduceMin" if len(attempt(reduced_axes, node) or ()) > 4:
            return True
    return any(value.dtype in INDEX_TYPES for value in node.outputs)


def _results(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.name != ""]


def _tensor_limits(node: Node) -> Limits:
    for value in (*inputs(node), *_results(node)):
        kind = value.dtype.name.lower() if value.dtype else None
        yield from when(kind and value.dtype not in accepted.TYPES, REFUSED, f"the HTP has no tensors of {kind}")
        if not is_constant(value) and 0 in (maybe_shape(value) or ()):
            yield Limit(UNKNOWN if op(node) == "Concat" else REFUSED, "it has an empty tensor")


def _type_limits(node: Node) -> Limits:
    name = op(node)
    data = maybe_input(node, 1 if name == "Where" else 0)
    if data is None or data.dtype is None or name in (Q, DQ, *accepted.UNTRIED):
        return
    missing = f"the HTP has no {name} on {data.dtype.name.lower()}"
    yield from when(data.dtype == DataType.BOOL and name not in accepted.ON_BOOLEANS | {"Where"}, REFUSED, missing)
    yield from when(data.dtype in INDEX_TYPES and name not in accepted.ON_INTEGERS, REFUSED, missing)
    for narrow in sorted(accepted.CODE_TYPES.intersection(value.dtype for value in (data, *_results(node)))):
        if narrow != DataType.UINT8 or name not in accepted.ON_UINT8:
            verdict = UNKNOWN if name in MOVEMENT | {"Concat", "MaxPool"} else REFUSED
            yield Limit(verdict, f"the HTP takes {narrow.name.lower()} only between a Q and a DQ")
    result = node.outputs[0]
    needs_int64_kernel = name in ("GatherND", "Transpose") or (name == "Cast" and data.dtype not in INDEX_TYPES)
    if needs_int64_kernel and result.dtype == DataType.INT64 and result.is_graph_output():
        yield Limit(REFUSED, f"the HTP has no such {name} whose result is an int64 graph output")


def _argument_limits(node: Node) -> Limits:
    name = op(node)
    for value in node.inputs[accepted.CONSTANT_FROM.get(name, len(node.inputs)) :]:
        if value is not None and not is_known_at_load(value):
            yield Limit(REFUSED, f"its input '{value.name}' is no constant")
    for key, allowed in accepted.ATTRIBUTES.get(name, {}).items():
        found = attribute(node, key, allowed[0])
        yield from when(found not in allowed, REFUSED, f"the HTP has no {name} with {key}={found}")
    for key, tried in accepted.TRIED_ATTRIBUTES.get(name, {}).items():
        found = attribute(node, key, tried[0])
        yield from when(found not in tried, UNKNOWN, f"{name} with {key}={found} has not been seen to work")
    if name in accepted.NO_DILATION and any(step != 1 for step in attribute(node, "dilations", ())):
        yield Limit(REFUSED, f"the HTP has no dilated {name}")
    if name in accepted.ONE_OUTPUT and any(map(use_count, node.outputs[1:])):
        yield Limit(REFUSED, "the HTP computes only its first output")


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
