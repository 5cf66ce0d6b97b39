"""Let a product whose result or weights do not fit float16 work on a power of two of them, which is exact."""

from __future__ import annotations

import functools
import math

from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Range
from onnx_hone.errors import require
from onnx_hone.graph.facts import constant, is_constant, static_shape
from onnx_hone.graph.kinds import PRODUCTS
from onnx_hone.graph.nodes import inputs, label, op, operand
from onnx_hone.precision.floats.borders import count_of
from onnx_hone.precision.floats.extremes import Extremes
from onnx_hone.precision.floats.hazards import LARGEST, SMALLEST
from onnx_hone.precision.floats.slots import FLOAT, is_float32
from onnx_hone.rewrite.editor import Editor

_LEAST_PEAK = SMALLEST * 64  # Elements far below the greatest then keep their digits too.


def rescale_products(extremes: Extremes, kept: set[Node], g: Editor) -> list[Node]:
    """Returns the Muls that undo it, which must stay in float32."""
    undoing: list[Node] = []
    for node in g.begin_sweep():
        if op(node) in PRODUCTS and node not in kept and is_float32(node.outputs[0]):
            g.rewrite(node, functools.partial(_rescaled, node, extremes, undoing, g))
    g.settle()
    return [node for node in undoing if node.graph is not None]


def _rescaled(node: Node, extremes: Extremes, undoing: list[Node], g: Editor) -> Value:
    x, result, weights = operand(node), node.outputs[0], inputs(node)[1:]
    require(all(map(is_constant, weights)), "it has no weights")
    require(x in extremes.ranges and result in extremes.ranges, "no run has shown its range")
    require(SMALLEST <= extremes.ranges[x].magnitude <= LARGEST, "its input does not fit")
    seen = extremes.ranges[result]
    peak, *bias_peak = (Range.of_array(constant(weight)).magnitude for weight in weights)
    least, most = min(seen.magnitude, peak), max(seen.magnitude, peak, *bias_peak)
    require(least > 0 and most < math.inf and (least < SMALLEST or most > LARGEST), "it fits as it is")
    exponent = math.floor(math.log2(LARGEST / most)) if most > LARGEST else math.ceil(math.log2(_LEAST_PEAK / least))
    factor = 2.0**exponent
    require(
        least * factor >= _LEAST_PEAK and most * factor <= LARGEST, "no factor fits both its weights and its result"
    )

    scaled = [g.computed(lambda array: array * factor, w, dtype=FLOAT, shape=static_shape(w)) for w in weights]
    product = g.like(node, x, *scaled)
    restored = g.Mul(product, g.constant(1 / factor, FLOAT))
    extremes.ranges |= {product: seen * Range(factor, factor), restored: seen}
    extremes.counts |= dict.fromkeys((product, restored), count_of(result, extremes.counts))
    undoing.extend(filter(None, [restored.producer()]))
    g.report("float16_rescaled", [{"node": label(node), "op": op(node), "exponent": exponent}])
    return restored
