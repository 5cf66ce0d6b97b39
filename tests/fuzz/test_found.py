"""The smallest model for each kind of fault that the fuzzer or the standard's cases have shown."""

import numpy as np
import onnxruntime as ort
import pytest

from tests.command import with_weights
from tests.fuzz.cases import Case
from tests.fuzz.oracle import Verdict, examine
from tests.support import check, parse, rewrite, session


def test_an_input_that_is_an_output_keeps_its_declaration():
    model = parse("g (float[N] x) => (float[3] x, int64[1] y) { y = Shape(x) }")
    outcome = rewrite(model)
    assert outcome.model.graph.input == model.graph.input
    assert outcome.ops == {"Shape": 1}


def test_a_constant_node_holds_only_floats_before_opset_9():
    outcome = check("g (float[2] x) => (bool[2] y) <bool[2] c = {0, 1}> { y = Not(c) }", opset=8)
    assert outcome.ops == {"Identity": 1}


def test_a_node_that_is_refused_for_its_type_does_not_get_its_axes_back():
    check("g (float16[4,2,1,4,3] x) => (double[4,2,1,4,3] y) { y = Cast<to=11>(x) }", target="qnn-htp")


def test_a_new_node_without_a_kernel_is_as_good_as_an_old_one():
    body = "t = Transpose(x) c = CastLike(t, like) y = Transpose(c)"
    model = parse(f"g (float16[5,3] x, float4e2m1[2] like) => (float4e2m1[5,3] y) {{ {body} }}", 25, 13)
    assert rewrite(model).ops == {"Cast": 1}


def test_8_bit_floats_get_no_reshape_that_has_no_kernel():
    check("""g (float[1,2,1,3] x) => (float[?,?,?,?] y) <float s = {0.5}, float8e5m2 z = {0}, int64[2] i = {0,0}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) r = QuantizeLinear(d, s, z)
        e = DequantizeLinear(r, s, z) g = Gather(e, i) p = QuantizeLinear(g, s, z)
        f = DequantizeLinear(p, s, z) y = Transpose<perm=[1,2,3,0]>(f)
    }""", opset=20)  # fmt: skip


def test_the_identity_that_names_an_output_keeps_its_axes():
    text = "g (int32[2,2,1,2,3] x) => (int32[2,2,1,2,3] y) <int64[1] i = {0}> { y = Gather<axis=2>(x, i) }"
    assert check(text, target="qnn-htp").ops == {"Identity": 1}


def test_a_second_run_keeps_the_bytes_of_converted_constants():
    check("g (float[6] x) => (float[6,1] y) { y = Unsqueeze<axes=[1]>(x) }", opset=12, convert_to=21)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("version", [13, 17])
@pytest.mark.parametrize("softmax", ["Softmax<axis=1>", "LogSoftmax<axis=0>", "Hardmax<axis=1>"])
def test_a_converted_softmax_takes_empty_tensors(softmax, version, level):
    text = f"g (float[N,M,K] x) => (float[N,M,K] y) {{ y = {softmax}(x) }}"
    check(text, opset=11, convert_to=version, level=level)


def test_scales_of_any_rank():
    check("g (float[1,1,2,2] x) => (float[1,1,2,4] y) <float[4,1] s = {1,1,1,2}> { y = Resize(x, , s) }")


@pytest.mark.parametrize("sizes", [[4], [4, 1], [1, 1, 1, 4]], ids=str)
@pytest.mark.parametrize("is_input", [False, True])
def test_scales_of_any_rank_between_transposes(sizes, is_input):
    scales = f"float{sizes} s"
    text = f"""g (float[1,3,4,N] x{f", {scales}" * is_input}) => (float[?,?,?,?] y) <{scales} = {{1,2,1,3}}> {{
        t = Transpose<perm=[2,1,0,3]>(x) r = Upsample(t, s) y = Transpose<perm=[0,3,1,2]>(r) }}"""
    check(text, opset=9, feeds={"s": np.float32([2, 1, 3, 1]).reshape(sizes)} if is_input else {})


