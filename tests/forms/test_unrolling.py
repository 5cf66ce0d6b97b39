import numpy as np
import pytest

from onnx_hone.rewrite import driver
from onnx_hone.rules.forms import unrolling
from tests.forms.support import assert_goes, assert_stays, model_of
from tests.support import check

SEQUENCES = "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap"
CONSTANTS = {"three": 3, "zero": 0, "last": -1, "many": 10**6, "go": True, "half": np.float32(0.5)}


def loop(start="three, go", condition="d = Identity(c)", step="Tanh(a)", inputs=""):
    body = f"""y, z = Loop<body = b (int64 i, bool c, float[N] h) => (bool d, float[N] n, float[N] s)
        <float two = {{2}}> {{ r = Gather(x, i)  a = Add(h, r)  n = {step}  s = Mul(n, two)  {condition} }}
        >({start}, v)"""
    return model_of(f"(float[3,N] x, float[N] v{inputs}) => (float[] y, float[] z)", body, **CONSTANTS)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("model", [loop(), loop('three, ""'), loop(condition="d = Or(go, go)")])
def test_a_loop_is_unrolled(model, level):
    assert assert_goes("Loop", model, level=level).ops["Tanh"] == 3


@pytest.mark.parametrize("start", ["many, go", '"", go'])
def test_a_loop_that_counts_for_itself_is_unrolled(start):
    model = loop(start, "one = Constant<value_int=1>()  d = Less(i, one)")
    assert assert_goes("Loop", model).ops["Tanh"] == 2


def test_a_loop_is_stacked_without_unsqueeze():
    assert_goes("Loop Unsqueeze", loop())


def nested(trips, inner):
    body = f"""y = Loop<body = b (int64 i, bool c, float[2] h) => (bool d, float[2] n)
        {{ d = Identity(c)  {inner} }}>(trips, go, x)"""
    return model_of("(float[2] x) => (float[] y)", body, trips=trips, go=True)


def test_the_copies_of_a_body_may_take_many_rewrites(monkeypatch):
    monkeypatch.setattr(driver, "_SPARE_REWRITES", 0)
    monkeypatch.setattr(driver, "_REWRITES_PER_NODE", 3)
    assert_goes("Loop Elu", nested(20, "n = Elu(h)"), hard=())


def test_loops_in_loops_count_together(monkeypatch):
    monkeypatch.setattr(unrolling, "_MOST_NODES", 50)
    inner = """n = Loop<body = a (int64 j, bool e, float[2] k) => (bool f, float[2] o)
        { f = Identity(e)  o = Sin(k) }>(trips, go, h)"""
    assert_stays("Loop", nested(8, inner), "written out, it would have more than")


def test_the_copies_of_an_avoided_node_get_their_turn():
    assert_goes("Loop Elu", loop(step="Elu(a)"))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (loop("t, go", inputs=", int64 t"), "not a constant"),
        (loop("three, t", inputs=", bool t"), "not known at the start"),
        (loop(condition="e = ReduceSum<keepdims=0>(n)  d = Less(e, half)"), "end it early"),
        (loop('three, ""', "d = Less(i, zero)"), "runtimes disagree"),
        (loop("many, go"), "more than 20000 nodes"),
        (loop(step="RandomNormalLike(a)"), "random numbers"),
    ],
)
def test_loops_that_stay(model, reason):
    assert_stays("Loop", model, reason)


def scan(sizes, attributes=""):
    body = f"""y, z = Scan<num_scan_inputs=1{attributes}, body = b (float[2] h, float[2] r) => (float[2] n, float[2] s)
        {{ n = Sub(r, h)  s = Exp(n) }}>(v, x)"""
    return model_of(f"(float[{sizes}] x, float[2] v) => (float[] y, float[] z)", body)


def test_a_scan_is_unrolled():
    assert_goes("Scan", scan("3,2"))
    assert_goes("Scan", scan("2,3", ", scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1]"))
    assert_goes("Scan", scan("3,2", ", scan_output_directions=[1]"))
    assert_stays("Scan", scan("N,2"), "is not fixed")


def sequence(body):
    return model_of("(float[3,N] x, float[N] v, int64 p) => (float[] y)", body, **CONSTANTS)


