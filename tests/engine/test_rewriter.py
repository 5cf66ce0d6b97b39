import numpy as np
import pytest

import onnx_hone
from onnx_hone import EXACT, ROUNDING, HoneError, rule
from tests.support import check, parse, rewrite


def test_names_and_notes_survive():
    model = parse(
        "m (float[2] x) => (float[2] y) { [first] a = Abs(x) i = Identity(a) [last] s = Sin(i) y = Identity(s) }"
    )
    model.graph.node[0].doc_string = "a note"
    first, last = check(model).model.graph.node
    assert (first.name, first.doc_string, first.output, last.name, last.output) == (
        "first",
        "a note",
        ["a"],
        "last",
        ["y"],
    )


@pytest.mark.parametrize(
    "body", ["y = Identity(x) z = Identity(x)", "y = Abs(x) z = Abs(x)", "y = Abs(x) z = Identity(y)"]
)
def test_an_output_that_equals_another_value_keeps_a_node(body):
    assert check(f"m (float[2] x) => (float[2] y, float[2] z) {{ {body} }}").ops.total() == 2


def test_rules_fire_inside_loops_and_scans():
    outcome = check("""m (float[3,2] x, float[2] s) => (float[2] y, float[2] z) <int64 n = {3}> {
        y = Loop(n, , s) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go) a = Neg(v) b = Neg(a) w = Sin(b) }>
        z = Scan(s, x) <num_scan_inputs = 1, body = c (float[2] sum, float[2] row) => (float[2] next) {
            r = Identity(row) next = Add(sum, r) }> }""")
    assert outcome.ops == {"Loop": 1, "Scan": 1, "Identity": 1, "Sin": 1, "Add": 1}


@pytest.mark.parametrize("step", ["y = Floor(m)", "n = Neg(m) y = Ceil(n)", "i = Cast<to = 7>(m) y = Cast<to = 1>(i)"])
def test_no_rounding_in_front_of_a_step(step):
    model = f"m (float[4] a, float[4] b) => (float[4] y) <float one = {{1}}> {{ r = Div(one, a) m = Mul(r, b) {step} }}"
    assert "div_mul" not in check(model).fired


FLOORING = "g (int64 k, bool c, float[1] v) => (bool d, float[1] w, float[1] o) { d = Identity(c) o = Floor(v)"


