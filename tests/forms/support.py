import contextlib
import copy

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_hone import pipeline
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.pipeline import avoid
from onnx_hone.rewrite.journal import Journal
from tests.support import all_nodes, assert_close, check, parse, session, trials

HARD_NUMBERS = (np.nan, np.inf, -np.inf)


def model_of(signature, body, opset=21, **constants):
    """Its outputs have no declared rank. Keywords become initializers."""
    model = parse(f"m {signature} {{ {body} }}", opset)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model


def assert_goes(names, model, hard=HARD_NUMBERS, **options):
    """None of these operators is left, and the results are equal, also with these numbers in each input."""
    outcome = check(model, avoid=names.split(), **options)
    left = {name for node in all_nodes(outcome.model.graph) for name in (node.op_type, node.domain)}
    assert left.isdisjoint(names.split()), outcome
    before, after = session(model), session(outcome.model)
    feeds, results = _first_run(before, model, options.get("feeds", {}))
    _assert_valid(outcome.model, results)
    for name in (name for name, array in feeds.items() if array.dtype.kind == "f" and array.size):
        for place, number in enumerate(hard):
            spoiled = feeds[name].copy()
            spoiled.flat[place % spoiled.size] = number
            results = (version.run(None, feeds | {name: spoiled}) for version in (before, after))
            for want, got in zip(*results, strict=True):
                assert_close(*(np.where(np.isfinite(a), 0, a) for a in (want, got)), context=outcome)
    return outcome


def _first_run(runner, model, given):
    for trial in trials(model):
        with contextlib.suppress(Exception):
            return trial | given, runner.run(None, trial | given)
    raise AssertionError("the model runs at no size")


def _assert_valid(model, results):
    """The checker wants the ranks of the outputs."""
    model = copy.deepcopy(model)
    for output, result in zip(model.graph.output, results, strict=True):
        output.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, [None] * result.ndim)
        )
    onnx.checker.check_model(model, full_check=True)


def assert_stays(names, model: onnx.ModelProto, reason, **options):
    loaded, journal, options = load(model).model, Journal(), Options(avoid=names.split(), **options)
    pipeline.run(loaded, options, journal)
    assert reason in "\n".join(avoid.failures(loaded, options, journal))
