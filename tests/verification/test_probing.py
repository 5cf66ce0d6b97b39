"""Models that differ only on values or at sizes that ordinary inputs do not reach."""

import numpy as np
import onnx
import pytest

import onnx_hone
from tests.algebra.text import with_arrays
from tests.support import parse

FLOATS = "m (float[n,8] x) => (float[n,8] y)"
ML = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : %d]> m (float[1,12] x) => (float[1,1] y)'
RMS = """ <float two = {2}, float eps = {%s}, int64[1] last = {1}> { e = Erf(x) h = Add(e, x) p = Pow(h, two)
    v = ReduceMean(p, last) s = Add(v, eps) r = Sqrt(s) y = Div(h, r) }"""
QUANTIZED = " <float s = {0.1}, %s> { h = Add(x, x) q = QuantizeLinear(h, s, z) y = DequantizeLinear(q, s, z) }"
GATE = " <float a = {0.01}, float b = {0.5}> { %s y = Mul(g, x) }"
GUARD = " <float zero = {0}> { p = Softmax(x) %s y = Add(g, x) }"
BY_SIZE = """ <int64 t = {%s}, float k = {%s}> { n = Size(x) c = Greater(n, t)
    y = If(c) <then_branch = a () => (float[n,8] u) { u = Mul(x, k) }, else_branch = b () => (float[n,8] v) {
    v = Neg(x) }> }"""
SLICE = """m (float[b,n] x) => (float[b,?] y) <int64[1] s = {0}, int64[1] e = {%s}, int64[1] a = {1}> {
    y = Slice(x, s, e, a) }"""
CLAMP = "e = Constant<value_float = %s>() b = Min(x, e)"
FUNCTION = f"""<ir_version: 10, opset_import: ["" : 21, "own" : 1]> {FLOATS} {{ y = own.Clamp(x) }}
    <domain: "own", opset_import: ["" : 21]> Clamp (x) => (b) {{ {CLAMP} }}"""
BRANCH = f"""m (float[n,8] x, bool c) => (float[n,8] y) {{ y = If(c) <
    then_branch = t () => (float[n,8] a) {{ a = Neg(x) }}, else_branch = f () => (float[n,8] b) {{ {CLAMP} }}> }}"""
SQUARE = "m (float[s,s] x) => (float[s,s] y) <int64 k = {%s}>"
# As a decoder has it: the mask also covers the cache.
WINDOW = """m (int64[b,s] ids, int64[b,all] mask, float[b,1,past,1] cache) => (float[s,all] y)
    <int64 k = {%s}, int64 zero = {0}, int64 one = {1}, int64[1] last = {1}, float[9,1] table = {1,2,3,4,5,6,7,8,9}> {
    e = Gather(table, ids) u = Unsqueeze(e, last) keys = Concat<axis = 2>(cache, u) t = Shape(keys) m = Shape(mask)
    f = Cast<to = 1>(mask) g = Flatten(keys) h = Mul(f, g) mean = ReduceMean<keepdims = 0>(h)
    n = Shape(ids) new = Gather(n, one) end = Gather(m, one) start = Sub(end, new) q = Range(start, end, one)
    column = Unsqueeze(q, last) first = Sub(column, k) row = Range(zero, end, one) near = Greater(row, first)
    w = Cast<to = 1>(near) y = Mul(w, mean) }"""
STRIDED = """m (float[1,1,h,w] x) => (float[1,1,1,1] y) {
    a = MaxPool<kernel_shape = [1, 1], strides = [32, 32]>(x) y = Global%sPool(a) }"""
SWITCHES = """m (float[n,8] x, bool a, bool b) => (float[n,8] y) {
    p = Neg(x) q = %s(x) i = Where(b, q, p) y = Where(a, x, i) }"""
DEFAULT = "m (float[n,8] x, int64 k) => (float[n,8] y) <int64 k = {1}> { f = Cast<to = 1>(k) y = %s(x, f) }"
LABEL = """m (float[1,4] x) => (int64[1,1] y) <float[4] bias = {0, 0, 0, %s}> {
    scores = Add(x, bias) y = ArgMax<axis = 1>(scores) }"""
DETECTOR = """m (float[n,8] x) => (float[n,9] y) <float pixels = {640}, float bias = {%s}, int64[1] last = {1}> {
    m = ReduceMax(x, last) box = Mul(m, pixels) logits = Sub(x, bias) s = Sigmoid(logits)
    y = Concat<axis = 1>(box, s) }"""
