"""The gradients of a decoder's fused operators agree with what a small change of the input does in ONNX Runtime."""

import numpy as np
import onnx
import pytest

from onnx_hone.io.load import load
from onnx_hone.precision.observing.gradients import input_gradients
from tests.precision.models import model, normal
from tests.precision.test_gradients import Run
from tests.support import run

ATTENTION = "GroupQueryAttention<num_heads=2, kv_num_heads=1{}>(x, {}, past, past, last, total{})"
CACHE = {"past": (1, 1, 2, 16), "last": np.array([2], np.int32), "total": np.array(3, np.int32)}
PROMPT = {"past": (1, 1, 0, 16), "last": np.array([4], np.int32), "total": np.array(5, np.int32)}
TABLES = {"cos": (8, 8), "sin": (8, 8)}
CASES = [
    ('y, "", "", z = {}SkipSimplifiedLayerNormalization(x, s, w)', (1, 3, 8), {"s": (1, 3, 8), "w": (8,)}),
    ("y = {}SkipLayerNormalization(s, x, w, w, b)", (1, 3, 8), {"s": (1, 3, 8), "w": (8,), "b": (8,)}),
    ("y, z, u = {}" + ATTENTION.format(", do_rotary=1", '"", ""', ", cos, sin"), (1, 5, 64), PROMPT | TABLES),
    (
        "y, z, u = {}" + ATTENTION.format(", do_rotary=1, rotary_interleaved=1", '"", ""', ", cos, sin"),
        (1, 1, 64),
        CACHE | TABLES,
    ),
    (
        "y, z, u = {}" + ATTENTION.format(", local_window_size=2", "k, v", ""),
        (1, 5, 32),
        PROMPT | {"k": (1, 5, 16), "v": (1, 5, 16)},
    ),
]


@pytest.mark.parametrize(("line", "shape", "weights"), CASES)
def test_gradient(line, shape, weights):
    outputs = ", ".join(f"float[] {name}" for name in "yzu" if name in line.split("=")[0])
    proto = model(f"g (float{list(shape)} x) => ({outputs}) {{ {line.format('com.microsoft.')} }}", **weights)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    graph, x = load(proto).model.graph, normal(*shape)
    results = dict(zip(graph.outputs, run(proto, {"x": x}), strict=True))
    node, seeds = graph[0], {value: normal(*y.shape, seed=1) for value, y in results.items()}
    found = input_gradients(node, [seeds.get(y) for y in node.outputs], Run({graph.inputs[0]: x} | results), None)
    gradient = found[node.inputs.index(graph.inputs[0])]
    change = 1e-3 * (np.sign(gradient) + normal(*shape, seed=2))
    ends = zip(seeds.values(), run(proto, {"x": x + change}), run(proto, {"x": x - change}), strict=True)
    effect = sum((seed * (above - below)).sum() for seed, above, below in ends) / 2
    assert (gradient * change).sum() == pytest.approx(effect, rel=0.005)
