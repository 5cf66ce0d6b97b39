"""The node cases of ONNX's backend test suite, and the forms in which each is tried."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.fuzz.graphs import copy, keep, redirect


class Example(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list
    tolerances: dict


@functools.cache
def examples():
    """onnx computes them all on import, which takes some seconds."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    return [_example(case) for case in cases]


def _example(case):
    inputs, outputs = ([_as_array(item) for item in items] for items in case.data_sets[0])
    feeds = {value.name: array for value, array in zip(case.model.graph.input, inputs, strict=True)}
    # An operator that is spelled out may be fused, or folded with a rounding at each node.
    floats = [item for item in outputs if isinstance(item, np.ndarray) and item.dtype in (np.float16, np.float32)]
    slack = 3 * float(np.finfo(floats[0].dtype).eps) if floats and len(case.model.graph.node) > 1 else 0
    return Example(case.name, case.model, feeds, outputs, {"rtol": case.rtol + slack, "atol": case.atol + slack})


def _as_array(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def as_it_is(example):
    return example


def all_constant(example):
    return _frozen(example, example.model.graph.input)


def operands_constant(example):
    """All inputs but the first, as in a real model, so that rules see axes and weights and yet cannot fold."""
    return _frozen(example, example.model.graph.input[1:])


def transposed(example):
    """Each input and output with the first input's rank is stored with its second axis last."""
    first = next(iter(example.feeds.values()), None)
    if not isinstance(first, np.ndarray) or first.ndim < 2:
        return None
    perm = [0, *range(2, first.ndim), 1] if first.ndim > 2 else [1, 0]
    data = {name for name, array in example.feeds.items() if getattr(array, "ndim", None) == first.ndim}
    example = _frozen(example, [value for value in example.model.graph.input if value.name not in data]) or example
    model, feeds, expected = copy(example.model), dict(example.feeds), list(example.expected)
    graph, before, after = model.graph, [], []
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.add(version=21)
    for value in graph.input:
        if value.name in data and value.type.HasField("tensor_type"):
            redirect(graph.node, value.name, f"{value.name}/in")
            before.append(helper.make_node("Transpose", [value.name], [f"{value.name}/in"], perm=np.argsort(perm)))
            feeds[value.name] = _permuted(value, feeds[value.name], perm)
    for index, value in enumerate(graph.output):
        if value.type.HasField("tensor_type") and expected[index].ndim == first.ndim:
            after.append(helper.make_node("Transpose", [value.name], [f"{value.name}/out"], perm=perm))
            value.name += "/out"
            expected[index] = _permuted(value, expected[index], perm)
    keep(graph.node, [*before, *graph.node, *after])
    return example._replace(model=model, feeds=feeds, expected=expected)


def _permuted(value, array, perm):
    array = np.ascontiguousarray(array.transpose(perm))
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
    return array


def _frozen(example, inputs):
    names = [value.name for value in inputs if value.type.HasField("tensor_type")]
    if not names:
        return None
    model = copy(example.model)
    model.ir_version = max(model.ir_version, 4)
    model.graph.initializer.extend(numpy_helper.from_array(example.feeds[name], name) for name in names)
    keep(model.graph.input, [value for value in model.graph.input if value.name not in names])
    return example._replace(model=model, feeds={name: a for name, a in example.feeds.items() if name not in names})


VARIANTS = (as_it_is, all_constant, operands_constant, transposed)
