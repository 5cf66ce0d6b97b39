"""--batch: each row of a batch gets what the original gives for that row alone."""

import numpy as np
import onnx
import pytest

import onnx_hone
from onnx_hone.errors import HoneError
from tests.command import hone, refused, saved
from tests.support import parse, rewrite, run

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w46": (4, 6), "w66": (6, 6), "w43": (4, 3), "w6": (6,), "w64": (6, 4), "k": (2, 4, 3), "w236": (2, 3, 6),
    "rw": (1, 8, 6), "rr": (1, 8, 2), "h0": (1, 1, 2), "w146": (1, 4, 6), "w26": (2, 6),
}  # fmt: skip
LISTS = {
    "i0": [0], "i1": [1], "i2": [2], "i3": [3], "last": [-1], "s46": [4, 6], "s146": [1, 4, 6], "s416": [4, 1, 6],
    "s1423": [1, 4, 2, 3], "s243": [2, 4, 3], "s24": [24], "s124": [1, 24], "s1346": [1, 3, 4, 6], "s148": [1, 4, 8],
    "pads": [1, 0, 1, 0], "s21": [2, 1], "s0m": [0, -1], "s64": [6, 4], "none": [], "s61": [6, 1],
    "s16": [1, 6], "s01": [0, 1], "at": 2,
}  # fmt: skip
SQUEEZED = "r = Reshape(x, s46)"
CASES = {
    "heads merged into the batch": """a = Reshape(x, s1423) t = Transpose<perm=[0,2,1,3]>(a) h = Reshape(t, s243)
        u = Transpose<perm=[0,2,1]>(h) s = MatMul(h, u) p = Softmax(s) o = MatMul(p, h) y = Reshape(o, s146)""",
    "a bias for each head": "h = Reshape(x, s243) b = Add(h, k) y = Reshape(b, s146)",
    "squeezed": "s = Squeeze(x, i0) m = MatMul(s, w66) y = Unsqueeze(m, i0)",
    "squeezed without axes": "s = Squeeze(x) y = Unsqueeze(s, i0)",
    "softmax over merged rows": f"{SQUEEZED} s = Softmax<axis=0>(r) y = Reshape(s, s146)",
    "mean over merged rows": f"{SQUEEZED} y = ReduceMean(r, i0)",
    "first token": f"{SQUEEZED} y = Gather(r, i0)",
    "slice, pad, tile": f"{SQUEEZED} s = Slice(r, i1, i3) p = Pad(s, pads) t = Tile(p, s21) y = Unsqueeze(t, i0)",
    "sequence first": "r = Reshape(x, s416) a = Add(r, w6) t = Transpose<perm=[1,2,0]>(a) y = Relu(t)",
    "transposed, then flattened": f"{SQUEEZED} t = Transpose(r) y = Reshape(t, s124)",
    "expanded": "u = Unsqueeze(x, i1) y = Expand(u, s1346)",
    "expanded in front": "y = Expand(x, s1346)",
    "class token": "y = Concat<axis=1>(w146, x)",
    "joined along merged rows": f"{SQUEEZED} c = Concat<axis=0>(w26, r) y = Unsqueeze(c, i0)",
    "gemm": f"{SQUEEZED} m = Gemm(r, w66, w46) y = Reshape(m, s146)",
    "gemm of two": f"{SQUEEZED} m = Gemm<transB=1, alpha=2.0>(r, r) y = Unsqueeze(m, i0)",
    "gemm onto rows": f"{SQUEEZED} m = Gemm<transA=1>(w43, r) y = Unsqueeze(m, i0)",
    "product over merged rows": f"{SQUEEZED} m = MatMul(w64, r) y = Unsqueeze(m, i0)",
    "product with a vector": "y = MatMul(x, w6)",
    "a vector's product": "v = Reshape(x, s24) d = MatMul(v, v) y = Unsqueeze(d, i0)",
    "einsum": """y = Einsum<equation="bij,bkj->bik">(x, x)""",
    "einsum over merged rows": f"""{SQUEEZED} e = Einsum<equation="ij,ik">(r, r) y = Unsqueeze(e, i0)""",
    "sizes": "s = Shape(x) n = Slice(s, i0, i1) t = Concat<axis=0>(n, last) y = Reshape(x, t)",
    "copied size": "y = Reshape(x, s0m)",
    "resize": "y = Resize<mode=\"linear\">(x, , , s148)",
    "conv": "y = Conv(x, k)",
    "lstm": """t = Reshape(x, s416) o, h = LSTM<hidden_size=2>(t, rw, rr, , , h0, h0) y = Transpose<perm=[1,0,2]>(h)""",
    "picked by each row": f"{SQUEEZED} m = ReduceMax<keepdims=0>(r, i1) i = ArgMax(m) y = Gather(r, i)",
    "picked by a scalar": f"""{SQUEEZED} m = ReduceMax<keepdims=0>(r, i1) i = ArgMax<keepdims=0>(m)
        g = Gather<axis=1>(r, i) h = Gather<axis=1>(w46, i) a = Add(g, h) y = Unsqueeze(a, i0)""",
    "elements": "v, i = TopK(x, i2) g = GatherElements<axis=2>(w146, i) y = ScatterElements<axis=2>(x, i, g)",
    "gather_nd and scatter_nd": "g = GatherND(x, s0) n = Neg(g) y = ScatterND(x, s0, n)",
    "scattered by each row": """i = ArgMax<axis=1>(x) j = Reshape(i, s61) v = Reshape(x, s24) y0 = ScatterND(v, j, w6)
        y = Reshape(y0, s146)""",
    "masked assignment": """m = Less(x, w6) n = NonZero(m) i = Transpose(n) g = GatherND(x, i) e = Exp(g)
        s = ScatterND(x, i, e) y = Reshape(s, s146)""",
    "a sequence": "s = SplitToSequence<axis=1>(x) a = SequenceAt(s, at) y = Reshape(a, s16)",
    "norm of a matrix": f"{SQUEEZED} n = LayerNormalization<axis=0>(r, w46) y = Unsqueeze(n, i0)",
    "scalar of each row": """v = Reshape(x, s24) m = ReduceMax<keepdims=0>(v) e = Exp(m) y = Div(x, e)""",
    "quantized": f"""q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) {SQUEEZED.replace("x", "d")}
        p = QuantizeLinear<axis=0>(r, steps) e = DequantizeLinear<axis=0>(p, steps) y = Reshape(e, s146)""",
    "branches": """y = If(flag) <
        then_branch = a () => (float[1,4,6] t) { r = Reshape(x, s416) t = Transpose<perm=[1,0,2]>(r) },
        else_branch = b () => (float[1,4,6] e) { e = Identity(w146) }>""",
}  # fmt: skip