def test_a_shape_of_any_rank():
    assert not check("g () => (float[2,3] y) <int64[2,1] s = {2,3}> { y = ConstantOfShape(s) }").ops


@pytest.mark.parametrize("opset", [20, 22])
@pytest.mark.parametrize("padding", ["NOTSET", "VALID", "SAME_LOWER", "SAME_UPPER"])
def test_no_size_is_declared_that_onnx_infers_otherwise(opset, padding):
    pool = f'AveragePool<auto_pad="{padding}", ceil_mode=1, kernel_shape=[1], strides=[2]>'
    check(f"g (float[1,1,2] x) => (float[?,?,?] y) {{ p = {pool}(x) y = Exp(p) }}", opset=opset)


@pytest.mark.parametrize("pads", ["0,0", "1,0", "1,1"])
@pytest.mark.parametrize("padding", ["VALID", "SAME_LOWER", "SAME_UPPER"])
def test_no_size_is_declared_for_a_pool_that_is_padded_in_two_ways(padding, pads):
    pool = f'MaxPool<auto_pad="{padding}", pads=[{pads}], kernel_shape=[2]>'
    check(f"g (float[1,1,4] x) => (float[?,?,?] y) {{ p = {pool}(x) y = Exp(p) }}")


@pytest.mark.parametrize("step", ["Squeeze(z, axes)", "Add(z, w)", "MatMul(z, w)"])
def test_a_branch_that_can_never_run(step):
    check(f"""g (float[N,2] x, float[1,2,1] like, float[3,1] w, bool c) => (float[?,?,?] y) <int64[1] axes = {{1}}> {{
        s = Shape(like) m = Abs(s) z = Reshape(x, m)
        y = If<then_branch = t () => (a) {{ a = {step} }}, else_branch = e () => (b) {{ b = Exp(z) }}>(c)
    }}""", feeds={"c": np.array(False)})  # fmt: skip


def test_codes_do_not_stand_for_a_zero_point_in_a_second_run():
    check("""g (uint8[2] x) => (float[2] y) <uint8 k = {3}, uint8 z = {3}, float s = {0.5}, float t = {2}> {
        a = DequantizeLinear(x, s, z) b = DequantizeLinear(k, t) c = DequantizeLinear(k, s) y = Sum(a, b, c)
    }""")


def test_no_integer_divisor_becomes_a_constant_zero():
    body = "s = Shape(x) zeros = ConstantOfShape<value = int64[1] {0}>(s) y = Div(x, zeros)"
    check(f"g (int64[N] x) => (int64[?] y) {{ {body} }}", feeds={"x": np.zeros(0, np.int64)})


def test_equal_codes_of_a_folded_constant_settle():
    outcome = check("""g () => (float y) <float one = {1}, float s = {0.01}, float t = {0.02}, uint8 z = {0}> {
        q = QuantizeLinear(one, s, z) d = DequantizeLinear(q, s, z) k = Div(d, t)
        r = QuantizeLinear(k, t, z) y = DequantizeLinear(r, t, z) }""")
    assert outcome.ops == {"DequantizeLinear": 1}


def test_a_length_of_integers_is_no_quantized_norm():
    text = "g (int32[4,8] x) => (int32[4,8] y) <int64[1] last = {-1}> { r = ReduceL2(x, last) y = Div(x, r) }"
    assert check(text, target="qnn-htp").ops["Div"] == 1


def test_lowering_the_rank_of_a_shared_constant_settles():
    text = """g () => (float[1,512] y, float[4,2,4,4,2,2] t) <int64[6] six = {2,2,4,4,2,4}, int64[2] flat = {1,-1}> {
        r = Reshape(w, six) y = Reshape(r, flat) t = Transpose(r) }"""
    assert check(with_weights(text, w=np.arange(512, dtype=np.float32).reshape(4, 16, 8)), target="qnn-htp").fired


def test_two_outputs_that_name_one_constant_settle():
    text = "g () => (int64[1] a, int64[1] b) <float[1] c = {1}> { a = Shape(c) b = Identity(a) }"
    assert check(text, opset=7).ops == {"Identity": 2}


