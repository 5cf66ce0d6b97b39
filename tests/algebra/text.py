"""Short ways to write a model and what must be left of it."""

import re
from collections import Counter

import numpy as np
import onnx

from tests.support import check, parse


def model(inputs, body, constants="", opset=21, outputs="y"):
    """A model whose outputs have inferred types. `float[2,3] w` with no contents gets seeded ones, from 0.5 to 1.5."""
    rng = np.random.default_rng(1)
    blank = re.compile(r"(float16|float|double)\[([\d,]+)\] (\w+)(?! *=)\b,? *")
    given = blank.sub("", constants).strip(", \n")
    proto = parse(f"g ({inputs}) => ({outputs}) {f'<{given}>' if given else ''} {{ {body} }}", opset)
    for kind, sizes, name in blank.findall(constants):
        array = rng.uniform(0.5, 1.5, [int(size) for size in sizes.split(",")])
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(_TYPES[kind]), name))
    return proto


def with_arrays(proto, **arrays):
    """ONNX text spells a float16 by its bits, so such constants are given as arrays."""
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items())
    return proto


def leaves(proto, expected, **options):
    """Check the model, and that these operators are left of it. None stands for the ones that it has."""
    wanted = Counter(node.op_type for node in proto.graph.node) if expected is None else Counter(expected.split())
    outcome = check(_typed(proto), **options)
    assert outcome.ops == wanted, outcome
    return outcome


def _typed(proto):
    """With the types and ranks of its outputs declared, which makes it valid."""
    inferred = onnx.shape_inference.infer_shapes(proto)
    for output, known in zip(proto.graph.output, inferred.graph.output, strict=True):
        output.type.CopyFrom(known.type)
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    return proto


_TYPES = {"float16": np.float16, "float": np.float32, "double": np.float64}