DEAD_UNIT = """m (float[n,4] x) => (float[n,1] y) <float[4] b = {0, 0, 0, -50},
    float[4,4] first = {1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 1, 1, 1, %s}, float[4,1] second = {1, 2, 3, %s}> {
    p = MatMul(x, first) h = Add(p, b) r = Relu(h) y = MatMul(r, second) }"""
NESTED = """m (float[n,8] x, bool c) => (float[n,8] y) <float t = {%s}, float k = {%s}> { y = If(c) <
    then_branch = outer () => (float[n,8] a) { s = ReduceSum<keepdims = 0>(x) g = %s(s, t) a = If(g) <
        then_branch = i () => (float[n,8] u) { u = Mul(x, k) }, else_branch = j () => (float[n,8] v) { v = Abs(x) }> },
    else_branch = f () => (float[n,8] b) { b = Neg(x) }> }"""
HIDDEN = """m (float[n,8] x, int64[n,8] mask) => (float[n,8] y) <float k = {%s}, float zero = {0}> {
    keep = Cast<to = 9>(mask) b = Where(keep, zero, k) s = Add(x, b) y = Softmax(s) }"""
PAIRS = {
    "weight before a dead unit": (DEAD_UNIT, (1, 4), (-1, 4), "failed", "node 'p' (MatMul)"),
    "weight behind a dead unit": (DEAD_UNIT, (1, 4), (1, -4), "not verified", "'r' is large in the places"),
    "nested branch": (NESTED, ("1e7", 2, "Equal"), ("1e7", 3, "Equal"), "not verified", "'g' is true"),
    "nested threshold": (NESTED, ("1e7", 2, "Greater"), ("1e9", 2, "Greater"), "failed", "(If)"),
    "infinite mask": (HIDDEN, "-1e9", "-inf", "failed", "NaN or infinity in other places"),
    "mask that only shifts a hidden row": (HIDDEN, "-1e9", "-1e4", "failed", "(Where)"),
    "faint scores": (DETECTOR, "15", "16", "not verified", "'logits' differs"),
    "last time step": (
        "m (int64[1] t) => (float[1] y) <float k = {%s}> { f = Cast<to = 1>(t) y = Min(f, k) }",
        "999", "499", "failed", "'y' differs",
    ),
    "in a function": (FUNCTION, "6.0", "60.0", "failed", "'y' differs"),
    "in the other branch": (BRANCH, "6.0", "60.0", "failed", "(If)"),
    "band": (SQUARE + " { y = Trilu<upper = 0>(x, k) }", "128", "256", "failed", "'y' differs"),
    "sliding window": (WINDOW, "64", "128", "failed", "'y' differs"),
    "image that shrinks to a pixel": (STRIDED, "Average", "Max", "failed", "'y' differs"),
    "hashed id": (
        "m (int64[n,s] x) => (int64[n,s] y) <int64 k = {%s}> { y = Mod(x, k) }", "90000", "99999", "failed", "'y'",
    ),
    "halves": (FLOATS + " <float h = {0.5}> { %s }", "y = Round(x)", "a = Add(x, h) y = Floor(a)", "failed", "'y'"),
    "two switches": (SWITCHES, "Sin", "Abs", "failed", "'y' differs"),
    "count with a default": (DEFAULT, "Mul", "Div", "failed", "'y' differs"),
    "rare label": (LABEL, "-4", "-40", "not verified", "'scores' differs"),
    "epsilon": (FLOATS + RMS, "1e-6", "1e-12", "not verified", "node 's' (Add) when the tensor 'v' is"),
    "fused epsilon": (
        FLOATS + " <float[8] k = {1, 1, 1, 1, 1, 1, 1, 1}> { y = LayerNormalization<epsilon = %s>(x, k) }",
        "1e-7", "1e-12", "failed", "LayerNormalization",
    ),
    "slice": (SLICE, "512", "256", "failed", "shape"),
    "long slice": (SLICE.replace("[b,n]", "[b,n,999]").replace("?", "?,999"), 90000, 2**62, "not verified", "90,000"),
    "size threshold": (FLOATS + BY_SIZE, ("800", "2"), ("1600", "2"), "failed", "'y' differs"),
    "branch for large sizes": (FLOATS + BY_SIZE, ("800", "2"), ("800", "3"), "failed", "'y' differs"),
    "branch for huge sizes": (FLOATS + BY_SIZE, (10**9, "2"), (10**9, "3"), "not verified", "'c' is true"),
    "saturation": (FLOATS + QUANTIZED, "int16 z = {0}", "int8 z = {0}", "not verified", "QuantizeLinear"),
    "zero point": (FLOATS + QUANTIZED, "uint8 z = {128}", "uint8 z = {140}", "not verified", "QuantizeLinear"),
    "clamp": (FLOATS + GATE, "g = HardSigmoid<alpha = 0.01>(x)", "t = Mul(x, a) g = Add(t, b)", "failed", "at node"),
    "guard": (FLOATS + GUARD, "c = IsNaN(p) g = Where(c, zero, p)", "g = Identity(p)", "not verified", "holds nan"),
    "remainder": (
        "m (int64[n,8] x) => (int64[n,8] y) <int64 k = {5}, int64 c = {20}> { s = Add(x, c) y = Mod<fmod = %s>(s, k) }",
        "0", "1", "not verified", "(Mod)",
    ),
}  # fmt: skip