@pytest.mark.parametrize(
    ("result", "step"),
    [
        ("float[?] y", "y = Resize(image, , m)"),
        ("float[?] y", "s = Constant<value_floats = [2.0]>() u = Resize(m, , s) y = Floor(u)"),
        ("float[?] y", "c = Div(a, b) j = Concat<axis = 0>(m, c) y = Unique(j)"),
        ("int64[1,?] y", "d = Sub(m, one) y = NonZero(d)"),
        ("float[1,1] y", "y = OneHot(m, one, image)"),
        ("float[1] y", "s = SequenceConstruct(m, a) t = SequenceAt(s, i) y = Floor(t)"),
        ("float[1] y", "y = local.Whole(m)"),
        ("float[1] y", "n = Neg(a) y = Pow(n, m)"),
        ("int64[1] y", "y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_int64s = [7]>(m)"),
        ("float[1] y", "s = ai.onnx.ml.Scaler<offset = [0.0], scale = [1.0]>(m) y = Floor(s)"),
        ("float[1] y", "y = Scan(m) <num_scan_inputs = 1, body = g (float v) => (float o) { o = Floor(v) }>"),
        ("float[1] z, float[2,1] y", f"z, y = Loop(two, , m) <body = {FLOORING} w = Neg(v) }}>"),
        ("float[1] z, float[2,1] y", f"z, y = Loop(two, , a) <body = {FLOORING} q = Div(one, a) w = Mul(q, b) }}>"),
    ],
)
def test_no_rounding_in_front_of_a_hidden_step(result, step):
    text = f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1, "ai.onnx.ml" : 3]>
        m (float[1] a, float[1] b, float[2] image, int64 i) => ({result}) <float one = {{1}}, int64 two = {{2}}> {{
            r = Div(one, a) m = Mul(r, b) {step} }}
        <domain: "local", opset_import: ["" : 21]> Whole (x) => (y) {{ y = Floor(x) }}"""
    just_below_one = {"a": np.float32([41]), "b": np.float32([41]), "i": np.array(0)}
    assert "div_mul" not in check(text, feeds=just_below_one).fired


def test_stored_shapes_justify_nothing():
    model = "m (float[n] x) => (int64[1] y) <float[3] a> { a = Abs(x) y = Shape(a) }"
    assert rewrite(parse(model)).ops["Shape"] == 1


@pytest.mark.parametrize("name", ['"?"', '"-1"', '""', "-1"])
def test_unknown_dimensions_are_not_equal(name):
    model = f"m (float[{name}] a, float[{name}] b) => (int64[1] y) {{ p = Shape(a) q = Shape(b) y = Sub(p, q) }}"
    assert rewrite(parse(model)).ops["Shape"] == 2


def test_ir_version_3_initializers_are_constants_and_stay_listed():
    text = "m (float[2] x, float[2] a, float[2] b) => (float[2] y) <float[2] a = {1,2}, float[2] b = {3,4}> "
    outcome = check(parse(text + "{ k = Add(a, b) y = Max(x, k) }", opset=8, ir_version=3))
    assert (outcome.ops, outcome.model.ir_version) == ({"Max": 1}, 3)
    assert [value.name for value in outcome.model.graph.input] == ["x", "k"]


@rule("Sub", exactness=ROUNDING)
def subtract_negated(sub, g):
    """a - (-b)  ->  a + b"""
    return g.Add(sub.inputs[0], onnx_hone.sole_producer(sub.inputs[1], "Neg").inputs[0])


def test_a_users_rule_fires_and_is_reported():
    model = parse("m (float[n] a, float[n] b) => (float[n] y) { n = Neg(b) y = Sub(a, n) }")
    report = onnx_hone.optimize(model, rules=[subtract_negated], level=0).report
    assert [(r["name"], r["group"], r["summary"]) for r in report["rules"]] == [
        ("subtract_negated", "custom", "a - (-b)  ->  a + b")
    ]
    assert report["verification"]["status"] == "passed"


def test_rules_that_undo_each_other_are_named():
    @rule("Max", exactness=EXACT)
    def swap_forever(node, g):
        return g.Max(*reversed(node.inputs))

    with pytest.raises(HoneError, match=r"undo each other.*swap_forever"):
        rewrite(parse("m (float[2] a, float[2] b) => (float[2] y) { y = Max(a, b) }"), rules=[swap_forever])


def test_a_rule_that_raises_leaves_its_node_and_warns():
    @rule("Sin", exactness=EXACT)
    def broken(node, g):
        return g.Cos(node.inputs[0]).missing

    report = onnx_hone.optimize(parse("m (float[2] x) => (float[2] y) { y = Sin(x) }"), rules=[broken]).report
    assert report["output"]["operators"] == {"Sin": 1}
    assert "rule broken failed on node 'y'" in report["warnings"][0]


def test_a_rule_cannot_break_a_unit():
    @rule("Sigmoid", exactness=ROUNDING)
    def spell_out(node, g):
        x = node.inputs[0]
        return g.Reciprocal(g.Add(g.Exp(g.Neg(x)), g.constant(1, x)))

    text = """m (uint8[4] x) => (uint8[4] y) <float s = {0.1}> {
        d = DequantizeLinear(x, s) e = Sigmoid(d) y = QuantizeLinear(e, s) }"""
    assert not check(text, rules=[spell_out]).fired


@pytest.mark.parametrize(
    ("opset", "left"), [(13, {"SequenceConstruct": 2}), (14, {"SequenceConstruct": 1, "Identity": 1})]
)
def test_identity_carries_a_sequence_only_where_it_may(opset, left):
    text = "m (float[2] x) => (seq(float[2]) a, seq(float[2]) b) { a = SequenceConstruct(x) b = SequenceConstruct(x) }"
    assert check(text, opset=opset).ops == left


def test_an_unread_initializer_goes_unless_an_annotation_names_it():
    model = parse("m (float[2] x) => (float[2] y) <float unread = {1}, float scale = {2}> { y = Abs(x) }")
    annotation = model.graph.quantization_annotation.add(tensor_name="x")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    graph = check(model).model.graph
    assert ([tensor.name for tensor in graph.initializer], graph.quantization_annotation) == (["scale"], [annotation])
    assert len(check(model, level=0).model.graph.initializer) == 2


def test_a_constant_of_a_rule_that_gave_up_replaces_none():
    @rule("Sin", exactness=EXACT)
    def give_up(node, g):
        g.constant([2, 3], node.inputs[0])

    model = "m (float[2] x) => (float[2] y) <float[2] k = {2,3}> { s = Sin(x) y = Max(s, k) }"
    assert not check(model, rules=[give_up]).fired


BENT = "m (float[n,4] x) => (float[n,4] y) { t = Tanh(x) r = Exp(t) y = Add(r, x) }"


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (lambda node, g: [1.0], "by a float"),
        (lambda node, g: {node.outputs[0]: node}, "by a Node"),
        (lambda node, g: g.Cast(node.inputs[0], to=7), "INT64"),
        (lambda node, g: g.Tanhh(node.inputs[0]), "no operator Tanhh"),
    ],
)
def test_a_rule_with_a_malformed_answer_is_named_and_changes_nothing(answer, complaint):
    result = onnx_hone.optimize(parse(BENT), rules=[rule("Tanh", exactness=EXACT)(answer)], verify=False)
    (warning,) = result.report["warnings"]
    assert "rule <lambda> failed" in warning and complaint in warning
    assert result.report["output"]["operators"] == result.report["input"]["operators"]


def test_a_rule_that_makes_a_cycle_is_named():
    @rule("Tanh", exactness=EXACT)
    def looks_ahead(node, g):
        return g.Sin(g.model.graph.outputs[0])

    with pytest.raises(HoneError, match=r"depend on itself.*looks_ahead"):
        onnx_hone.optimize(parse(BENT), rules=[looks_ahead])