def model(body, inputs="float[1,4,6] x", opset=21):
    proto = parse(f"m ({inputs}, bool flag) => (y) {{ {body} }}", opset)
    arrays = {name: RNG.standard_normal(sizes, np.float32) for name, sizes in WEIGHTS.items()}
    arrays |= {name: np.array(numbers, np.int64) for name, numbers in LISTS.items()}
    arrays |= {"step": np.float32(0.02), "steps": np.float32([0.01, 0.02, 0.03, 0.04]), "s0": np.int64([[0, 2]])}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items())
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)


def assert_rows_are_equal(original, changed, count, sizes=(4, 6), old=1):
    onnx.checker.check_model(changed, full_check=True)
    rows = RNG.standard_normal((count, *sizes), np.float32)
    for flag in (np.array(True), np.array(False)):
        alone = [run(original, {"x": np.stack([row] * old), "flag": flag})[0][:1] for row in rows]
        np.testing.assert_allclose(run(changed, {"x": rows, "flag": flag})[0], np.concatenate(alone), 1e-4, 1e-5)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("batch", "level"), [("n", 0), ("n", 2), (3, 2)])
def test_each_row_is_what_it_was_alone(name, batch, level):
    original = model(CASES[name])
    changed = rewrite(original, batch=batch, level=level).model
    declared = changed.graph.output[0].type.tensor_type.shape.dim[0]
    assert (declared.dim_param or declared.dim_value) == batch
    for count in (3,) if batch == 3 else (1, 4):
        assert_rows_are_equal(original, changed, count)


def test_an_avoided_operator_does_not_keep_the_rows_from_moving():
    original = model(CASES["softmax over merged rows"])
    assert_rows_are_equal(original, rewrite(original, batch=3, avoid=["Reshape"]).model, 3)


def test_an_avoided_loop_is_written_out_first():
    original = model("""y = Loop<body = b (int64 i, bool c, float[1,4,6] h) => (bool d, float[1,4,6] n)
        { d = Identity(c) r = Reshape(h, s146) n = MatMul(r, w66) }>(at, , x)""")
    with pytest.raises(HoneError, match="add --avoid Loop"):
        rewrite(original, batch="n")
    assert_rows_are_equal(original, rewrite(original, batch="n", avoid=["Loop"]).model, 3)


def test_a_skip_that_the_items_of_a_row_share_stays_one():
    original = model("""r = Reshape(x, s416) skip = Unsqueeze(w6, s01)
        n = com.microsoft.SkipLayerNormalization(r, skip, w6) y = Reshape(n, s146)""")
    assert_rows_are_equal(original, rewrite(original, batch="n").model, 3)


