from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_hone
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.targets.openvino_npu.refusals import refusal
from tests.qdq.graphs import RandomGraph
from tests.support import check, decibels, parse, rewrite, run, trials

Q, DQ = "QuantizeLinear", "DequantizeLinear"
TARGET = "openvino-npu"
CASES = Path(__file__).parents[1] / "cases"
GRIDS = {"p8": "s8, z8", "p16": "s16, z16", "pi8": "s8, zi8", "relu8": "s8, zero", "huge": "big, z16", "axes": "ss, zs"}


def model(*steps, outputs="y"):
    """A step is a node, or `b = p8(a)` for a pair."""
    lines = []
    for step in steps:
        name, call = step.split(" = ", 1)
        kind, argument = call.rstrip(")").split("(")
        grid = GRIDS.get(kind)
        lines.append(f"{name}_q = {Q}({argument}, {grid}) {name} = {DQ}({name}_q, {grid})" if grid else step)
    declared = ", ".join(f"float[4,4] {name}" for name in outputs.split())
    return parse(f"""g (float[4,4] x) => ({declared})
    <float s8 = {{0.05}}, uint8 z8 = {{128}}, int8 zi8 = {{0}}, uint8 zero = {{0}}, float s16 = {{0.0001}},
     uint16 z16 = {{32768}}, float big = {{3}}, float[4] ss = {{0.01, 0.02, 0.01, 0.03}},
     uint8[4] zs = {{99, 128, 0, 200}}, float sw = {{0.01}},
     int8[4,4] codes = {{90, -40, 25, 70, -15, 80, 60, 35, 5, 9, -70, 11, 30, -30, 45, 2}}>
    {{ w = {DQ}(codes, sw, zi8) {" ".join(lines)} }}""")


# The steps, and for each pair and reader: the tensor, whether it stays, and by which rule.
PATTERNS = {
    "16 bits": (["a = p16(x)", "y = MatMul(a, w)"], [("x", False, 2)]),
    "attention": (
        ["s = Softmax(x)", "a = pi8(s)", "b = p8(x)", "y = MatMul(a, b)"],
        [("s", False, 3), ("x", False, 7)],
    ),
    "conversion": (["t = Tanh(x)", "a = p16(t)", "b = p8(a)", "y = Sin(b)"], [("t", False, 2), ("t", True, 4)]),
    "product": (["a = p8(x)", "m = MatMul(a, w)", "b = p8(m)", "y = Sin(b)"], [("m", True, 6), ("x", True, 5)]),
    "no Gemm": (["m = MatMul(x, x)", "n = Add(m, x)", "b = p8(n)", "y = Sin(b)"], [("n", True, 6)]),
    "sum": (["a = p8(x)", "m = Add(a, x)", "b = p8(m)", "y = Sin(b)"], [("m", True, 6), ("x", True, 5)]),
    "bias": (
        ["a = p8(x)", "m = MatMul(a, w)", "b = p8(m)", "n = Add(b, w)", "y = p8(n)"],
        [("m", False, 6), ("n", True, 6), ("x", True, 5)],
    ),
    "shared DQ that goes": (
        ["a = p8(x)", "m = MatMul(a, w)", "s = Sin(a)", "y = Sub(m, s)"],
        [("x", False, 7), ("x", True, 5)],
    ),
    "shared DQ that stays": (
        ["m = MatMul(x, w)", "a = p8(m)", "n = Mul(a, w)", "s = Sin(a)", "y = Sub(n, s)"],
        [("m", False, 6), ("m", True, 6)],
    ),
    "per axis": (["a = axes(x)", "y = Neg(a)"], [("x", False, 7)]),
    "absorbed Relu": (["a = relu8(x)", "y = Neg(a)"], [("x", False, 7)]),
}


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_verdicts(pattern, level):
    steps, expected = PATTERNS[pattern]
    outcome = check(model(*steps), target=TARGET, level=level, min_db=12 if pattern == "attention" else 25)
    pairs = outcome.journal.details["pairs"]
    assert sorted((pair["tensor"], pair["kept"], pair["rule"]) for pair in pairs) == expected
    assert outcome.ops[Q] == sum(kept for _, kept, _ in expected)
    assert all(pair["reader"] and pair["reason"] for pair in pairs)


def case(name):
    return parse((CASES / f"{name}.onnxtxt").read_text(encoding="utf-8"))


def test_each_q_is_judged_by_itself():
    outcome = check(case("strip_judges_each_q"), target=TARGET, min_db=30)
    assert (outcome.ops[Q], outcome.ops["MatMul"]) == (2, 2)


def test_absorbed_relu_stays():
    assert check(case("strip_keeps_absorbed_relu"), target=TARGET, min_db=50).ops[Q] == 0


