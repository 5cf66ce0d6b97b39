"""Small float models of each pattern, and a quantizer that treats them as stock quantizers do."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.targets.placement import predict
from onnx_hone.targets.qnn_htp import TARGET
from tests.support import parse, run, trials

MOVES = ("Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
CONSTANTS = """
    float zero = {0}, float one = {1}, float two = {2}, float three = {3}, float half = {0.5}, float tiny = {1e-6},
    float root2 = {1.4142135}, float slope = {0.7978846}, float cubic = {0.044715}, float huge = {-3.4028235e38},
    float[8] gamma = {1, 0.5, -1, 2, 1.5, 0.7, 1.1, 0.9}, float[8] beta = {0, 0.1, -0.3, 0.5, 1, -1, 0.2, 0.3},
    int64[1] last = {-1}
"""


def model(body, inputs="float[4,16,8] x", constants="", opset=21, outputs="y"):
    """A model that may use any of CONSTANTS. The types of its outputs are inferred."""
    result = parse(f"g ({inputs}) => ({outputs}) <{CONSTANTS}{constants and ','}{constants}> {{ {body} }}", opset)
    used = {name for node in result.graph.node for name in node.input}
    kept = [tensor for tensor in result.graph.initializer if tensor.name in used]
    result.graph.ClearField("initializer")
    result.graph.ClearField("value_info")
    result.graph.initializer.extend(kept)
    return onnx.shape_inference.infer_shapes(result)


def quantized(original, code_type=np.uint16, samples=None, in_float=(), dropped=()):
    """Every float tensor but those `in_float` gets a Q and a DQ over its range. Clamps in `dropped` are left to it."""
    ranges = _calibrate(original, samples or list(trials(original)))
    for node in original.graph.node:
        if node.op_type in MOVES and node.input[0] in ranges:
            ranges[node.output[0]] = ranges[node.input[0]]
    result = onnx.ModelProto.FromString(original.SerializeToString())
    graph = result.graph
    graph.ClearField("node")
    graph.ClearField("value_info")
    domain = "com.microsoft" if original.opset_import[0].version < 21 and np.iinfo(code_type).bits > 8 else ""
    if domain and all(entry.domain != domain for entry in result.opset_import):
        result.opset_import.append(helper.make_opsetid(domain, 1))
    paired = [name for name in ranges if name not in in_float]
    unused = {node.input[0] for node in original.graph.node if node.output[0] in dropped}
    renamed = {}

    def add_pair(name, source, target):
        graph.initializer.extend(_parameters(name, *ranges[name], code_type))
        parameters = [f"{name}_scale", f"{name}_zero"]
        for op, x, y in (("QuantizeLinear", source, f"{name}_q"), ("DequantizeLinear", f"{name}_q", target)):
            graph.node.append(helper.make_node(op, [x, *parameters], [y], f"{name}_{op}", domain=domain))

    for value in (*original.graph.input, *original.graph.initializer):
        if value.name in paired:
            renamed[value.name] = f"{value.name}_dq"
            add_pair(value.name, value.name, renamed[value.name])
    for node in original.graph.node:
        if node.output[0] in dropped:
            add_pair(node.output[0], node.input[0], node.output[0])
            continue
        graph.node.append(node)
        new, names = graph.node[-1], [name for name in node.output if name in paired and name not in unused]
        new.name = node.output[0]
        new.input[:] = [renamed.get(name, name) for name in node.input]
        new.output[:] = [f"{name}_float" if name in names else name for name in node.output]
        for name in names:
            add_pair(name, f"{name}_float", name)
    return result


def _calibrate(original, samples):
    probe = onnx.ModelProto.FromString(original.SerializeToString())
    names = [name for node in probe.graph.node for name in node.output]
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    seen = {tensor.name: [numpy_helper.to_array(tensor)] for tensor in probe.graph.initializer}
    for sample in samples:
        for name, array in (sample | dict(zip(names, run(probe, sample), strict=True))).items():
            seen.setdefault(name, []).append(array)
    floats = {name: np.array(arrays) for name, arrays in seen.items() if arrays[0].dtype == np.float32}
    return {name: (float(np.nanmin(a, initial=0)), float(np.nanmax(a, initial=0))) for name, a in floats.items()}


def _parameters(name, low, high, code_type):
    limits = np.iinfo(code_type)
    scale = np.float32(max(high - low, 1e-4) / (limits.max - limits.min))
    zero_point = limits.min + round(-low / float(scale)) if np.isfinite(scale) else 0
    arrays = {"scale": np.array(scale), "zero": np.array(zero_point, code_type)}
    return [numpy_helper.from_array(array, f"{name}_{kind}") for kind, array in arrays.items()]


def loaded(proto):
    result = load(proto).model
    infer_model(result)
    return result


def placement(proto, **options):
    return predict(loaded(proto), TARGET, Options(target="qnn-htp", **options))


ERF_GELU = "d = Div(x, root2) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
TANH_GELU = """h = Mul(x, half) p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) u = Mul(s, slope) t = Tanh(u)
    a = Add(t, one) y = Mul(h, a)"""
LAYER_NORM = """m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, tiny)
    r = Sqrt(e) n = Div(c, r) s = Mul(n, gamma) y = Add(s, beta)"""
RMS_NORM = """p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, tiny) r = Sqrt(e) i = Div(one, r) n = Mul(x, i)
    y = Mul(gamma, n)"""
L2_NORM = "r = ReduceL2(x, last) c = Max(r, tiny) y = Div(x, c)"


def _shapes(**shapes):
    return ", ".join(f"int64[{len(sizes)}] {name} = {{{str(sizes)[1:-1]}}}" for name, sizes in shapes.items())


def _on_six_axes(body, **shapes):
    constants = _shapes(six=[2, 2, 4, 4, 2, 4], flat=[1, -1], **shapes)
    return model(f"r = Reshape(x, six) {body} y = Reshape(t, flat)", constants=constants)


def _on_booleans(body, constants="", inputs=""):
    return model(f"b = Greater(x, zero) {body} y = Cast<to=1>(t)", f"float[4,16,8] x{inputs}", constants)


def _on_integers(body, constants=""):
    return model(f"{body} y = Cast<to=1>(t)", "int64[4,6] i", constants)


_TWO = "float[2,4,3,5] x, float[2,6,3,5] z"
# The HTP refuses a node of each as it stands, when it is quantized.
REFUSED = {
    "erf_gelu": model(ERF_GELU),
    "erf_gelu_17": model(ERF_GELU, opset=17),
    "gelu_on_five_axes": model(ERF_GELU, "float[2,2,4,4,8] x"),
    "lone_erf": model("y = Erf(x)"),
    "fast_gelu": model("y = com.microsoft.FastGelu(x, beta)", outputs="float[4,16,8] y"),
    "bias_gelu": model("y = com.microsoft.BiasGelu(x, beta)", outputs="float[4,16,8] y"),
    "transpose_6": _on_six_axes("t = Transpose<perm=[0,1,3,2,4,5]>(r)"),
    "reverse_6": _on_six_axes("t = Transpose<perm=[5,4,3,2,1,0]>(r)"),
    "add_6": _on_six_axes("m = ReduceMax(r, axes) s = Sub(r, m) t = Sigmoid(s)", axes=[2, 3]),
    "softmax_6": _on_six_axes("t = Softmax<axis=2>(r)"),
    "slice_6": _on_six_axes("s = Slice(r, a, b, a) t = Concat<axis=3>(s, s)", a=[1, 2], b=[2, 4]),
    "pad_6": _on_six_axes("t = Pad(r, pads)", pads=[0, 0, 1, 0, 0, 0, 0, 0, 2, 1, 0, 0]),
    "tile_6": _on_six_axes("t = Tile(r, times)", times=[1, 1, 2, 1, 1, 3]),
    "expand_7": _on_six_axes("u = Unsqueeze(r, a) t = Expand(u, b)", a=[3], b=[3, 1, 1, 1]),
    "gather_6": _on_six_axes("t = Gather<axis=3>(r, a)", a=[3, 0, 1]),
    "matmul_6": _on_six_axes("s = Transpose<perm=[0,1,2,3,5,4]>(r) t = MatMul(r, s)"),
    "matmul_5": model("y = MatMul(x, w)", "float[2,2,3,4,2] x", "float[2,2] w = {1, 2, -0.5, 3}"),
    "tanh_5": model("y = Tanh(x)", "float[2,2,3,4,5] x"),
    "norm_5": model("y = LayerNormalization(x, gamma, beta)", "float[2,2,3,4,8] x"),
    "norm_of_two_axes": model(
        "y = LayerNormalization<axis=1>(x, w)", "float[9,2,3] x", "float[2,3] w = {1, 2, 3, 2, 1, 2}"
    ),
    "trilu": model("y = Trilu<upper=0>(x, k)", constants="int64 k = {-2}"),
    "boolean_trilu": _on_booleans("t = Trilu(b, k)", "int64 k = {1}"),
    "gather_nd": _on_booleans("t = GatherND(b, at)", "int64[3,2] at = {0, 1, 3, -2, 1, 5}"),
    "batched_gather_nd": _on_booleans("t = GatherND<batch_dims=1>(b, at)", "int64[4,2] at = {0, 1, 3, -2, 1, 5, 9, 0}"),
    "computed_gather_nd": _on_booleans("t = GatherND(b, at)", inputs=", int64[3,2] at"),
    "boolean_any": _on_booleans("t = ReduceMin(b, last)"),
    "boolean_equal": _on_booleans("c = Less(x, one) t = Equal(b, c)"),
    "boolean_pad": _on_booleans("t = Pad(b, pads)", _shapes(pads=[0, 1, 0, 1, 2, 0])),
    "int64_output": model("b = Greater(x, zero) y = Cast<to=7>(b)"),
    "integer_neg": _on_integers("n = Neg(i) t = Sign(n)"),
    "integer_pad": _on_integers("t = Pad(i, pads, k)", _shapes(pads=[0, 1, 2, 0]) + ", int64 k = {3}"),
    "integer_zero_pad": model("t = Pad(i, p) y = Cast<to=1>(t)", "int32[4,16,8] i", _shapes(p=[0, 0, 0, 0, 0, 3])),
    "integer_cumsum": _on_integers("t = CumSum<exclusive=1, reverse=1>(i, k)", "int64 k = {1}"),
    "pad_axes": model("y = Pad(x, pads, , last)", constants=_shapes(pads=[1, 2])),
    "integer_exponent": model("y = Pow(x, k)", constants="int64 k = {3}"),
    "reduce_l1": model("y = ReduceL1(x, last)"),
    "sum_of_squares": model("y = ReduceSumSquare<keepdims=0>(x, last)"),
    "softsign": model("y = Softsign(x)"),
    "celu": model("y = Celu<alpha=2.0>(x)"),
    "gemm_alpha": model("y = Gemm<alpha=0.5, beta=2.0, transA=1>(x, z, beta)", "float[5,4] x, float[5,8] z"),
    "asymmetric_gemm": model("y = Gemm(x, w)", "float[5,2] x", "float[2,2] w = {1, 2, -0.5, 3}"),
    "asymmetric_norm": model("y = LayerNormalization(x, gamma)"),
    "constant_first": model("y = MatMul(w, x)", "float[2,9] x", "float[2,2] w = {1, 2, -0.5, 3}"),
    "einsum": model('y = Einsum<equation="bihd,bjhd->bhij">(x, z)', _TWO),
}
# It takes these, but they are rewritten.
TAKEN = {
    "tanh_gelu": model(TANH_GELU),
    "tanh_gelu_17": model(TANH_GELU, opset=17),
    "layer_norm": model(LAYER_NORM),
    "rms_norm": model(RMS_NORM),
    "rms_norm_23": model(RMS_NORM, "float[64,8] x", opset=23),
    "leaky_relu": model("y = LeakyRelu(x)"),
    "cube": model("y = Pow(x, three)"),
    "sliced_booleans": _on_booleans("t = Slice(b, last, k)", "int64[1] k = {9}"),
    "sliced_integers": _on_integers("t = Slice(i, last, k)", "int64[1] k = {9}"),
    "grouped_matmul": model("y = MatMul(x, z)", "float[2,2,3,4,5] x, float[2,2,1,5,4] z"),
    "l2_norm": model(L2_NORM),
}
ISLAND = quantized(
    model("s = Sigmoid(x) m = Mul(s, gamma) a = Add(m, x) p = Softmax(a) y = Sqrt(p)"), in_float=[*"smap", "gamma"]
)