def test_a_value_that_is_read_twice_does_not_hide_its_region():
    outcome = check(
        """g (float[M,N,6] x) => (float[?,?,?,?] y) <float two = {2}, int64[4] flat = {1,1,1,-1}> {
        u = Unsqueeze<axes=[1]>(x) p = Pow(u, two) c = Concat<axis=-1>(p, u, p) y = Reshape(c, flat) }""",
        opset=11,
    )
    assert outcome.ops == {"Mul": 1, "Concat": 1, "Reshape": 1}


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(("size", "left"), [(5, 0), (500_000, 2), ("N", 4)])
def test_a_range_over_a_list_of_one_size_still_loads(size, left, opset):
    text = f"""g (float[{size},3] x) => (int64[?] y) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        s = Shape(x) n = Slice(s, zero, one) r = Range(zero, n, one) y = Neg(r) }}"""
    assert check(text, opset=opset).ops.total() == left


def test_a_range_over_a_size_that_only_the_runtime_infers_still_loads():
    outcome = check("""g (float[1,3] a, float[4,3] b) => (int64[?] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        e = Einsum<equation="bi,bi->b">(a, b) s = Shape(e) n = Slice(s, zero, one) y = Range(zero, n, one) }""")
    assert outcome.ops == {"Einsum": 1, "Shape": 1, "Squeeze": 1, "Range": 1}


@pytest.mark.parametrize(("name", "number"), [("int16", 5), ("float", 1), ("double", 11)])
def test_a_range_over_a_cast_list_of_one_size_still_loads(name, number):
    outcome = check(f"""g (float[1,3] a, float[4,3] b) => ({name}[?] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, {name} start = {{0}}, {name} step = {{1}}> {{
        e = Einsum<equation="bi,bi->b">(a, b) s = Shape(e) n = Slice(s, zero, one)
        limit = Cast<to={number}>(n) y = Range(start, limit, step) }}""")
    assert outcome.fired["scalar_range"] == 1


def test_a_range_with_a_list_and_a_computed_step_loads_with_the_runtimes_own_optimizations():
    outcome = check("""g (float[1,3] a, float[4,3] b) => (int64[?] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64 start = {0}> {
        e = Einsum<equation="bi,bi->b">(a, b) s = Shape(e) n = Slice(s, zero, one)
        k = Size(e) f = Cast<to=1>(k) step = Cast<to=7>(f) y = Range(start, n, step) }""")
    session = ort.InferenceSession(outcome.model.SerializeToString(), providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {"a": np.ones((1, 3), np.float32), "b": np.ones((4, 3), np.float32)})
    assert y.tolist() == [0]


def test_a_range_with_a_list_and_an_overridable_step_stays_valid():
    text = """g (float[5] x, int64 step) => (int64[?] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64 start = {0}, int64 step = {1}> {
        s = Shape(x) n = Slice(s, zero, one) y = Range(start, n, step) }"""
    assert check(text).ops == {"Range": 1}


def test_a_flatten_that_counts_from_the_end_too_early_stays_valid():
    body = "s = Shape(like) m = Abs(s) z = Reshape(x, m) e = Exp(z) y = Flatten<axis=-1>(e)"
    assert check(f"g (float[6] x, float[2,3,1] like) => (float[?,?] y) {{ {body} }}", opset=9).fired["standard_axes"]


def test_a_squeeze_whose_axes_fold_to_none_stays_valid():
    outcome = check("""g (float[2,1,3] x) => (float[?,?,?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        none = Slice(one, zero, zero) a = Squeeze(x, none) b = Exp(a) y = Unsqueeze(b, one) }""")
    assert outcome.fired["standard_axes"]


def test_a_misdeclared_sequence_does_not_leave_its_loop():
    outcome = check("""g (float[2,3] x, int64 k) => (float[?,?] y)
        <int64 one = {1}, bool yes = {1}, int64 first = {0}> {
        s = SequenceConstruct(x, x, x)
        r = Loop(one, yes, s) <body = b (int64 i, bool c, seq(float[7,3]) v) => (bool d, seq(float[7,3]) w) {
            d = Identity(c) w = SequenceErase(v, k) }>
        y = SequenceAt(r, first) }""")
    assert "Loop" not in outcome.ops


