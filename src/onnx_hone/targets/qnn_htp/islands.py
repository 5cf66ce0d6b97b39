"""Quantize the float stretches of a quantized graph, for chips that have no float16 to run them in."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.ranges import Ranges, grid_range
from onnx_hone.analysis.units import data_inputs, is_float_operator
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import is_float
from onnx_hone.graph.kinds import COMPARISONS, ELEMENTWISE, names
from onnx_hone.graph.nodes import Q, op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import grid_over, input_grid, output_grid
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule
from onnx_hone.targets.qnn_htp.accepted import OPERATORS
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.sensitivity import require_small_effect

# Their ranges are narrow whatever their inputs are.
_BOUNDED = frozenset(("LpNormalization", "Softmax"))
_OTHERS = (ELEMENTWISE & OPERATORS) - COMPARISONS - {"Cast", "Identity"} | names("""
    AveragePool Concat GlobalAveragePool GlobalMaxPool ReduceMax ReduceMean ReduceMin ReduceSum com.microsoft.Gelu
""")
_WIDEST_ISLAND = 8


@rule(*_BOUNDED, *_OTHERS, exactness=LOSSY, keeps_units=False)
def quantize_island(node: Node, g: Builder) -> Replacement:
    """On a chip without float16, a float result between quantized nodes gets the range that its inputs allow."""
    result = node.outputs[0]
    require(not chip_of(g.options).has_float16, "the chip has float16")
    require(is_float(result), "its result is not a float")
    require(not output_grid(result), "its result is quantized already")
    is_first = all(input_grid(value) or attempt(real_constant, value) is not None for value in data_inputs(node))
    require(is_first, "an input is neither quantized nor a constant")
    reach, last = Ranges().of(result), _next_grid(result)
    require(reach.is_bounded and not reach.may_be_nan, "its result may be infinite or NaN")
    require(op(node) in _BOUNDED or _keeps_half_the_bits(reach.width, node, last), "its range is too wide")
    grid = grid_over(g, reach.low, reach.high, last)
    require_small_effect(result, grid_range(grid), float(grid.scale.item()) / 2)
    return round_trip(g, result, grid)


def _keeps_half_the_bits(width: float, node: Node, last: Quantization) -> bool:
    """What an Exp, a long sum or a mask can reach may be so far out that one step swallows all usual values."""
    computed = [input_grid(value) for value in data_inputs(node) if attempt(real_constant, value) is None]
    widest = max(grid_range(grid).width for grid in (last, *computed) if grid is not None)
    return width <= widest * 2 ** (last.code_type.bitwidth / 2)


def _next_grid(value: Value) -> Quantization:
    """The parameters of the Q at which the island ends."""
    for _ in range(_WIDEST_ISLAND):
        require(
            0 < use_count(value) - value.is_graph_output() <= _WIDEST_ISLAND,
            "a float tensor on the way has no reader, or too many",
        )
        readers = value.consumers()
        require(all(op(reader) != Q for reader in readers), "a Q reads a tensor on the way beside other nodes")
        require(is_float_operator(readers[0]), "the next node is not a float operator")
        value = readers[0].outputs[0]
        if (grid := output_grid(value)) is not None:
            return grid
    raise Unproved("no Q follows within a few nodes")
