"""Small models that the prediction, the rewrites and the browser are all tried on."""

from typing import NamedTuple

from tests.targets.models import model

INPUTS = "float[N,8] x, int64[N,8] ids"
CONSTANTS = """
    int64 i0 = {0}, int64 i1 = {1}, int64 i3 = {3}, int64 vast = {4294967296}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] fifth = {4}, int64[1] eight = {8}, int64[2] twice = {1, 2},
    int64[2] often = {20, 1}, int64[2] column = {8, 1}, int64[2] wide = {1, 24}, int64[1] thrice = {3}
"""


class Case(NamedTuple):
    body: str
    on_cpu: str = ""  # The outputs of the nodes there.
    copied: str = ""
    opset: int = 21

    @property
    def model(self):
        built = model(self.body, INPUTS, CONSTANTS, self.opset)
        for node in built.graph.node:
            node.name = node.output[0]
        return built


PLACEMENTS = {
    "all on the GPU": Case("a = Tanh(x) y = Mul(a, gamma)"),
    "int64 from an input": Case("a = Add(ids, i1) y = Gather(gamma, a)", "a"),
    "no kernel": Case("a = Tanh(x) b = NonZero(a) c = Cast<to=1>(b) y = Tanh(c)", "b c", "a"),
    "sizes": Case("a = Tanh(x) s = Shape<end=1>(a) f = Cast<to=1>(s) r = Sqrt(f) y = Div(a, r)", "f"),
    "a size that is computed in float": Case(
        "a = Tanh(x) s = Shape<end=1>(a) f = Cast<to=1>(s) r = Sqrt(f) n = Cast<to=7>(r) y = Slice(a, first, n)",
        "f",
        "n",
    ),
    "sizes of int64": Case("s = Shape<end=1>(ids) f = Cast<to=1>(s) r = Sqrt(f) y = Div(x, r)", "s f"),
    "a computed bound": Case("a = ReduceMax<keepdims=0>(x) b = Tanh(x) y = Clip(b, zero, a)", "", "a"),
    "folded at load": Case("a = Round(gamma) y = Mul(x, a)"),
    "a new opset": Case("a = Tanh(x) b = HardSigmoid(a) y = Tanh(b)", "b", "a", 22),
    "inlined": Case("a = Tanh(x) y = Mish(a)"),
}

# How PyTorch's SDPA transposes its keys. ONNX Runtime adds a node on the CPU for a Shape behind a Transpose.
SDPA_KEYS = """g (float[B,S,4,8] k) => (float[B,4,8,S] y)
<int64[1] any = {-1}, int64[1] eight = {8}> {
    heads = Transpose<perm=[0,2,1,3]>(k)
    leading = Shape<end=2>(heads)   length = Shape<start=2, end=3>(heads)
    merging = Concat<axis=0>(any, length, eight)   parting = Concat<axis=0>(leading, eight, length)
    merged = Reshape(heads, merging)   turned = Transpose<perm=[0,2,1]>(merged)   y = Reshape(turned, parting)
}"""

# Each copies a tensor back, and no longer does after optimizing.
_FLAGS = "m = Greater(x, zero)"
MENDED = {
    "a slice of flags": Case(f"{_FLAGS} s = Slice(m, first, fifth, second) y = Cast<to=1>(s)"),
    "joined flags": Case(f"{_FLAGS} n = Less(x, one) c = Concat<axis=1>(m, n) y = Transpose(c)"),
    "equal flags": Case(f"{_FLAGS} n = Less(x, one) y = Equal(m, n)"),
    "gathered flags": Case(f"{_FLAGS} t = Tile(m, twice) y = GatherElements<axis=1>(t, ids)"),
    "counting": Case(f"{_FLAGS} c = Cast<to=7>(m) s = CumSum(c, i1) d = Sub(s, i1) y = Gather(gamma, d)"),
    "positions, as RoBERTa counts them": Case(
        f"{_FLAGS} c = Cast<to=6>(m) s = CumSum(c, i1) w = Cast<to=7>(s) d = Sub(w, i1) "
        "y = GatherElements<axis=1>(x, d)"
    ),
    "an int64 result": Case(f"{_FLAGS} c = Cast<to=7>(m) s = ReduceSum(c, second) n = Neg(s) y = Mul(n, i3)"),
    "an ArgMax": Case("a = ArgMax<axis=1>(x) d = Div(a, i3) y = Cast<to=1>(d)"),
    "buckets": Case(f"{_FLAGS} u = Where(m, three, half) c = Cast<to=7>(u) a = Max(c, i0) y = Gather(gamma, a)"),
    "a guard against NaN": Case("a = Sqrt(x) n = IsNaN(a) y = Where(n, zero, a)"),
    "logic": Case(f"{_FLAGS} n = Less(x, one) e = Xor(m, n) k = Greater(x, half) y = Or(e, k)"),
    "functions": Case("a = Tanh(x) b = Selu(a) c = Sum(a, b, x) y = LogSoftmax(c)"),
    "signs": Case("a = Mul(x, three) r = Round(a) y = Sign(r)"),
    "an operator of a new opset": Case("a = RMSNormalization(x, gamma) b = HardSigmoid(a) y = Tanh(b)", opset=23),
    "attention": Case(
        "t = Tanh(x) u = Tile(t, often) q = Unsqueeze(u, first) y = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q)",
        opset=25,
    ),
    "attention with lengths": Case(
        "t = Tanh(x) q = Unsqueeze(t, second) a = Abs(t) m = ReduceMax<keepdims=0>(a, second) n = Cast<to=6>(m) "
        "s = Reshape(gamma, column) w = Tile(s, wide) b = Tile(gamma, thrice) "
        "y = com.microsoft.Attention<num_heads=2>(q, w, b, n)"
    ),
    "a new opset": PLACEMENTS["a new opset"],
    "an old opset": Case("a = Sin(x) b = Clip<min=0.0, max=0.5>(a) y = Tanh(b)", opset=10),
}