@pytest.mark.parametrize(("opset", "kernel", "spreads"), [(21, 1, False), (22, 1, True), (21, 2, True)])
def test_no_q_is_put_behind_a_pool_whose_size_onnx_gets_wrong(opset, kernel, spreads):
    text = f"""g (float[1,1,2] x) => (float[?,?,?] y) <float s = {{0.5}}, uint8 z = {{3}}> {{
        e = Exp(x) q = QuantizeLinear(e, s, z) d = DequantizeLinear(q, s, z)
        p = MaxPool<ceil_mode=1, kernel_shape=[{kernel}], strides=[2]>(d) y = Exp(p) }}"""
    assert bool(check(text, opset=opset).fired["spread_dq_forward"]) == spreads


@pytest.mark.parametrize("step", ["c = Cast<to=6>(p)", "t = Cast<to=6>(n) c = Mul(t, narrow)"])
def test_a_product_of_sizes_wraps_round_in_int32(step):
    text = f"""g (float[N] x) => (bool[1] y) <int64 wide = {{100000}}, int32 narrow = {{100000}}, int32 zero = {{0}}> {{
        n = Shape(x) p = Mul(n, wide) {step} y = Less(c, zero) }}"""
    check(text, feeds={"x": np.zeros(30_000, np.float32)})


def test_a_max_does_not_broadcast_before_opset_8():
    assert check("g (float[2,N] x) => (float[2,N] y) { y = Relu(x) }", opset=7, avoid=["Relu"]).ops["Max"] == 0


def test_a_quantized_lookup_still_gives_zeros_out_of_range():
    codes = ", ".join(["17"] * 16)
    text = f"""g (int64[4] i) => (float[4,16] y) <uint8[2,8] w = {{{codes}}}, float[2,1] s = {{1, 2}}> {{
        y = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 16>(w, i, s) }}"""
    outcome = check(text, feeds={"i": np.array([1, 2, -2, -3])}, avoid=["GatherBlockQuantized"])
    assert outcome.fired["gather_then_dequantize"]


@pytest.mark.parametrize(
    ("tail", "fires"),
    [("y = Pow(r, root)", False), ("y = Div(one, r)", False), ("y = Div(r, one)", True),
     ("p = Add(r, one) y = Reciprocal(p)", True)],
)  # fmt: skip
def test_weights_are_not_rounded_in_front_of_a_divisor_near_zero(tail, fires):
    text = f"""g (uint8[2,2] x) => (float[2,2] y) <float s = {{0.05}}, uint8 z = {{128}}, float root = {{-0.5}},
        float one = {{1}}, float tiny = {{1e-6}}, float[2,2] w = {{0.3, -0.7, 0.11, 0.9}}> {{
        a = DequantizeLinear(x, s, z) m = MatMul(a, w) q = QuantizeLinear(m, s, z) d = DequantizeLinear(q, s, z)
        b = Abs(d) r = Add(b, tiny) {tail} }}"""
    assert bool(rewrite(parse(text), quantize_weights=True).fired["quantize_weights"]) == fires


def test_the_oracle_knows_that_a_fused_operator_rounds():
    text = "m (float[2,3,4] x) => (y) <int64[5] s = {2, 1, 2, 3, 4}> { y = AffineGrid(x, s) }"
    assert examine(Case(parse(text), {"avoid": ["AffineGrid"]})) == Verdict(frozenset({"affine_grid_to_matmul"}))


@pytest.mark.parametrize("tensor", ["float[0,16,8]", "double[2,3]", "float[2,2,2,2,2]", "float[2,2,2,2,2,2,2]"])
@pytest.mark.parametrize("gate", ["Mish", "Swish"])
def test_a_gate_that_the_npu_refuses_in_both_forms_comes_to_rest(gate, tensor):
    model = parse(f"g ({tensor} x) => ({tensor} y) {{ y = {gate}(x) }}", 24, 11)
    assert not rewrite(rewrite(model, target="qnn-htp").model, target="qnn-htp").fired


