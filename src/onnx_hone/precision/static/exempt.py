"""Which nodes stay in float whatever the plan, and why. Quantizing is for magnitudes, not for sizes and indices."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.units import data_inputs, is_float_operator
from onnx_hone.graph.facts import FLOAT16_MAX, INDEX_TYPES, constant, is_constant, is_float
from onnx_hone.graph.kinds import CONTROL_FLOW, PRODUCTS, is_random, names
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.graph.schemas import signature_of
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.scheme import Scheme

DECIDES_AN_INDEX = "a size, an index or an exact test depends on it"
IS_A_FILTER_BANK = "it is a filter bank, and a Log, a root or a Div magnifies its smallest results"
_MEETS_INFINITY = "it meets infinity, or numbers that stand for it"
_NEED_EXACT_INPUTS = names("Ceil Equal Floor Mod NonZero OneHot Range Round")
_GUARDS = names("Add Clip Expand Max Pow Sqrt")
_MAKING_NAN = names("Acos Acosh Asin Atanh Div Log Pow Sqrt")


def exemptions(
    model: ir.Model, calibration: Calibration, scheme: Scheme, kept: Collection[Node], floors: Mapping[Value, float]
) -> dict[Node, str]:
    """The first reason for each node."""
    graph, functions = model.graph, model.functions
    found = dict.fromkeys(kept, "--keep-float names it")
    for node in graph:
        if op(node) in CONTROL_FLOW:
            found.setdefault(node, "subgraphs are not quantized")
        elif node.op_identifier() in functions:
            found.setdefault(node, "it calls a local function, which --inline-functions would open")
        elif is_float_operator(node) and (reason := _obstacle(node, calibration, floors)):
            found.setdefault(node, reason)
    reasons: list[tuple[Iterable[Node], str]] = [
        (deciding_indices(graph), DECIDES_AN_INDEX),
        (_masking_outputs(graph, calibration), _MEETS_INFINITY),
        (_carrying_nan_to_a_test(graph), "a later node tests its result for NaN, which has no code"),
    ]
    if scheme.has_float:
        reasons.append(
            (_counting(graph, calibration), "it computes with positions or counts, which samples do not bound")
        )
        reasons.append((_dividing(graph, calibration), "a small divisor, or its guard, would round to 0"))
    for nodes, reason in reasons:
        found |= {node: reason for node in nodes if node not in found and is_float_operator(node)}
    return found


def _obstacle(node: Node, calibration: Calibration, floors: Mapping[Value, float]) -> str | None:
    if signature_of(node) is None:
        return "its operator is unknown"
    if is_random(node):
        return "it draws random numbers"
    tensors = [*data_inputs(node), *(value for value in node.outputs if is_float(value) and value.name)]
    if any(value.dtype != DataType.FLOAT for value in tensors):
        return "it does not compute in float32"
    for value in tensors:
        if is_constant(value):
            low, high = constant(value).min(initial=0), constant(value).max(initial=0)
            is_mask = node.outputs[0] in floors
        elif (seen := calibration.histograms.get(value)) is None or seen.has_nan:
            return "it meets NaN on the samples"
        else:
            low, high, is_mask = min(seen.low, 0), max(seen.high, 0), value in floors
        if not (high < -HIDDEN * FLOAT16_MAX and (is_mask or low > HIDDEN * FLOAT16_MAX)):
            return _MEETS_INFINITY
    return None


def _masking_outputs(graph: ir.Graph, calibration: Calibration) -> Iterator[Node]:
    """Back from each output that has masked elements, to where they come in. No scale suits both them and the rest."""
    wanted = set(graph.outputs)
    for node in reversed(graph):
        seen = (calibration.histograms.get(value) for value in node.outputs if value in wanted)
        if any(found and found.has_masked for found in seen):
            wanted.update(inputs(node))
            yield node


def _carrying_nan_to_a_test(graph: ir.Graph) -> Iterator[Node]:
    """From the inputs and operators that can give a NaN, as far as no product lies between. The guard of a Softmax
    is given a test for hidden rows when its mask shrinks.
    """
    risky, tested = set(filter(is_float, graph.inputs)), set[Value]()
    for node in graph:
        if op(node) in _MAKING_NAN or (op(node) not in PRODUCTS | {"Softmax"} and not risky.isdisjoint(node.inputs)):
            risky.update(filter(is_float, node.outputs))
    for node in reversed(graph):
        carries = not tested.isdisjoint(node.outputs)
        if carries or op(node) == "IsNaN":
            tested.update(risky.intersection(node.inputs))
        if carries:
            yield node


def deciding_indices(graph: ir.Graph) -> set[Node]:
    """Back from each float that must be exact, as far as the products, which are never exact."""
    found: set[Node] = set()
    exact: set[Value] = set()
    for node in reversed(graph):
        is_cast = op(node) == "Cast" and not is_float(node.outputs[0])
        is_needed = not exact.isdisjoint(node.outputs) and op(node) not in PRODUCTS
        if is_needed or is_cast or op(node) in _NEED_EXACT_INPUTS:
            found.add(node)
            exact.update(filter(is_float, inputs(node)))
        elif op(node) in ("Resize", "Upsample"):
            exact.update(filter(is_float, inputs(node)[1:]))
    return found


def _counting(graph: ir.Graph, calibration: Calibration) -> Iterator[Node]:
    """On from each Cast of wide integers that are no flags, until other data joins in."""
    counts: set[Value] = set()
    for node in graph:
        computed = [value for value in data_inputs(node) if not is_constant(value)]
        if op(node) == "Cast" and operand(node).dtype in INDEX_TYPES:
            seen = calibration.histograms.get(node.outputs[0])
            counts.update(node.outputs if seen and max(seen.high, -seen.low) > 1 else ())
        elif computed and counts.issuperset(computed) and op(node) not in PRODUCTS:
            counts.update(node.outputs if op(node) not in ("Cos", "Sin") else ())
            yield node


def _dividing(graph: ir.Graph, calibration: Calibration) -> Iterator[Node]:
    """Each node that magnifies the smallest values of an input, and those that keep that input from 0."""
    too_large = beyond_float16(graph, calibration)
    for node in graph:
        value = _magnified_input(node)
        while value is not None and not is_constant(value) and node not in too_large:
            yield node
            guard = value.producer()
            if guard is None or op(guard) not in _GUARDS:
                break
            computed = [source for source in data_inputs(guard) if not is_constant(source)]
            node, value = guard, computed[0] if len(computed) == 1 else None


def filter_banks(graph: ir.Graph) -> Iterator[Node]:
    """The products without negative weights that lead to such a node. No one step suits a spectrum's loud and quiet
    bands, and an error that makes a sum negative makes it NaN.
    """
    magnified: set[Value | None] = set()
    for node in reversed(graph):
        if op(node) not in PRODUCTS:
            is_root = op(node) == "Sqrt" or (op(node) == "Pow" and _has_fraction(operand(node, 1)))
            magnified.add(node.inputs[0] if is_root else _magnified_input(node))
            magnified.discard(None)
            magnified.update(filter(is_float, inputs(node)) if not magnified.isdisjoint(node.outputs) else ())
        elif node.outputs[0] in magnified and is_constant(node.inputs[1]) and _is_nonnegative(operand(node, 1)):
            yield node


def _has_fraction(exponent: Value) -> bool:
    return not is_constant(exponent) or bool((constant(exponent) % 1).any())


def _is_nonnegative(weight: Value) -> bool:
    return bool(constant(weight).min(initial=0) >= 0)


def _magnified_input(node: Node) -> Value | None:
    if op(node) == "Pow" and is_constant(node.inputs[1]):
        return operand(node) if constant(node.inputs[1]).min(initial=math.inf) < 0 else None
    return (
        {"Div": node.inputs[-1], "Log": node.inputs[0], "Reciprocal": node.inputs[0]}.get(op(node))
        if node.inputs
        else None
    )


def beyond_float16(graph: ir.Graph, calibration: Calibration) -> set[Node]:
    """The nodes that meet a tensor which overflows it on the samples. A mask may."""
    histograms = calibration.histograms.items()
    large = {value for value, seen in histograms if max(seen.high, 0 if seen.has_masked else -seen.low) > FLOAT16_MAX}
    return {node for node in graph if not large.isdisjoint((*node.inputs, *node.outputs))}
