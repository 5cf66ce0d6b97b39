"""Optimize one case and check every promise."""

import contextlib
import functools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from onnx_hone import pipeline
from onnx_hone.errors import HoneError
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.options import Options
from onnx_hone.pipeline import avoid
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import LOSSY, ROUNDING
from tests.fuzz.epsilons import shows_loss, without_epsilons
from tests.fuzz.graphs import copy
from tests.fuzz.rounding import Jitter, differing, distance, with_noise
from tests.fuzz.soundness import Probe, contradiction, proved_facts
from tests.fuzz.trials import trials
from tests.fuzz.undefined import has_open_values, has_unequal_branches, is_lenient, with_bodies_exposed
from tests.support import all_nodes, interface, is_valid, session

MOST_ELEMENTS = 100_000


class Verdict(NamedTuple):
    fired: frozenset = frozenset()
    fault: str = ""  # Its kind, which shrinking keeps.
    details: str = ""


class Run(NamedTuple):
    sizes: dict
    feeds: dict
    arrays: dict


class Fault(Exception):
    """Its arguments are a kind and details."""


@contextlib.contextmanager
def blaming(kind):
    try:
        yield
    except Exception as error:
        raise Fault(kind, repr(error)) from error


def examine(case):
    """The verdict, or None if the model is invalid or runs at no size."""
    model, runs = run_original(case)
    if not runs:
        return None
    journal = Journal()
    try:
        with np.errstate(all="ignore"):
            _check(model, case.options, runs, journal)
    except Fault as fault:
        if any(_is_lenient_inside(model, run) for run in runs):
            return None
        return Verdict(fired_rules(journal), *fault.args)
    return Verdict(fired_rules(journal))


def _is_lenient_inside(model, run):
    """Whether ONNX Runtime has run a node of a subgraph that the standard rejects. Looking takes another session."""
    if (flat := with_bodies_exposed(model, run.arrays)) is None:
        return False
    try:
        arrays = run.arrays | Probe(flat).run(run.feeds)
    except Exception:
        return False
    return is_lenient(flat, arrays)


def run_original(case):
    """The model with the types and ranks of its outputs declared, and the runs that succeed, with all inner values."""
    model, runs = copy(case.model), []
    with contextlib.suppress(Exception):
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        probe = Probe(model)
        for sizes, feeds in trials(model):
            with contextlib.suppress(Exception):
                runs.append(Run(sizes, feeds, constants | feeds | probe.run(feeds)))
    if any(node.op_type == "If" for node in model.graph.node) and (
        not _takes_both_branches(runs) or has_unequal_branches(model, runs[0].arrays, runs[1].arrays)
    ):
        return model, []
    runs = [run for run in runs if not is_lenient(model, run.arrays)]
    inputs = {value.name: value.type for value in model.graph.input}
    for output in model.graph.output if runs else ():
        results = [run.arrays.get(output.name) for run in runs]
        if not all(isinstance(a, np.ndarray) and a.ndim == results[0].ndim and a.size < MOST_ELEMENTS for a in results):
            return model, []
        element = helper.np_dtype_to_tensor_dtype(results[0].dtype)
        output.type.CopyFrom(
            inputs.get(output.name) or helper.make_tensor_type_proto(element, [None] * results[0].ndim)
        )
    return model, runs if runs and model.graph.output and is_valid(model) else []


def _takes_both_branches(runs):
    """The first two trials have opposite conditions. `test_found.py` has a branch that can never run."""
    conditions = [[a.item() for a in run.feeds.values() if a.dtype == np.bool_ and not a.ndim] for run in runs[:2]]
    return len(runs) > 1 and runs[0].sizes == runs[1].sizes and (not conditions[0] or conditions[0] != conditions[1])


def fired_rules(journal):
    return frozenset(rewrite.author.name for rewrite in journal.rewrites)