@pytest.mark.parametrize(("stash_type", "left"), [(1, 1), (11, 0)])
def test_a_group_norm_that_rounds_doubles_to_floats_stays(stash_type, left):
    text = f"""g (double[2,2,3] x) => (double[2,2,3] y) <double[2] w = {{1, 0.5}}, double[2] b = {{0, 1}}> {{
        y = GroupNormalization<num_groups = 2, epsilon = 0.1, stash_type = {stash_type}>(x, w, b) }}"""
    assert check(text, opset=21, avoid=["GroupNormalization"]).ops["GroupNormalization"] == left


@pytest.mark.parametrize("start", ["2,2", "N,1", "N,3"])
def test_the_stack_of_a_loop_without_trips_keeps_its_shape(start):
    """The body's declarations are true of the first start alone."""
    check(f"""g (float[{start}] x) => (float[?,?,?] all) <int64 none = {{0}}> {{
        y, all = Loop(none, "", x) <body = b (int64 i, bool on, float[M,2] v)
            => (bool go, float[M,2] next, float[M,2] each) {{
            go = Identity(on) f = Cast<to = 1>(i) next = Sub(v, f) each = Exp(next) }}> }}""", opset=21)  # fmt: skip


def test_reshapes_of_constants_that_do_not_fold_come_to_rest():
    text = """g (float[3] x) => (float[3,1,3] y)
        <bool[3,1] a = {1,0,0}, bool[3,1] b = {0,0,1}, float[3,1] w = {1,2,3}, int64[3] to = {3,1,3}> {
        t = Where(a, x, x) u = Where(b, t, w) y = Reshape(u, to) }"""
    check(text, only=["fold_known_sizes", "reshapes_cancel"])


def test_factoring_out_scales_loses_nothing_between_distant_zero_points():
    text = """g (float[2,2] x) => (float[2,2] y)
        <uint8[2,2] w = {3, 200, 81, 201}, float[2] s = {0.02, 0.06}, uint8[2] z = {3, 200}> {
        d = DequantizeLinear(w, s, z) y = Mul(x, d) }"""
    outcome, feeds = rewrite(parse(text), target="qnn-htp"), {"x": np.ones((2, 2), np.float32)}
    assert outcome.fired["factor_out_scales"]
    np.testing.assert_array_equal(session(outcome.model).run(None, feeds), session(parse(text)).run(None, feeds))


def test_unread_drafts_make_no_room_for_an_avoided_operator():
    text = """g (float[2,6] x) => (float[2,1] y) <int64 one = {1}, int64 first = {0}> {
        parts = SplitToSequence<axis = -1>(x, one) y = SequenceAt(parts, first) }"""
    assert not check(text, avoid=["SplitToSequence", "Slice"]).ops["Slice"]


def test_a_constant_list_of_one_needs_no_squeeze_in_front_of_a_range():
    text = "g (int64 end) => (int64[?] y) <int64[1] start = {0}, int64 one = {1}> { y = Range(start, end, one) }"
    assert check(text, feeds={"end": np.array(3)}, avoid=["Squeeze"]).fired["scalar_range"]


def test_a_sum_of_integer_squares_still_saturates():
    text = "g (int32[2,1] x) => (int32[2,1] y) { y = ReduceSumSquare<axes = [1]>(x) }"
    check(text, opset=13, feeds={"x": np.array([[2**16], [3]], np.int32)}, avoid=["ReduceSumSquare"])


def test_a_first_power_of_int64_still_rounds():
    text = "g (int64[1] x) => (int64[1] y) <int64 one = {1}> { y = Pow(x, one) }"
    assert check(text, feeds={"x": np.array([2**60 + 1])}).ops == {"Pow": 1}


def test_a_loop_without_trips_that_unwraps_an_optional_stays():
    text = """m (float[2] x) => (float[2] y) <int64 none = {0}> { e = SequenceConstruct(x) p = Optional(e)
        q = Loop(none, "", p) <body = b (int64 i, bool c, optional(seq(float[2])) s) => (bool d, seq(float[2]) t) {
            d = Identity(c) t = OptionalGetElement(s) }>
        y = ConcatFromSequence<axis = 0>(q) }"""
    assert check(text, opset=17, avoid=["Loop"]).ops["Loop"] == 1


