"""Every operator of the standard comes through with its results, and with shapes that are inferred soundly.

One share of the cases runs by default, and all with `--real`.
"""

import contextlib
import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_hone.io.load import load
from onnx_hone.rules.forms.library import FORMS
from tests.fuzz.soundness import Probe, contradiction, proved_facts
from tests.standard.variants import VARIANTS, examples
from tests.support import interface, is_valid, rewrite, run

SHARES = 7


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("share", [0, *(pytest.param(share, marks=pytest.mark.real) for share in range(1, SHARES))])
def test_node_cases(share, variant):
    faults = []
    for example in filter(None, map(variant, examples()[share::SHARES])):
        try:
            with warnings.catch_warnings(action="ignore"):
                check_example(example)
        except Exception as error:
            faults.append(f"{example.name}: {str(error).strip()[:500] or repr(error)}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("share", [0, *(pytest.param(share, marks=pytest.mark.real) for share in range(1, SHARES))])
def test_equal_forms(share):
    with_forms, faults = {name for form in FORMS for name in form.ops}, []
    for example in examples()[share::SHARES]:
        first, *others = example.model.graph.node
        if first.op_type in with_forms and not others:
            try:
                with warnings.catch_warnings(action="ignore"):
                    check_example(example, avoid=[first.op_type])
            except Exception as error:
                faults.append(f"{example.name}: {str(error).strip()[:500] or repr(error)}")
    assert not faults, "\n".join(faults)


def check_example(example, **options):
    model = example.model
    proved = proved_facts(load(model).model)
    for arrays in real_values(example):
        assert (wrong := contradiction(proved, arrays, {})) is None, wrong
    outcome = rewrite(model, **options)
    assert interface(outcome.model) == interface(model), "another interface"
    if is_valid(model):
        onnx.checker.check_model(outcome.model, full_check=True)
    if not outcome.fired:
        return
    assert not rewrite(outcome.model, **options).fired, "no fixed point"
    for runtime in (run, run_reference):
        try:
            original = runtime(model, example.feeds)
        except Exception:
            continue
        if is_expected(original, example):
            assert_expected(runtime(outcome.model, example.feeds), example)
        return


def real_values(example):
    """The outputs as the standard has them, and the inner values as ONNX Runtime does."""
    found = [{value.name: array for value, array in zip(example.model.graph.output, example.expected, strict=True)}]
    if len(example.model.graph.node) > 1:
        with contextlib.suppress(Exception):
            found.append(Probe(example.model).run(example.feeds))
    return found


def run_reference(model, feeds):
    """For the opsets and types that ONNX Runtime lacks."""
    return ReferenceEvaluator(model).run(None, feeds)


def is_expected(results, example):
    try:
        assert_expected(results, example)
    except AssertionError:
        return False
    return True


def assert_expected(results, example):
    for got, want in zip(results, example.expected, strict=True):
        if want is None:
            assert got is None
        elif isinstance(want, list):
            assert_expected(got, example._replace(expected=want))
        elif want.dtype.kind in "OU":
            assert got.tolist() == want.tolist()
        elif want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, strict=True)
        else:
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got.astype(float), want.astype(float), strict=True, **example.tolerances)