def verdict(first, second, **options):
    found = onnx_hone.verify(first, second, **options)["verification"]
    return found["status"], found["reason"]


@pytest.mark.parametrize("name", PAIRS)
def test_the_difference_is_caught_or_named(name):
    text, first, second, status, words = PAIRS[name]
    first, second = parse(text % first), parse(text % second)
    for found in (verdict(first, second), verdict(second, first)):
        assert found[0] == status and words in found[1]
    assert verdict(first, onnx_hone.optimize(first, verify=False).to_proto()) == ("passed", None)


def test_a_dead_unit_at_the_end_of_a_large_weight():
    text = "m (float[1,600] x) => (float[1,600] y) { h = Add(x, bias) r = Relu(h) y = MatMul(r, w) }"
    w, models = np.random.default_rng(0).standard_normal((600, 600), np.float32), []
    for _ in range(2):
        models.append(with_arrays(parse(text), w=w, bias=np.float32([0] * 599 + [-50])))
        w[-1] *= -1
    assert verdict(*models)[0] == "not verified"


def test_an_epsilon_that_a_gemm_loses():
    """The terms cancel, and are so many that a Gemm adds them to its bias block by block."""
    w = np.zeros((600, 2), np.float32)
    w[[0, -1]] = [[1], [-1]]
    text = "m (float[3,600] x) => (float[3,2] y) <float[2] b = {1e-9, 2e-9}> { %s y = Log(s) }"
    pair = [with_arrays(parse(text % body), w=w) for body in ("p = MatMul(x, w) s = Add(p, b)", "s = Gemm(x, w, b)")]
    assert verdict(*pair)[0] == verdict(*reversed(pair))[0] == "failed"


def test_swapped_branches_are_no_difference():
    swapped = NESTED.replace("then_branch = i", "else_branch = i").replace("else_branch = j", "then_branch = j")
    assert verdict(parse(NESTED % (1e7, 2, "Greater")), parse(swapped % (1e7, 2, "LessOrEqual"))) == ("passed", None)


def test_names_are_not_needed():
    first, second = (parse(FLOATS + RMS % epsilon) for epsilon in ("1e-6", "1e-12"))
    second.graph.CopyFrom(onnx.compose.add_prefix_graph(second.graph, "_", rename_inputs=False, rename_outputs=False))
    assert verdict(first, second)[0] == "not verified"


def test_samples_are_taken_at_their_word():
    first, second = (parse(FLOATS + RMS % epsilon) for epsilon in ("1e-6", "1e-12"))
    assert verdict(first, second, samples=[{"x": np.arange(16, dtype=np.float32).reshape(2, 8)}])[0] == "passed"


def test_a_sample_of_zeros_is_not():
    text = (
        "m (float[n,2] x) => (float[n,2] y) <float[2] w = {1, %s}, float[2] b = {1, 2}> { p = Mul(x, w) y = Add(p, b) }"
    )
    assert verdict(parse(text % 2), parse(text % 3), samples=[{"x": np.zeros((4, 2), np.float32)}])[0] == "failed"