def test_a_form_that_mends_only_some_faults_is_not_undone():
    text = """g (float[4,16,8] x) => (float[4,2,8] y) <int64[1] k = {2}> {
        y, i = TopK<axis = 1, largest = 0, sorted = 0>(x, k) }"""
    assert check(text, target="qnn-htp").fired["top_k_of_last_axis"] == 1


@pytest.mark.parametrize("pole", ["Reciprocal(b)", "Log(b)", "Div(x, b)", "Pow(b, x)", "Atanh(b)", "Log(c)"])
@pytest.mark.parametrize("gate", ["com.microsoft.FastGelu", "Erf"])
def test_no_other_formula_comes_in_front_of_a_pole(gate, pole):
    text = f"""g (float[4,8] x) => (float[4,8] y) <float small = {{0.03}}> {{
        a = {gate}(x) b = Abs(a) c = Add(b, small) y = {pole} }}"""
    assert check(text, opset=18, target="qnn-htp").ops[gate.rpartition(".")[2]] == 1


def test_a_square_is_not_rounded_in_front_of_a_root_that_is_normalized():
    text = """g (uint16[4,8] x) => (uint16[4,8] y)
        <float s = {4e-5}, float fine = {2e-5}, uint16 z = {32768}, uint16 none = {0}, float[8] w = {1,1,1,1,1,1,1,1}> {
        a = DequantizeLinear(x, s, z) p = Mul(a, a) r = Sqrt(p) q = QuantizeLinear(r, fine, none)
        d = DequantizeLinear(q, fine, none) n = LayerNormalization(d, w) y = QuantizeLinear(n, s, z) }"""
    assert not rewrite(parse(text, 21), target="qnn-htp", soc="QCS6490").fired["quantize_island"]


@pytest.mark.parametrize("how", ["axis = 0", "axis = 1, new_axis = 1", "axis = 2"])
def test_a_loop_that_comes_to_stack_loses_its_false_shapes(how):
    text = f"""g (float[1,2,3] x) => (y) <int64 trips = {{2}}> {{ e = SequenceEmpty()
        all, z = Loop(trips, "", e, x) <body = b (int64 i, bool c, seq(float[]) s, float[4,3] h)
            => (bool d, seq(float[]) t, float[4,3] n) {{ d = Identity(c) n = Tanh(h) t = SequenceInsert(s, n) }}>
        y = ConcatFromSequence<{how}>(all) }}"""
    verdict = examine(Case(parse(text), {}))
    assert "stacking_loop" in verdict.fired and not verdict.fault


@pytest.mark.parametrize("move", ["Reshape(d, to)", "MaxPool<kernel_shape = [2]>(d)"])
def test_int16_codes_that_cannot_become_unsigned_come_to_rest(move):
    text = f"""g (int16[1,2,3] x) => (float[?,?,?] y) <float s = {{0.1}}, int16 z = {{3}}, int64[3] to = {{3, 2, 1}}> {{
        d = DequantizeLinear(x, s, z) y = {move} }}"""
    assert check(text, target="qnn-htp").fired["spread_dq_forward"] == 1


def test_a_pair_stays_behind_a_mask_constant_that_was_rounded_to_infinity():
    text = """g (float[4] mask) => (float[4] y) <float s = {5.192376e33}, int16 z = {32767}, int16 least = {-32768}> {
        huge = DequantizeLinear(least, s, z) m = Mul(mask, huge)
        q = QuantizeLinear(m, s, z) d = DequantizeLinear(q, s, z) y = Tanh(d) }"""
    result = rewrite(parse(text, 21), target="openvino-npu").model
    assert np.isfinite(session(result).run(None, {"mask": np.float32([0, 1, 0, 1])})).all()


def test_a_pair_stays_behind_an_infinite_scale():
    text = """g (float[4] x) => (float[4] y) <float wide = {inf}, float s = {1e-4}, uint16 z = {0}> {
        hidden = DequantizeLinear(z, wide, z) a = Add(x, hidden)
        q = QuantizeLinear(a, wide, z) d = DequantizeLinear(q, wide, z) p = Softmax(d)
        r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z) }"""
    result = rewrite(parse(text, 21), target="openvino-npu").model
    assert np.isfinite(session(result).run(None, {"x": np.ones(4, np.float32)})).all()