@pytest.mark.parametrize(
    ("steps", "clamps"),
    [
        (["t = Tanh(x)", "y = p16(t)"], {}),
        (["t = Sigmoid(x)", "u = Transpose(t)", "v = Add(u, t)", "y = p16(v)"], {}),
        (["t = Tanh(x)", "y = relu8(t)"], {"Relu": 1}),
        (["t = Tanh(x)", "u = Mul(t, x)", "y = p16(u)"], {"Clip": 1}),
        (["a = p16(x)", "t = Transpose(a)", "y = p16(t)"], {"Clip": 1}),
        (["t = Tanh(x)", "u = Div(w, t)", "y = p16(u)"], {"Clip": 1}),
        (["y = axes(x)"], {"Max": 1, "Min": 1}),
    ],
)
def test_clamp_stays_only_where_it_can_bite(steps, clamps):
    ops = check(model(*steps), target=TARGET, min_db=25).ops
    assert {name: ops[name] for name in ("Relu", "Clip", "Max", "Min", Q) if ops[name]} == clamps


def test_interface_stays():
    text = f"""g (uint16[4] x) => (uint16[4] y, float[4] z) <float s = {{0.001}}, uint16 zp = {{9}}>
    {{ a = {DQ}(x, s, zp)  b = Sin(a)  y = {Q}(b, s, zp)  c = {DQ}(y, s, zp)  z = Cos(c) }}"""
    outcome = check(text, target=TARGET)
    assert not outcome.fired
    assert {(pair["kept"], pair["rule"]) for pair in outcome.journal.details["pairs"]} == {(True, 1)}


def test_q_and_dq_that_differ_are_no_pair():
    assert check(model(f"a = {Q}(x, s8, z8)", f"y = {DQ}(a, sw, z8)"), target=TARGET).ops == {Q: 1, DQ: 1}


def test_mask_whose_pairs_go_is_brought_into_range():
    """Its constant dequantizes to minus infinity, and no Q is left to swallow the NaN of 0 times that."""
    text = f"""g (float[4,4] x, bool[4] hide) => (float[4,4] y)
    <float s = {{0.0002}}, uint16 z = {{32768}}, float big = {{5.192376e33}},
     uint16 top = {{65535}}, uint16 low = {{0}}>
    {{ q = {Q}(x, s, z)  scores = {DQ}(q, s, z)  gate = Cast <to = 1> (hide)  huge = {DQ}(low, big, top)
       m = Mul(gate, huge)  mq = {Q}(m, big, top)  mask = {DQ}(mq, big, top)
       a = Add(scores, mask)  aq = {Q}(a, big, top)  masked = {DQ}(aq, big, top)  y = Softmax(masked) }}"""
    outcome = rewrite(parse(text), target=TARGET)
    (y,) = run(outcome.model, {"x": np.zeros((4, 4), np.float32), "hide": np.array([False, False, True, True])})
    np.testing.assert_allclose(y[0], [0.5, 0.5, 0, 0], atol=1e-6)
    assert not outcome.journal.warnings


@pytest.mark.parametrize("seed", range(30))
def test_random_graph_is_valid_and_a_fixed_point(seed):
    outcome = check(RandomGraph(seed).model(), target=TARGET, min_db=-np.inf)
    assert not any("could not" in pair["reason"] for pair in outcome.journal.details["pairs"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[4] x) => (float[4] y) { y = Sin(x) }", None),
        ("g (float[N] x) => (float[N] y) { y = Sin(x) }", "the size of 'x' is not fixed"),
        ("g (double[4] x) => (double[4] y) { y = Sin(x) }", "'x' is double, which the NPU lacks"),
        ("g (float[4] x) => (seq(float[4]) y) { y = SequenceConstruct(x) }", "'y' is not a tensor"),
    ],
)
def test_refusals(text, reason):
    loaded = load(parse(text)).model
    infer_model(loaded)
    assert refusal(loaded.graph[0], Options()) == reason


def test_warns_of_float16_overflow():
    (warning,) = rewrite(model("y = huge(x)"), target=TARGET).journal.warnings
    assert "'x' exceeds 65,504" in warning


@pytest.mark.parametrize(
    ("interface", "body", "warns"),
    [
        ("(uint8[2] x) => (float[2] y)", f"y = {DQ}(x, s)", True),
        ("(float[2] x) => (uint8[2] y)", f"y = {Q}(x, s)", True),
        ("() => (float[2] y)", f"y = {DQ}(large, s)", True),
        ("() => (float[2] y)", f"y = {DQ}(small, s)", False),
    ],
)
def test_warns_of_overflow_outside_of_pairs(interface, body, warns):
    constants = "float s = {1000}, uint8[2] small = {1, 65}, uint8[2] large = {1, 66}"
    assert len(check(f"g {interface} <{constants}> {{ {body} }}", target=TARGET).journal.warnings) == warns


def test_warns_of_free_dimensions():
    (warning,) = check("g (float[batch,4] x) => (float[batch,4] y) { y = Sin(x) }", target=TARGET).journal.warnings
    assert "--dim batch=N" in warning


