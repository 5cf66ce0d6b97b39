"""Attention in ONNX text, put together from the parts that exporters spell differently."""

LOWEST = "-3.4028234663852886e38"
CONSTANTS = f"""
    int64[4] heads = {{0, 0, 4, 8}}, int64[4] groups = {{0, 0, 2, 8}}, int64[3] rows = {{0, 0, 32}},
    int64[1] two = {{2}}, int64[2] middle = {{1, 2}}, int64[5] twice = {{1, 1, 2, 1, 1}},
    float zero = {{0}}, float root = {{2.8284271}}, float lowest = {{{LOWEST}}}, float minus_infinity = {{-inf}}
"""
HEADS = """
    q4 = Reshape(q, heads)   Q = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(k, heads)   KT = Transpose<perm = [0, 2, 3, 1]>(k4)
    v4 = Reshape(v, heads)   V = Transpose<perm = [0, 2, 1, 3]>(v4)
"""
SCORES = "product = MatMul(Q, KT)   scores = Div(product, root)"
WEIGHTS = "weights = Softmax<axis = 3>(masked)"
MIXING = "mixed = MatMul(weights, V)   moved = Transpose<perm = [0, 2, 1, 3]>(mixed)   y = Reshape(moved, rows)"
QKV = "float[B, S, 32] q, float[B, T, 32] k, float[B, T, 32] v"


def attention(
    masking="masked = Identity(scores)",
    inputs="",
    constants="",
    outputs="",
    qkv=QKV,
    heads=HEADS,
    scores=SCORES,
    weights=WEIGHTS,
    mixing=MIXING,
):
    inputs, constants, outputs = (f", {text}" if text else "" for text in (inputs, constants, outputs))
    return f"""g ({qkv}{inputs}) => (float[B, S, 32] y{outputs}) <{CONSTANTS}{constants}> {{
        {heads} {scores} {masking} {weights} {mixing}
    }}"""


def with_sizes(text, **sizes):
    """The same model with some free sizes fixed."""
    for name, size in sizes.items():
        for before, after in (("[", ","), (" ", ","), (" ", "]")):
            text = text.replace(f"{before}{name}{after}", f"{before}{size}{after}")
    return text
