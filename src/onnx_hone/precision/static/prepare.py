"""Bring a float model into the forms that quantize well."""

from __future__ import annotations

import functools

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.errors import HoneError, require
from onnx_hone.graph.facts import byte_size, constant, dtype, is_constant, is_float, rank, shape, static_shape
from onnx_hone.graph.kinds import CONTROL_FLOW, is_deterministic
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, op, operand, positives
from onnx_hone.graph.schemas import first_opset_with
from onnx_hone.interface.opset import convert
from onnx_hone.precision.scheme import Blocks, Scheme
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass, graph_pass
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement
from onnx_hone.rules.reshaping import gemm_operand

_MOST_GROWTH = 16 << 20


def raise_opset(g: Editor, scheme: Scheme | Blocks) -> None:
    """To the first that has the types."""
    flag = f"--precision {g.options.precision}"
    if g.opset < scheme.opset:
        if g.options.opset is not None:
            raise HoneError(f"--opset {g.options.opset}: {flag} needs opset {scheme.opset} or later for this target")
        convert(g, scheme.opset, flag)


def float_passes(scheme: Scheme, apply_rules_again: Pass) -> list[Pass]:
    """What is left to do in float once the rules have run."""

    @graph_pass("precision", exactness=EXACT)
    def raise_opset_to_fuse(g: Editor) -> None:
        """The opset is raised to one in which a spelled-out norm is one operator, unless `--opset` has chosen one."""
        wanted = [first_opset_with(name, g.opset) or 0 for name in g.journal.wanted_ops if name in scheme.fused]
        if g.options.opset is None and max(wanted, default=0) > g.opset:
            convert(g, max(wanted), f"--precision {g.options.precision}")

    return [raise_opset_to_fuse, apply_rules_again, simplify_for_units]


@graph_pass(exactness=ROUNDING)
def simplify_for_units(g: Editor) -> None:
    """Constant subgraphs are folded, and a Gemm, a Div or a Resize takes a form that can be quantized."""
    for node in list(g.model.graph):
        if node not in g.erased and all(map(is_constant, inputs(node))):
            g.rewrite(node, functools.partial(_folded, node, g))
        elif op(node) in ("Div", "Gemm") and is_float(node.outputs[0]):
            g.rewrite(node, functools.partial(_plain_gemm if op(node) == "Gemm" else _times_reciprocal, node, g))
        elif op(node) == "Resize" and "axes" in node.attributes:
            g.rewrite(node, functools.partial(_for_all_axes, node, g))


def _folded(node: Node, g: Editor) -> Replacement:
    """The rules leave those that would grow the file. But an index may depend on one, or a product need its weight."""
    require(node.inputs and op(node) not in CONTROL_FLOW and is_deterministic(node), "it is no plain function")
    require(sum(map(byte_size, node.outputs)) <= _MOST_GROWTH + sum(map(byte_size, inputs(node))), "it is too large")
    return [g.constant(array) for array in run_node(node, [constant(value) for value in inputs(node)])]


def _plain_gemm(gemm: Node, g: Editor) -> Replacement:
    """A unit has no alpha, no beta, a constant weight, and a constant bias with one number for each column."""
    b, c = operand(gemm, 1), maybe_input(gemm, 2)
    alpha, beta, is_turned = attribute(gemm, "alpha"), attribute(gemm, "beta"), attribute(gemm, "transA")
    is_bias = is_constant(b) and is_constant(c) and static_shape(c) == shape(gemm.outputs[0])[-1:]
    is_plain = not is_turned and alpha == beta == 1 and is_constant(b) and (c is None or is_bias)
    require(not is_plain, "it is plain")
    a = gemm_operand(g, gemm, 0)
    b, c = _times(b, alpha, g), c and _times(c, beta, g)
    if is_constant(gemm.inputs[1]):
        product = g.Gemm(a, b, c if is_bias else None, transB=attribute(gemm, "transB"))
    else:
        product = g.MatMul(a, g.Transpose(b, perm=[1, 0]) if attribute(gemm, "transB") else b)
    return product if is_bias or c is None else g.Add(product, c)


def _for_all_axes(resize: Node, g: Editor) -> Replacement:
    """ONNX Runtime turns a Resize between integer Convs to channels last without regard to its `axes`, and fails."""
    require(attribute(resize, "keep_aspect_ratio_policy") == "stretch", "the axes that it names share one scale")
    x, count = operand(resize), rank(operand(resize))
    axes = positives(attribute(resize, "axes"), count)
    order = [count + axes.index(axis) if axis in axes else axis for axis in range(count)]

    def filled(others: Value, given: Value, indices: list[int]) -> Value:
        return g.Gather(g.Concat(others, given, axis=0), g.constant(indices, DataType.INT64))

    roi, scales, sizes = (maybe_input(resize, name) for name in ("roi", "scales", "sizes"))
    if roi is not None and attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize":
        starts = [2 + axes.index(axis) if axis in axes else 0 for axis in range(count)]
        roi = filled(g.constant([0, 1], roi), roi, starts + [start + len(axes) if start else 1 for start in starts])
    else:
        roi = None
    if sizes is not None:
        return g.like(resize, roi=roi, scales=None, sizes=filled(g.Shape(x), sizes, order), axes=None)
    require(scales is not None, "it has neither scales nor sizes")
    return g.like(resize, roi=roi, scales=filled(g.constant([1] * count, scales), operand(resize, 2), order), axes=None)


def _times(value: Value, factor: float, g: Editor) -> Value:
    if factor == 1:
        return value
    if is_constant(value):
        return g.computed(lambda array: array * factor, value, dtype=dtype(value), shape=static_shape(value))
    return g.Mul(value, g.constant(factor, value))


def _times_reciprocal(div: Node, g: Editor) -> Replacement:
    """On one scale for all, a small divisor would round to 0."""
    divisors = constant(operand(div, 1))
    require(divisors.size > 1 and (np.abs(divisors) > 1e-30).all(), "it divides by one number, or by almost 0")
    return g.Mul(operand(div), g.constant(1 / divisors, operand(div)))