@pytest.mark.parametrize(
    "body",
    [
        "e = SequenceEmpty()  a = SequenceInsert(e, x)  b = SequenceInsert(a, x, zero) "
        "y = ConcatFromSequence<axis=0>(b)",
        "s = SplitToSequence<keepdims=0>(x)  a = SequenceInsert(s, v, last)  b = SequenceErase(a, zero) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(b)",
        "s = SplitToSequence(x)  y = ConcatFromSequence<axis=1>(s)",
        "n = Neg(v)  s = SequenceConstruct(v, n, v)  y = SequenceAt(s, p)",
        "s = SplitToSequence(x)  m = SequenceMap<body = b (float[1,N] r, float[N] w) => (float[1,N] o) "
        "{ o = Mul(r, w) }>(s, v)  y = ConcatFromSequence<axis=0>(m)",
    ],
)
def test_sequences_go(body):
    assert_goes(f"{SEQUENCES} SplitToSequence ConcatFromSequence", sequence(body))


@pytest.mark.parametrize("name", ["SplitToSequence", "Split"])
def test_parts_of_computed_lengths(name):
    split = "a, b = Split<axis=1>(x, n)"
    if name != "Split":
        split = "s = SplitToSequence<axis=1>(x, n)  a = SequenceAt(s, zero)  b = SequenceAt(s, last)"
    model = model_of("(float[3,5] x, int64[2] n) => (float[] y)", f"{split}  y = Concat<axis=1>(b, a)", **CONSTANTS)
    assert_goes(name, model, feeds={"n": np.int64([1, 4])})


def test_a_sequence_goes_though_its_readers_are_not_avoided():
    body = "s = SplitToSequence(x)  a = ConcatFromSequence<axis=1>(s)  b = SequenceAt(s, p)  y = Concat<axis=1>(a, b)"
    assert_goes("SplitToSequence", sequence(body))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = SplitToSequence<axis=1>(x)  y = SequenceAt(s, p)", "is not fixed"),
        ("s = SequenceConstruct(v, x)  y = SequenceAt(s, p)", "may differ in shape"),
        ("s = SequenceConstruct(v)  t = SequenceInsert(s, v, p)  y = SequenceAt(t, zero)", "not a constant"),
    ],
)
def test_sequences_that_stay(body, reason):
    assert_stays("SequenceAt", sequence(body), reason)


def stacking(join="axis=0, new_axis=1", append="t = SequenceInsert(s, n)", start="SequenceEmpty()", more="", rows="2"):
    body = f"""e = {start}
        list, z = Loop<body = b (int64 i, bool c, seq(float[]) s, float[{rows},3] h)
            => (bool d, seq(float[]) t, float[{rows},3] n)
            {{ n = Tanh(h)  {append}  d = Identity(c) }}>(trips, go, e, x)
        {more or f"y = ConcatFromSequence<{join}>(list)"}"""
    return model_of(f"(float[{rows},3] x, int64 trips) => (float[] y, float[] z)", body, **CONSTANTS)


@pytest.mark.parametrize(
    "model",
    [
        stacking(rows="N"),
        stacking("axis=-1, new_axis=1", rows="N"),
        stacking("axis=0"),
        stacking("axis=1"),
        stacking("axis=1, new_axis=1", "r = Gather(x, i)  a = Add(n, r)  t = SequenceInsert(s, a)"),
    ],
)
def test_a_loop_stacks_by_itself(model):
    outcome = check(model)
    assert outcome.ops["Loop"] == 1 and not any("Sequence" in name for name in outcome.ops), outcome


@pytest.mark.parametrize(
    "model",
    [
        stacking("axis=0", rows="N"),
        stacking(append="t = SequenceInsert(s, n, zero)"),
        stacking(append="u = SequenceInsert(s, n)  t = SequenceInsert(u, h)"),
        stacking(start="SequenceConstruct(x)"),
        stacking(more="a = ConcatFromSequence<axis=0>(list)  f = SequenceAt(list, zero)  y = Concat<axis=0>(a, f)"),
    ],
)
def test_a_loop_that_does_more_keeps_its_sequence(model):
    assert check(model).ops["ConcatFromSequence"] == 1