def test_other_sizes_stay_free():
    original = model(
        """s = Shape<start=1>(x) r = Reshape(x, s) p = Softmax<axis=0>(r) z = Shape(p) t = Concat<axis=0>(i1, z)
        y = Reshape(p, t)""",
        "float[1,tokens,6] x",
    )
    changed = rewrite(original, batch="n").model
    for tokens in (1, 5):
        assert_rows_are_equal(original, changed, 3, (tokens, 6))


def test_the_size_of_the_batch_outlives_a_node_that_did_not_need_it():
    original = parse(
        """m (float[1,tokens,6] x, bool flag) => (float[1,6,tokens] y)
        { s = Squeeze<axes=[0]>(x) t = Transpose(s) y = Unsqueeze<axes=[0]>(t) }""",
        11,
    )
    assert_rows_are_equal(original, rewrite(original, batch="n", level=0).model, 3, (2, 6))


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_another_size_may_be_zero(opset):
    text = """m (float[1,tokens,6] x, bool flag) => (float[1,twice,6] y)
        <int64[2] rows = {-1,6}, int64[3] back = {1,-1,6}>
        { r = Reshape(x, rows) c = Concat<axis=0>(r, r) y = Reshape(c, back) }"""
    original = parse(text, opset)
    changed = rewrite(original, batch="n").model
    for tokens in (0, 2):
        assert_rows_are_equal(original, changed, 3, (tokens, 6))


SEQUENCE_FIRST = {
    "lstm": "a = Relu(x) o = LSTM<hidden_size=2>(a, rw, rr) y = Squeeze(o, i1)",
    "attention": """q = Transpose<perm=[1,0,2]>(x) t = Transpose<perm=[1,2,0]>(x) s = MatMul(q, t) p = Softmax(s)
        o = MatMul(p, q) y = Transpose<perm=[1,0,2]>(o)""",
}


