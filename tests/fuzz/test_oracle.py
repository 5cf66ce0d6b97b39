"""The fuzzer sees small faults, shrinks them, and takes rounding for none."""

import os

import numpy as np
import pytest

from onnx_hone.graph.facts import constant
from onnx_hone.rewrite.rule import ROUNDING, rule
from tests.algebra.text import with_arrays
from tests.fuzz.cases import Case
from tests.fuzz.oracle import examine
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Died, Worker
from tests.support import parse

CONSTANTS = "<float third = {0.3333333}, float seven = {7}, float near = {2.3333}>"


def case(body, *rules, opset=21):
    return Case(parse(f"g (float[N,5] x) => (y) {CONSTANTS} {{ {body} }}", opset), {"level": 2, "rules": rules})


@rule("Sin", exactness=ROUNDING)
def slightly_wrong(node, g):
    x = node.inputs[0]
    return g.Cos(g.Sub(x, g.constant(1.5709, x)))


@rule("Abs", exactness=ROUNDING)
def wrong_when_empty(node, g):
    """A 0 in a Reshape's target copies a size."""
    x = node.inputs[0]
    return g.Max(x, g.Reshape(g.Flatten(g.Neg(x), axis=0), g.Shape(x)))


@pytest.mark.parametrize("opset", [11, 23])
def test_an_error_in_the_fourth_digit_is_a_fault(opset):
    assert examine(case("y = Sin(x)", slightly_wrong, opset=opset)).fault == "other values"


def test_sizes_of_zero_are_tried():
    failing = case("y = Abs(x)", wrong_when_empty)
    failing.options["only"] = ["wrong_when_empty"]
    assert examine(failing).fault == "the result does not run"


@pytest.mark.parametrize("opset", [11, 23])
def test_rounding_that_a_difference_magnifies_is_none(opset):
    verdict = examine(case("a = Mul(x, third) b = Mul(a, seven) c = Mul(x, near) y = Sub(b, c)", opset=opset))
    assert "mul_chain" in verdict.fired
    assert not verdict.fault


@rule("Add", "Mul", exactness=ROUNDING)
def careless_fold(node, g):
    """(c - x) + k -> (c + k) - x, and MatMul(x, w) * k -> MatMul(x, w * k)"""
    inner, k = node.inputs[0].producer(), constant(node.inputs[1])
    a, b = inner.inputs
    return g.Sub(g.constant(constant(a) + k), b) if node.op_type == "Add" else g.MatMul(a, g.constant(constant(b) * k))


def test_a_lost_epsilon_is_a_fault():
    text = "g (float[N,20] x) => (y) <float one = {1}, float eps = {1e-9}> { a = Sub(one, x) y = Add(a, eps) }"
    assert examine(Case(parse(text), {"rules": [careless_fold]})).fault == "a lost epsilon"


def test_a_float16_weight_that_vanishes_is_a_fault():
    model = parse("g (float16[8,2] x) => (y) { a = MatMul(x, w) y = Mul(a, k) }")
    with_arrays(model, w=np.float16([[1], [2e-4]]), k=np.float16(1e-4))
    assert examine(Case(model, {"rules": [careless_fold]})).fault == "other values"


def test_a_fault_shrinks_to_its_node():
    failing = case("a = Exp(x) b = Add(a, seven) c = Sin(b) d = Mul(c, x) y = Abs(d)", slightly_wrong)
    small = shrink(failing, lambda smaller: (verdict := examine(smaller)) and verdict.fault)
    assert [node.op_type for node in small.model.graph.node] == ["Sin"]


def test_a_crash_ends_only_the_worker():
    with pytest.raises(Died):
        Worker().call(os._exit, 1)


def test_what_a_branch_reads_of_unwritten_memory_is_no_fault():
    """ONNX Runtime joins an empty tensor whose other sizes differ, and leaves its part of the result as it was."""
    model = parse("""g (float[2,2] x) => (y) <int64[1] zero = {0}, bool yes = {1}> {
        y = If(yes) <then_branch = t () => (float[?,?] a) {
            e = Slice(x, zero, zero) c = Concat<axis=1>(x, e) a = Sin(c) },
            else_branch = f () => (float[?,?] b) { b = Sin(x) }> }""")
    assert examine(Case(model, {"rules": [slightly_wrong]})) is None
