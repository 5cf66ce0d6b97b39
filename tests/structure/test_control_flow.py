import numpy as np
import pytest

from tests.structure.cases import assert_leaves
from tests.support import check

X = "float[N,2] x, bool c"


def branches(then, otherwise, outputs="a"):
    def graph(name, body):
        declared = ", ".join(f"float[N,2] {output}{name}" for output in outputs)
        return f"{name}_branch = {name} () => ({declared}) {{ {body.replace('@', name)} }}"

    return f"<{graph('then', then)}, {graph('else', otherwise)}>"


DIFFERENT = branches("a@ = Exp(x)", "a@ = Sin(x)")


@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Sin", f"s = Shape<start=1>(x); k = Equal(s, [3]); y = If{DIFFERENT}(k)"),
        ("If Exp Sin", f"k = Not(c); y = If{DIFFERENT}(k)"),
        ("Exp Mul", f"y = If{branches(*['e@ = Exp(x); a@ = Mul(e@, #2.0)'] * 2)}(c)"),
        ("If Mul Mul", f"y = If{branches('a@ = Mul(x, #2.0)', 'a@ = Mul(x, #3.0)')}(c)"),
        ("If Elu Elu", f"y = If{branches('a@ = Elu<alpha=2.0>(x)', 'a@ = Elu(x)')}(c)"),
        ("If Exp Sin", f"u, y = If{branches('a@ = Cos(x); b@ = Exp(x)', 'a@ = Abs(x); b@ = Sin(x)', 'ab')}(c)"),
    ],
)
def test_if(left, body, condition):
    assert_leaves(left, X, body, feeds={"c": np.array(condition)})


def loop(trips, condition=""):
    body = "go = Identity(on); f = Cast<to=1>(i); next = Sub(f, v); each = Exp(next)"
    graph = f"g (int64 i, bool on, float[N,2] v) => (bool go, float[N,2] next, float[N,2] each) {{ {body} }}"
    return f"y, all = Loop<body = {graph}>({trips}, {condition}, x)"


@pytest.mark.parametrize(
    ("left", "body", "outputs"),
    [
        ("Identity", loop("#0"), "y"),
        ("Identity", "no = Less(#1, #0); " + loop("#3", "no"), "y"),
        ("Loop Identity Cast Sub Exp", loop("#0"), "y, all"),
        ("Loop Identity Cast Sub Exp", loop("#2"), "y"),
        ("Loop Identity Cast Sub Exp", loop("#1", "c"), "y"),
    ],
)
def test_loop(left, body, outputs):
    assert_leaves(left, X, body, outputs)


def test_one_trip():
    body = loop("#1").replace("Sub(f, v)", "Max(f, v)")
    assert_leaves("Max Exp Unsqueeze", X, body, "y, all")


def carrying(step, inner="v"):
    body = f"go = Identity(on); {step}"
    graph = f"g (int64 i, bool on, float[?,?] {inner}) => (bool go, float[?,?] next) {{ {body} }}"
    return f"r = Loop<body = {graph}>(#3, , x)"


@pytest.mark.parametrize(
    ("left", "step"),
    [
        ("", "next = Sin(v)"),
        ("", "next = Concat<axis=0>(v, x)"),
        ("Loop Identity Concat Shape", "next = Concat<axis=1>(v, x)"),
        ("Loop Identity Transpose Shape", "next = Transpose(v)"),
    ],
)
def test_sizes_that_a_loop_keeps(left, step):
    assert_leaves(left, "float[2,3] x", f"{carrying(step)}; y = Shape<start=1>(r)")


def test_a_body_input_that_hides_an_outer_name():
    step = "s = Shape(e); z = ConstantOfShape(s); next = Concat<axis=0>(x, z)"
    outcome = assert_leaves("Loop Identity Shape ConstantOfShape Concat", X, f"e = Exp(x); {carrying(step, 'x')}", "r")
    assert outcome.fired["earliest_size"]


def test_branches_with_initializers_of_one_name():
    text = branches("a@ = Mul(x, k)", "a@ = Add(x, k)").replace(") {", ") <float[2] k = {3, 4}> {")
    assert_leaves("If Mul Add", X, f"n = Not(c); y = If{text}(n)")


def test_shapes_stay_unsaid_where_a_branch_does_not_fit_them():
    choice = (
        "then_branch = t () => (float[] a) { a = Squeeze(z, [1]) }, else_branch = e () => (float[] b) { b = Exp(z) }"
    )
    body = f"s = Shape(x); m = Abs(s); z = Reshape(x, m); r = If<{choice}>(c); y = Size(r)"
    assert_leaves("Shape Abs Reshape If Squeeze Exp Size", X, body, feeds={"c": np.array(False)}, level=0)


def test_a_loop_that_would_unwrap_an_optional_stays():
    outcome = check("""m (float[2] x) => (float[?] y) <int64 none = {0}> { e = SequenceConstruct(x) p = Optional(e)
        q = Loop<body = b (int64 i, bool c, optional(seq(float[2])) s) => (bool d, seq(float[2]) t) {
            d = Identity(c) t = OptionalGetElement(s) }>(none, "", p)
        y = ConcatFromSequence<axis=0>(q) }""")
    assert "loop_never_runs" not in outcome.fired


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("step", ["o = Neg(x)", "p = Neg(x) o = Identity(p)"])
def test_an_empty_stack_keeps_its_shape(step, level):
    body = f"b (int64 i, bool c) => (bool d, float[3] o) {{ d = Identity(c) {step} }}"
    text = f'm (float[k] x, int64 n) => (float[?,?] y) {{ y = Loop(n, "") <body = {body}> }}'
    check(text, feeds={"x": np.ones(3, np.float32), "n": np.array(0)}, level=level)


def test_a_branch_that_uses_the_name_of_a_later_output():
    outcome = check("""m (float[4] x, bool c) => (float[4] b, float[4] y) {
        a = Sin(x)
        y = If(c) <then_branch = t () => (float[4] o) { b = Neg(a) o = Exp(b) },
                   else_branch = e () => (float[4] o) { o = Abs(a) }>
        s = Shape(y) b = Reshape(a, s) }""")
    assert "Reshape" not in outcome.ops


def inner_choice(p, r):
    return f"If<then_branch = u () => (float[] p) {{ p = {p} }}, else_branch = v () => (float[] o) {{ o = {r} }}>(c)"


@pytest.mark.parametrize(
    ("left", "step"),
    [
        ("Exp ReduceSum", "a = Squeeze(z, [1])"),
        ("Exp ReduceSum", "q = Squeeze(z, [-1]); a = Sin(q)"),
        ("Exp ReduceSum", f"q = Squeeze(z, [1]); a = {inner_choice('Sin(q)', 'Cos(q)')}"),
        ("Exp ReduceSum", f"a = {inner_choice('Squeeze(z, [1])', 'Squeeze(z, [-1])')}"),
        ("If Squeeze Exp ReduceSum", "a = Squeeze(z, [0])"),
        ("If Sin Exp ReduceSum", "q = Squeeze(z, [1]); dead = Cos(q); a = Sin(z)"),
    ],
)
def test_a_branch_that_always_fails_goes(left, step):
    choice = f"then_branch = t () => (float[] a) {{ {step} }}, else_branch = e () => (float[] b) {{ b = Exp(z) }}"
    body = f"s = Shape(x); m = Abs(s); z = Reshape(x, m); r = If<{choice}>(c); y = ReduceSum<keepdims=0>(r)"
    assert_leaves(left, X, body, feeds={"c": np.array(False)})