@pytest.mark.real
@pytest.mark.parametrize("pattern", PATTERNS)
def test_openvino_runs_pattern(pattern, tmp_path):
    from benchmarks.stripping import openvino_results

    stripped = rewrite(model(*PATTERNS[pattern][0]), target=TARGET).model
    onnx.save(stripped, tmp_path / "model.onnx")
    feeds = next(trials(stripped))
    (actual,) = openvino_results(tmp_path / "model.onnx", [feeds])
    assert decibels(np.stack(run(stripped, feeds)), np.stack(actual)) > 30


@pytest.mark.real
def test_openvino_runs_minilm():
    from benchmarks.stripping import measure

    figures = measure("minilm_q")
    assert figures["after, OpenVINO"] >= np.nanmax([figures["before, OpenVINO"], figures["before, ONNX Runtime"]]) - 1


SIGNED = """g (float[1,2,4,4] x) => (float[1,2,4,4] y)
    <float s = {0.04}, int8 z = {-114}, int8[2,2,1,1] w = {90, -35, 12, 127}, float ws = {0.01}, int8 wz = {0}> {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, ws, wz) c = Conv(d, k)
    r = QuantizeLinear(c, s, z) y = DequantizeLinear(r, s, z) }"""


def test_signed_activations_become_unsigned_and_weights_do_not():
    after = check(SIGNED, target="openvino-npu").model
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in after.graph.initializer}
    zero_points = [stored[node.input[2]] for node in after.graph.node if node.op_type == "QuantizeLinear"]
    assert [(each.dtype, each) for each in zero_points] == [(np.uint8, 14)] * 2 and stored["w"].dtype == np.int8


def test_a_quantized_interface_keeps_its_signed_type():
    graph = rewrite(parse(SIGNED), target="openvino-npu", quantized_io=True).model.graph
    assert {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)} == {onnx.TensorProto.INT8}


@pytest.mark.real
def test_a_processor_whose_products_saturate_raises_no_alarm():
    pytest.importorskip("openvino")
    text = f"""g (float[1,16,4,4] x) => (float[1,16,4,4] y)
        <float s = {{0.01}}, uint8 z = {{0}}, int8[16,16,1,1] w = {{{", ".join(["127"] * 256)}}}, int8 wz = {{0}}> {{
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, wz) y = Conv(d, k) }}"""
    samples = [{"x": np.full((1, 16, 4, 4), 2.55, np.float32)}]
    found = onnx_hone.optimize(parse(text), target=TARGET, emulate=True, samples=samples).report["emulation"]
    assert found["status"] == "passed" and found["outputs"][0]["db"] > 60


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(("window", "is_global"), [(9, True), (2, False)])
def test_only_a_window_larger_than_the_image_becomes_global(pool, window, is_global):
    sizes = f"kernel_shape=[{window},{window}], strides=[{window},{window}], ceil_mode=1"
    before = parse(f"g (float[1,2,4,4] x) => (y) {{ y = {pool}<{sizes}>(x) }}")
    assert bool(check(before, target=TARGET).ops[f"Global{pool}"]) == is_global
    assert onnx_hone.inspect(before, target=TARGET, require_npu=True)["ok"] != is_global


def test_a_grid_sample_of_a_volume_is_not_called_whole():
    volume = parse("g (float[1,1,2,2,2] x, float[1,2,2,2,3] grid) => (y) { y = GridSample(x, grid) }")
    assert "4 axes" in str(onnx_hone.inspect(volume, target=TARGET)["placement"]["before"]["cpu_nodes"])


def table(scale_axis, gather_axis):
    return parse(f"""g (int64[2,3] i) => (y)
        <uint8[3,3] w = {{1, 200, 30, 4, 50, 6, 70, 8, 255}}, float[3] s = {{0.1, 1, 0.03}}, uint8[3] z = {{0, 9, 128}},
         int64 three = {{3}}> {{
        n = Mod(i, three) d = DequantizeLinear<axis={scale_axis}>(w, s, z) y = Gather<axis={gather_axis}>(d, n) }}""")


@pytest.mark.parametrize("gather_axis", [0, 1])
@pytest.mark.parametrize("scale_axis", [0, 1])
def test_only_a_table_with_scales_for_its_columns_is_gathered_first(scale_axis, gather_axis):
    assert check(table(scale_axis, gather_axis), target=TARGET).fired["gather_codes_first"] == scale_axis


@pytest.mark.real
@pytest.mark.parametrize("gather_axis", [0, 1])
def test_openvino_reads_a_table_with_scales_for_its_columns(gather_axis):
    pytest.importorskip("openvino")
    found = onnx_hone.optimize(table(1, gather_axis), target=TARGET, emulate=True).report["emulation"]
    assert found["outputs"][0]["db"] > 60