def test_sizes_are_followed_through_many_residual_blocks():
    block = "p{0} = MaxPool<kernel_shape = [1], strides = [2]>(x{0}) q{0} = Conv<strides = [2], pads = [1, 1]>(x{0}, w)"
    blocks = " ".join(f"{block.format(n)} x{n + 1} = Concat<axis = 2>(p{n}, q{n})" for n in range(40))
    model = parse(f"m (float[1,1,n] x0) => (float[1,1,?] x40) <float[1,1,3] w = {{0.3, 0.5, 0.2}}> {{ {blocks} }}")
    assert verdict(model, model) == ("passed", None)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = HardSigmoid<alpha = 0.5, beta = 1.0>(x)", "t = Mul(x, half) s = Add(t, one) y = Clip(s, zero, one)"),
        ("y = Tanh(x)", "d = Add(x, x) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)"),
        ("s = Sigmoid(x) r = Relu(s) y = Add(r, x)", "s = Sigmoid(x) y = Add(s, x)"),
        ("c = Min(x, far) y = Tanh(c)", "y = Tanh(x)"),
        ("s = Sigmoid(x) p = Mul(x, s) y = Add(p, s)", "s = Sigmoid(x) t = Add(x, one) y = Mul(s, t)"),
        ("f = Floor(x) t = Transpose(f) u = Transpose(t) y = Round(u)", "y = Floor(x)"),
    ],
    ids=["spelled out", "cancels when quiet", "idle clamp", "undone later", "tied operands", "whole numbers"],
)
def test_equal_models_stay_equal(first, second):
    text = FLOATS + " <float zero = {0}, float half = {0.5}, float one = {1}, float far = {50}> { %s }"
    assert verdict(parse(text % first), parse(text % second)) == ("passed", None)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("y = Gather(table, ids)", "failed"),
        ("a = Abs(ids) y = Gather(table, a)", "not verified"),
        ("n = Shape<start = 1>(ids) y = Slice(table, zero, n)", "failed"),
    ],
    ids=["by an input", "by an inner tensor", "by position"],
)
def test_a_rare_row_of_a_large_table(body, status):
    table = np.random.default_rng(0).standard_normal((5000, 64), np.float32)
    rank = "s,64" if "Slice" in body else "b,s,64"
    models = [parse(f"m (int64[b,s] ids) => (float[{rank}] y) <int64[1] zero = {{0}}> {{ {body} }}") for _ in range(2)]
    for model in models:
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        table[4321] += 1
    assert verdict(*models)[0] == status


def older_tree(leaf, threshold):
    """A chain that goes on while each feature is above 3."""
    nodes = range(25)
    return f"""{ML % 3} {{ y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = {[0] * 25},
        nodes_nodeids = {list(nodes)}, nodes_featureids = {[n % 12 for n in nodes]},
        nodes_modes = {["BRANCH_LEQ"] * 12 + ["LEAF"] * 13},
        nodes_values = {[0.0] + [3.0] * 10 + [threshold] + [0.0] * 13},
        nodes_truenodeids = {[*range(13, 25)] + [0] * 13}, nodes_falsenodeids = {[*range(1, 13)] + [0] * 13},
        target_treeids = {[0] * 13}, target_nodeids = {[*range(12, 25)]}, target_ids = {[0] * 13},
        target_weights = {[leaf, *map(float, range(12))]}>(x) }}""".replace("'", '"')


def newer_tree(leaf, threshold):
    def tensor(kind, items):
        return f"{kind}[{len(items)}] {{{str(items)[1:-1]}}}"

    return f"""{ML % 5} {{ y = ai.onnx.ml.TreeEnsemble<n_targets = 1, tree_roots = [0],
        nodes_featureids = {[*range(12)]}, nodes_modes = {tensor("uint8", [0] * 12)},
        nodes_splits = {tensor("float", [0.0] + [3.0] * 10 + [threshold])}, nodes_trueleafs = {[1] * 12},
        nodes_truenodeids = {[*range(12)]}, nodes_falseleafs = {[0] * 11 + [1]}, nodes_falsenodeids = {[*range(1, 13)]},
        leaf_targetids = {[0] * 13}, leaf_weights = {tensor("float", [*range(12), leaf])}>(x) }}"""


@pytest.mark.parametrize("tree", [older_tree, newer_tree])
@pytest.mark.parametrize(("leaf", "threshold"), [(21.0, 3.0), (20.0, 3.01)])
def test_a_deep_leaf_of_a_tree(tree, leaf, threshold):
    status, reason = verdict(parse(tree(20.0, 3.0)), parse(tree(leaf, threshold)))
    assert status == "failed" and "TreeEnsemble" in reason
