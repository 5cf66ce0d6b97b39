"""Float16 models run with every tensor really rounded."""

import contextlib

import numpy as np
import pytest

from onnx_hone.io.load import load
from onnx_hone.running.runner import Runner, cpu_backend
from onnx_hone.running.subject import Subject
from tests.support import parse

HEAD = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]> m (float16[2,2] x) => (float16[2,2] y)'
SQUARE = "[square] p = Mul(v, v) q = Sqrt(p) r = Div(v, q)"
X = {"x": np.float16([[1, 2], [3, 1000]])}


@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner(cpu_backend())) as started:
        yield started


def rounded(text, folder):
    return Subject.of(load(parse(text)), folder).with_real_float16()


@pytest.mark.parametrize(
    "body",
    [
        "{ v = Neg(x) SQUARE y = Identity(r) }",
        """<bool yes = {1}> { y = If(yes) <then_branch = t () => (float16[2,2] r) { v = Neg(x) SQUARE },
            else_branch = e () => (float16[2,2] n) { n = Neg(x) }> }""",
        """<int64 trips = {2}, bool yes = {1}> { y = Loop(trips, yes, x) <body = b (int64 i, bool c, float16[2,2] v)
            => (bool d, float16[2,2] r) { d = Identity(c) SQUARE }> }""",
        """{ y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [0], body = b (float16[2] v) => (float16[2] r)
            { SQUARE }> }""",
        '{ y = my.Norm(x) } <domain: "my", opset_import: ["" : 18]> Norm (v) => (r) { SQUARE }',
        "<float mask = {-3e38}> { m = Cast<to = 10>(mask) v = Max(x, m) SQUARE y = Identity(r) }",
    ],
    ids=["graph", "if", "loop", "scan", "function", "behind a mask"],
)  # fmt: skip
def test_the_first_overflow_is_named(body, runner, tmp_path):
    subject = rounded(HEAD + body.replace("SQUARE", SQUARE), tmp_path)
    subject.run(runner, {"x": X["x"] / 10})
    assert subject.overflow is None or subject.overflow.op == "Cast"
    subject.overflow = None
    assert not abs(subject.run(runner, X)["y"][1, 1]) > 0
    assert subject.overflow.op == "Mul" and "square" in subject.overflow.node


def test_a_loop_without_trips_overflows_nowhere(runner, tmp_path):
    body = """<int64 trips = {0}, bool yes = {1}> { y = Loop(trips, yes, x) <body = b (int64 i, bool c, float16[2,2] v)
        => (bool d, float16[2,2] r) { d = Identity(c) r = Mul(v, v) }> }"""
    subject = rounded(HEAD + body, tmp_path)
    assert np.array_equal(subject.run(runner, X)["y"], X["x"]) and subject.overflow is None


def test_each_tensor_is_rounded(runner, tmp_path):
    subject = rounded(HEAD + "{ e = Exp(x) t = Tanh(x) s = Add(e, t) y = Sub(s, e) }", tmp_path)
    assert not subject.run(runner, {"x": np.full((2, 2), 10, np.float16)})["y"].any()
