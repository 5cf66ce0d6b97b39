"""Small models in one line, with constants written where they are used."""

import ast
import contextlib
import re
from collections import Counter

import numpy as np
import onnx

from tests.support import NeverRan, check, is_valid, parse, session, trials

END = 2**63 - 1
# Among a node's inputs, [1, 2] and #3 are int64 constants, and [0.5] and #0.5 are floats.
_LITERAL = re.compile(r"(?:(?<=, )|(?<=\())\[[^()#a-z]*\](?=[,)])|#-?[\d.]+")


def model(inputs, body, outputs="y", opset=21, feeds=None):
    """`;` separates the nodes, and END is the largest int64. The outputs get the type and rank that a run shows."""
    constants = []

    def declare(match):
        first = len(constants)
        for array in map(np.array, ast.literal_eval(f"{match[0].lstrip('#')},")):
            kind = "float" if array.dtype.kind == "f" and array.size else "int64"
            sizes = str(list(array.shape)) if array.ndim else ""
            constants.append(f"{kind}{sizes} c{len(constants)} = {{{', '.join(map(str, array.flat))}}}")
        return ", ".join(f"c{index}" for index in range(first, len(constants)))

    nodes = _LITERAL.sub(declare, body.replace("END", str(END))).replace(";", "\n")
    proto = parse(f"g ({inputs}) => ({outputs}) <{', '.join(constants)}> {{ {nodes} }}".replace("<>", ""), opset)
    for output, array in zip(proto.graph.output, _first_results(proto, feeds or {}), strict=True):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, [None] * array.ndim))
    return proto


def _first_results(proto, feeds):
    runner = session(proto)
    for trial in trials(proto):
        with contextlib.suppress(Exception):
            return runner.run(None, trial | feeds)
    raise NeverRan


def assert_leaves(expected, inputs, body, outputs="y", *, opset=21, feeds=None, **options):
    """Check the model, and that just these operators are left of it."""
    proto = model(inputs, body, outputs, opset, feeds)
    assert is_valid(proto)
    outcome = check(proto, feeds=feeds, **options)
    assert outcome.ops == Counter(expected.split()), outcome
    return outcome