@pytest.mark.parametrize(("size", "scale"), [(4, ""), (7, ""), (4, "<scale = 0.3>")])
def test_an_attention_of_doubles_keeps_its_float32_scale(size, scale):
    text = f"g (double[1,2,3,{size}] x, double[1,2,3,{size}] w) => (y) {{ y = Attention{scale}(x, w, w) }}"
    assert examine(Case(parse(text, 23), {"avoid": ["Attention"]})) == Verdict(frozenset({"spell_out_attention"}))


@pytest.mark.parametrize("guard", ["n = Clip(r, tiny)", "n = Identity(r)"])
@pytest.mark.parametrize("move", ["Identity(d)", "Expand(d, full)"])
def test_a_silent_row_stays_silent_behind_a_stripped_l2_norm(guard, move):
    """The quantizer may have dropped the Clip."""
    text = f"""g (float[2,4] x) => (float[2,4] y)
        <float s = {{1e-3}}, uint16 z = {{0}}, float tiny = {{1e-12}}, int64[2] full = {{2, 4}}> {{
        r = ReduceL2<axes = [1]>(x) {guard} q = com.microsoft.QuantizeLinear(n, s, z)
        d = com.microsoft.DequantizeLinear(q, s, z) e = {move} u = Div(x, e)
        p = com.microsoft.QuantizeLinear(u, s, z) y = com.microsoft.DequantizeLinear(p, s, z) }}"""
    outcome = rewrite(parse(text, 17), target="openvino-npu")
    (y,) = session(outcome.model).run(None, {"x": np.float32([[0, 0, 0, 0], [1, 1, 1, 1]])})
    assert outcome.fired["strip_pair"] == 2
    np.testing.assert_allclose(y, [[0] * 4, [0.5] * 4])


def test_a_guard_outlives_the_q_that_made_it_idle():
    text = """g (float[2] x) => (float[2] y) <float s = {0.01}, uint8 z = {0}, float small = {1e-3}> {
        a = Relu(x) c = Clip(a, small) q = QuantizeLinear(c, s, z) d = DequantizeLinear(q, s, z)
        u = Div(a, d) p = QuantizeLinear(u, s, z) y = DequantizeLinear(p, s, z) }"""
    result = rewrite(parse(text, 21), target="openvino-npu").model
    np.testing.assert_allclose(session(result).run(None, {"x": np.float32([-1, 5e-4])})[0], [0, 0.5])


@pytest.mark.parametrize(("end", "rounded"), [("Reciprocal(a)", 0), ("Sqrt(a)", 1)])
def test_no_constant_is_rounded_in_front_of_a_pole(end, rounded):
    text = f"""g (uint16[4] x) => (float[4] y)
        <float s = {{1e-4}}, uint16 z = {{32768}}, float[4] b = {{0, 0.1, -0.3, 1}}> {{
        d = DequantizeLinear(x, s, z) t = Add(d, b) q = QuantizeLinear(t, s, z) e = DequantizeLinear(q, s, z)
        a = Abs(e) y = {end} }}"""
    assert rewrite(parse(text, 21), target="qnn-htp").fired["quantize_operands"] == rounded


def test_a_cast_that_loaded_only_in_front_of_another_still_loads():
    text = "g (int8[4] x) => (float[4] y) { a = Cast<to = 1, saturate = 0>(x) y = Cast<to = 1>(a) }"
    assert check(text, opset=21).fired["idle_saturate"] == 1


def test_a_constant_without_channels_has_no_scales_to_factor_out():
    text = """g (float[2,1] x, int64[1] end) => (float[?,0] y)
        <float[0] s = {}, int8[0] none = {}, int64[1] start = {0}> {
        d = DequantizeLinear<axis = -1>(none, s, none) t = Slice(x, start, end, start) y = Add(t, d) }"""
    assert not rewrite(parse(text, 21), target="qnn-htp").fired["factor_out_scales"]
