"""Tell rounding from a fault.

No fixed tolerance can: a difference of near numbers or a Q makes much of the last bit. So results that differ by more
than their last bits are held against runs of the original in which each operator that rounds is a few bits off.
"""

import numpy as np
from onnx import TensorProto as T
from onnx import helper, numpy_helper

from onnx_hone.io.load import load
from tests.fuzz.graphs import all_graphs, copy, keep
from tests.fuzz.opsets import opset_of

RUNS = 100
NOISE = {T.FLOAT16: 2 * 2.0**-10, T.FLOAT: 4 * 2.0**-23, T.DOUBLE: 4 * 2.0**-52}
# These hold a float32 attribute or constant, so they are no better than that in float64.
SINGLE = {"BatchNormalization", "Erf", "Gemm", "LayerNormalization", "RMSNormalization", "Sqrt", "Tanh"}
# ONNX Runtime's approximations of these are good to a few bits of 1, however small the result.
APPROXIMATED = {
    "Erf",
    "Gelu",
    "BiasGelu",
    "FastGelu",
    "QuickGelu",
    "HardSigmoid",
    "LogSoftmax",
    "Mish",
    "Sigmoid",
    "Softplus",
    "Tanh",
    "Sin",
    "Cos",
    "Resize",
}
# Each stands for several of the others, and rounds as they do.
FUSED = {
    "AffineGrid", "Attention", "EmbedLayerNormalization", "FusedConv", "FusedGemm", "FusedMatMul",
    "GroupQueryAttention", "MatMulNBits", "MeanVarianceNormalization", "MultiHeadAttention", "RotaryEmbedding",
    "SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "TransposeMatMul",
}  # fmt: skip
ROUNDING = SINGLE | APPROXIMATED | FUSED | {
    "Add", "AveragePool", "Celu", "Conv", "ConvTranspose", "CumSum", "Div", "Einsum", "Elu", "Exp", "GlobalAveragePool",
    "GroupNormalization", "HardSwish", "InstanceNormalization", "LeakyRelu", "Log", "LpNormalization", "LpPool",
    "MatMul", "Mean", "Mul", "PRelu", "Pow", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
    "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Resize", "Selu", "Softmax", "Softsign", "Sub", "Sum",
}  # fmt: skip


def differing(want, got):
    """Where two arrays differ by more than their last bits."""
    unequal = want != got
    if want.dtype.kind != "f" or not unequal.any():
        return unequal
    close = np.isfinite(want) & (np.abs(want - got) <= 2 * np.finfo(want.dtype).eps * np.abs(want))
    return unequal & ~close & ~(np.isnan(want) & np.isnan(got))


class Jitter:
    def __init__(self, session):
        """The session runs what `with_noise` makes of the original model."""
        self._session = session

    def unexplained(self, feeds, index, want, got):
        """Where this output is off by more than three times the furthest that the noise takes it."""
        error, unexplained = distance(want, got), differing(want, got)
        for _ in range(RUNS):
            noisy = self._session.run(None, feeds)[index]
            if noisy.shape == want.shape:
                unexplained &= error > 3 * distance(want, noisy)
            if not unexplained.any():
                break
        return unexplained


def distance(a, b):
    gap = np.nan_to_num(np.abs(a.astype(np.float64) - b.astype(np.float64)), nan=1e300, posinf=1e300)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.maximum(gap, 1e-300))


def with_noise(model):
    model, loaded = copy(model), load(model).model
    values = (value for node in loaded.graph.all_nodes() for value in (*node.inputs, *node.outputs) if value)
    types = {value.name: value.dtype for value in values if value.dtype in NOISE}
    for graph in reversed(list(all_graphs(model.graph))):
        nodes = []
        for node in graph.node:
            rounds = node.op_type in ROUNDING or _skips_float16(node, types)
            nodes += _jittered(node, types) if rounds else [node]
        if opset_of(model) >= 22:
            nodes = [part for node in nodes for part in _without_random_operator(node)]
        keep(graph.node, nodes)
    return model


def _without_random_operator(node):
    """ONNX Runtime has no RandomUniformLike from opset 22 on. A Dropout that trains draws 0 or twice its input."""
    if not node.output[0].endswith("/drawn"):
        return [node]
    drawn, width = node.output[0], next(attribute.f for attribute in node.attribute if attribute.name == "high")
    sizes, full, half, trains, kept = (f"{drawn}/{part}" for part in ("sizes", "full", "half", "trains", "kept"))
    return [
        helper.make_node("Shape", node.input, [sizes]),
        helper.make_node("ConstantOfShape", [sizes], [full], value=numpy_helper.from_array(np.array([width]))),
        helper.make_node("Constant", [], [half], value_float=0.5),
        helper.make_node("Constant", [], [trains], value=numpy_helper.from_array(np.array(True))),
        helper.make_node("Dropout", [full, half, trains], [kept]),
        helper.make_node("Sub", [kept, full], [drawn]),
    ]


def _skips_float16(node, types):
    """ONNX Runtime computes in float32 where it has no float16 kernel, and may leave out the rounding in between."""
    return node.op_type in ("Cast", "CastLike", "DequantizeLinear") and types.get(node.output[0]) == T.FLOAT16


def _jittered(node, types):
    before, after, result = [], [], node.output[0]
    if result not in types:
        return [node]
    noise = max(NOISE[types[result]], NOISE[T.FLOAT] * (node.op_type in SINGLE))
    noise *= 4 if node.op_type == "Resize" else 1  # Its weights are rounded too, and differently for each layout.
    for index, name in enumerate(node.input[: 1 if node.op_type in ("Pow", "Resize") else None]):
        if name in types:
            node.input[index] = f"{result}/in{index}"
            before += _noise(name, node.input[index], types[name], noise)
    node.output[0] = last = f"{result}/raw"
    if node.op_type in APPROXIMATED or types[result] == T.FLOAT16:  # Which soon runs out of bits near 0.
        last, shift = f"{result}/shifted", noise if node.op_type in APPROXIMATED else 2.0**-24
        after += _noise(node.output[0], last, types[result], shift, relative=False)
    elif node.op_type == "Softmax" and types[result] == T.FLOAT:  # Its kernel gives 0 for a subnormal number.
        last = f"{result}/shifted"
        after += _noise(node.output[0], last, T.FLOAT, 2.0**-126, relative=False)
    return [*before, node, *after, *_noise(last, result, types[result], noise)]


def _noise(source, result, dtype, width, relative=True):
    """Attributes are float32, so the noise is drawn around 0 and a factor is applied as x + x * noise."""
    wide, drawn, scaled, total = (f"{result}/{part}" for part in ("wide", "drawn", "scaled", "total"))
    return [
        helper.make_node("Cast", [source], [wide], to=T.DOUBLE),
        helper.make_node("RandomUniformLike", [wide], [drawn], low=-width, high=width),
        helper.make_node("Mul", [wide, drawn], [scaled]),
        helper.make_node("Add", [wide, scaled if relative else drawn], [total]),
        helper.make_node("Cast", [total], [result], to=int(dtype)),
    ]