def _check(model, options, runs, journal):
    with blaming("loading raises"):
        loaded = load(model).model
    proved = proved_facts(loaded)
    for run in runs:
        if wrong := contradiction(proved, run.arrays, run.sizes):
            raise Fault("unsound facts", f"at {run.sizes}, {wrong}")
    if "opset" in options and not _converts(model, options["opset"]):
        options = options | {"opset": None}
    result = optimized(loaded, options, journal)
    try:
        if interface(result) != interface(model):
            raise Fault("another interface", "")
        with blaming("invalid result"):
            onnx.checker.check_model(result, full_check=True)
        if options.get("avoid"):
            _check_avoided(model, result, options, avoid.failures(loaded, Options(**options), journal))
        if journal.rewrites or journal.changes:
            _check_results(model, result, runs, {rewrite.author.exactness for rewrite in journal.rewrites})
            _check_fixed_point(result, options)
    except Fault as fault:
        raise Fault(fault.args[0], f"{fault.args[1]}\nThe result:\n{onnx.printer.to_text(result)}") from fault


def _check_avoided(model, result, options, failures):
    """Each avoided operator that is left is named, and is no more common than it was."""
    before, after = (Counter(node.op_type for node in all_nodes(version.graph)) for version in (model, result))
    # Conversion adds what the new opset needs, and the nodes of subgraphs and functions may be copied.
    may_grow = options.get("opset") or model.functions or before.keys() & {"Loop", "Scan", "SequenceMap"}
    for name in options["avoid"]:
        if bool(after[name]) != any(re.search(rf"\b{name} remains", failure) for failure in failures):
            raise Fault("a wrong account of what is avoided", f"{after[name]} {name}, but {failures}")
        if after[name] > before[name] and not may_grow:
            raise Fault("an avoided operator is added", name)


def _converts(model, opset):
    """A conversion may be refused with a message, and ONNX Runtime may lack a kernel in the opset asked for."""
    with blaming("converting raises"):
        try:
            converted = load(model).model
            pipeline.run(converted, Options(level=0, opset=opset), Journal())
            session(to_proto(converted))
        except (HoneError, NoKernel):
            return False
    return True


def optimized(loaded, options, journal):
    with blaming("optimizing raises"):
        pipeline.run(loaded, Options(**options), journal)
        result = to_proto(loaded)
    if journal.failures:
        raise Fault("a rule raises", journal.failures[0])
    return result


def _check_fixed_point(result, options):
    """Masks are repaired before all else, so a second run may find one that folding has laid bare."""
    journal = Journal()
    again = optimized(load(result).model, options | {"skip": [*options.get("skip", ()), "masks"]}, journal)
    if journal.rewrites or again != result:
        raise Fault("no fixed point", f"a second run fires {sorted(fired_rules(journal))}")


def _check_results(model, result, runs, classes):
    with blaming("the result does not load"):
        runner = session(result)
    jitter = functools.cache(lambda: Jitter(session(with_noise(model))))
    # With its inner values exposed, ONNX Runtime rounds float16 tensors that it otherwise keeps in float32.
    unprobed = functools.cache(lambda: session(model))
    bare = functools.cache(lambda: without_epsilons(model))
    for sizes, feeds, arrays in runs:
        with blaming("the result does not run"):
            results = runner.run(None, feeds)
        for index, (output, got) in enumerate(zip(model.graph.output, results, strict=True)):
            want = arrays[output.name]
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                raise Fault("another shape", f"at {sizes}, {output.name} is {got.shape}, not {want.shape}")
            if LOSSY in classes or not differing(want, got).any():
                continue
            if not differing(unprobed().run(None, feeds)[index], got).any():
                continue
            if has_open_values(model, arrays, rounded=ROUNDING in classes):
                continue
            if shows_loss(bare(), feeds, index, want, got):
                raise Fault("a lost epsilon", f"at {sizes}, {output.name} is as if no tiny constant were added")
            if jitter().unexplained(feeds, index, want, got).any():
                worst = np.argsort(-distance(want, got), axis=None)[:4]
                raise Fault("other values", f"at {sizes}, {output.name} has {got.flat[worst]}, not {want.flat[worst]}")