@pytest.mark.parametrize("name", SEQUENCE_FIRST)
@pytest.mark.parametrize("sizes", ["5,1", "5,2", "steps,1", "steps,rows"])
def test_the_batch_is_second_where_the_sequence_is_first(name, sizes):
    original = model(SEQUENCE_FIRST[name], f"float[{sizes},6] x")
    changed = rewrite(original, batch=3).model
    x, flag, old = RNG.standard_normal((5, 3, 6), np.float32), np.array(True), 2 if sizes == "5,2" else 1
    alone = [run(original, {"x": x[:, [row] * old], "flag": flag})[0][:, :1] for row in range(3)]
    np.testing.assert_allclose(run(changed, {"x": x, "flag": flag})[0], np.concatenate(alone, 1), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.SkipLayerNormalization(x, skip, gain)",
        "y = com.microsoft.RotaryEmbedding(x, start, table, table)",
        "y = Resize(x, , scales)",
        """r = Reshape(x, row) s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(r)
        n = ai.onnx.ml.Normalizer<norm="L1">(s) y = Reshape(n, back)""",
    ],
)
def test_what_looks_like_a_batch_axis_and_is_none(body):
    original = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1, "ai.onnx.ml": 3]>
        m (float[1,2,2] x, bool flag) => (float[1,2,2] y) <float[2,2] skip = {{1,2,4,3}}, float[2] gain = {{1,2}},
        int64[1] start = {{1}}, float[4,1] table = {{1,2,3,4}}, float[3] scales = {{1.5,1,1}}, int64[2] row = {{1,4}},
        int64[3] back = {{1,2,2}}> {{ {body} }}""")
    assert_rows_are_equal(original, onnx_hone.optimize(original, batch="n", verify=False).to_proto(), 3, (2, 2))


def test_a_larger_batch_changes_too():
    original = parse("""m (float[2,4,6] x, bool flag) => (float[2,4,3] y)
        <int64[3] heads = {4,4,3}, int64[4] back = {2,2,4,3}, int64[1] a = {1}, float[2,1,1] same = {5, 5}> {
        s = Mul(x, same) h = Reshape(s, heads) p = Softmax(h) b = Reshape(p, back) y = ReduceSum<keepdims=0>(b, a) }""")
    for batch, count in ((1, 1), (5, 5), ("n", 3)):
        assert_rows_are_equal(original, onnx_hone.optimize(original, batch=batch, strict=True).to_proto(), count, old=2)


def test_a_recurrent_state_has_the_batch_second():
    original = model(
        "t = Transpose<perm=[1,0,2]>(x) o, y = GRU<hidden_size=2>(t, gw, gr, , , state)",
        "float[1,4,6] x, float[1,1,2] state",
    )
    for name, sizes in (("gw", (1, 6, 6)), ("gr", (1, 6, 2))):
        original.graph.initializer.append(onnx.numpy_helper.from_array(RNG.standard_normal(sizes, np.float32), name))
    result = onnx_hone.optimize(original, batch="n", strict=True).report["output"]
    assert [end["shape"] for end in result["inputs"]] == [["n", 4, 6], [1, "n", 2], []]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("[here] y = Softmax<axis=0>(x)", "depend on the others"),
        ("[here] m = ReduceMax(x) y = Div(x, m)", "depend on the others"),
        ("[here] y = NonZero(x)", "depends on the data"),
        ("[here] y = Reshape(x, s46)", "loses the batch axis"),
        ("[here] r = Reshape(x, s24) y = Relu(r)", "loses the batch axis"),
        ("[here] q, s, z = DynamicQuantizeLinear(x) y = Identity(q)", "one scale from all rows"),
        ("a = ArgMax<axis=1>(x) n = Reshape(a, last) [here] y = Tile(w6, n)", "differ from row to row"),
        (
            "a = Reshape(x, s64) b = Reshape(a, s164) s = Slice(x, i0, i1, i1) [here] y = NonMaxSuppression(b, s)",
            "line up",
        ),
    ],
)
def test_a_refusal_names_the_node(body, reason):
    original = model(body)
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1, 6, 4]), "s164"))
    with pytest.raises(HoneError, match=f"'here'.*{reason}"):
        rewrite(original, batch=2)


@pytest.mark.parametrize(
    ("opset", "outputs", "mode"), [(13, "y, a, b, c, d", ""), (15, "y, a, b", "<training_mode=1>")]
)
def test_a_batch_normalization_that_trains_is_refused(opset, outputs, mode):
    body = f"[here] {outputs} = BatchNormalization{mode}(x, w, w, w, w)"
    original = parse(f"m (float[1,2,3] x) => (float[1,2,3] y) <float[2] w = {{1, 2}}> {{ {body} }}", opset)
    with pytest.raises(HoneError, match=r"'here'.*depend on the others"):
        rewrite(original, batch=3)


def test_rows_of_a_larger_batch_that_differ_are_refused():
    text = "m (float[2,3] x) => (float[2,3] y) <float[2,1] w = {1, 2}> { y = Mul(x, w) }"
    with pytest.raises(HoneError, match="'w' differs from row to row"):
        rewrite(parse(text), batch=4)


def test_verification_looks_at_every_row():
    @onnx_hone.rule("Relu", exactness=onnx_hone.EXACT)
    def spoil_the_middle_row(node, g):
        return g.Mul(g.Max(node.inputs[0], g.constant(0, node.inputs[0])), g.constant([[1], [2], [1]], node.inputs[0]))

    original = parse("m (float[1,5] x) => (float[1,5] y) { y = Relu(x) }")
    with pytest.raises(onnx_hone.CheckFailed):
        onnx_hone.optimize(original, batch=3, rules=[spoil_the_middle_row], level=0)


@pytest.mark.parametrize(("batch", "size"), [("4", 4), ("rows", "rows")])
def test_a_free_batch_is_fixed_or_renamed(batch, size, tmp_path):
    source = saved("m (float[n,5] x) => (float[n,5] y) { y = Softmax<axis=0>(x) }", tmp_path / "m.onnx")
    report = hone("optimize", source, tmp_path / "o.onnx", "--batch", batch, "--strict", "--json").report
    assert report["ok"] and report["output"]["outputs"][0]["shape"] == [size, 5]


def test_bad_usage(tmp_path):
    source, out = saved("m (float[1,n] x) => (float[1,n] y) { y = Abs(x) }", tmp_path / "m.onnx"), tmp_path / "o.onnx"
    assert "--batch 4" in refused("optimize", source, out, "--input-shape", "x=4,5")
    assert "that name already" in refused("optimize", source, out, "--batch", "n")
    free = saved("m (float[m,n] x) => (float[m,n] y) { y = Abs(x) }", tmp_path / "free.onnx")
    assert "that name already" in refused("optimize", free, out, "--batch", "n")
    assert "1 or more" in refused("optimize", source, out, "--batch", "0")


@pytest.mark.parametrize(("precision", "batch"), [("int8", 3), ("int8", "n"), ("float16", "n")])
def test_a_precision_takes_the_samples_of_the_input_model(precision, batch):
    original = model("c = Conv(x, k) y = Resize(c, , , s128)")
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1, 2, 8]), "s128"))
    original = onnx.shape_inference.infer_shapes(original)
    samples = [{"x": RNG.standard_normal((1, 4, 6), np.float32), "flag": np.array(True)} for _ in range(8)]
    changed = onnx_hone.optimize(original, batch=batch, precision=precision, samples=samples).to_proto()
    expected = np.concatenate([run(original, sample)[0] for sample in samples[:3]])
    (actual,) = run(changed, samples[0] | {"x": np.concatenate([sample["x"] for sample in samples[:3]])})
    np.testing.assert_allclose(actual, expected, atol=np.abs(expected).max() / 10)
