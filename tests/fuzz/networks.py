"""Small float networks with what lossy rules look for, and a recipe for quantizing each."""

import random
import re

from tests.fuzz.cases import Case
from tests.targets.models import ERF_GELU, L2_NORM, LAYER_NORM, RMS_NORM, TANH_GELU, model

INPUTS = "float[4,16,8] x, int64[4,1,8] mask"
WEIGHTS = ", ".join(str((index * 37 % 23 - 11) / 16) for index in range(64))
CONSTANTS = f"""float[8,8] matrix = {{{WEIGHTS}}}, float minus = {{-1}}, float root = {{-0.5}}, float odd = {{1.37}},
    float small = {{1e-3}}, float bert = {{-10000}}, float infinite = {{-inf}}, int64[2] rows = {{64, 8}},
    int64[3] sizes = {{4, 16, 8}}"""
CLAMPS = ["Relu({})", "Clip({}, minus, one)", "Clip({}, zero, two)", "Clip({}, minus, odd)", "Clip({}, , one)"]

# Each block makes y from x. Both have the shape of the input.
FUSED = [
    ERF_GELU,
    TANH_GELU,
    LAYER_NORM,
    RMS_NORM,
    RMS_NORM.replace("i = Div(one, r) n = Mul(x, i)", "n = Div(x, r)"),
    L2_NORM,
]
PLAIN = [
    "y = MatMul(x, matrix)",
    "r = Reshape(x, rows) g = Gemm(r, matrix, beta) y = Reshape(g, sizes)",
    "y = LayerNormalization(x, gamma, beta)",
    "m = Mul(x, gamma) y = Add(m, beta)",
    "y = Pow(x, three)",
    "y = Erf(x)",
    "y = com.microsoft.FastGelu(x, beta)",
    "s = Sigmoid(x) y = Mul(x, s)",
    "t = Tanh(x) a = Add(t, x) y = Softmax(a)",
    "m = Mul(x, gamma) y = Max(m, beta)",
]
GUARDED = [
    f"{positive} e = Add(p, tiny) {steep}"
    for positive in ("p = Mul(x, x)", "p = Abs(x)", "p = Softmax(x)", "p = Relu(x)")
    for steep in ("y = Log(e)", "y = Pow(e, root)", "r = Sqrt(e) y = Div(x, r)", "y = Sqrt(e)")
]
MASKED = [
    f"{masking} {softmax}"
    for masking in (
        "f = Cast<to=1>(mask) g = Sub(one, f) m = Mul(g, huge) s = Add(x, m)",
        "k = Cast<to=9>(mask) m = Where(k, zero, huge) s = Add(x, m)",
        "k = Cast<to=9>(mask) s = Where(k, x, huge)",
    )
    for softmax in (
        "y = Softmax(s)",
        "p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p)",
        "t = ReduceMax(s, last) d = Sub(s, t) y = Softmax(d)",
    )
]


def build(seed):
    """The options of the case hold the recipe, so it is the float graph that is shrunk."""
    dice = random.Random(seed)
    chip = dice.choice(["QCS6490", "QCS6490", "SM8450", "SM8650", None])
    recipe = {"code_type": dice.choice(["uint8", "int8", "uint16", "uint16", "uint16", "int16", None]), "seed": seed}
    recipe |= {"in_float": [], "dropped": [], "masked": []}
    lines, last = [], "x"
    for index in range(dice.choice([1, 2, 2, 3])):
        family = dice.choice([FUSED, FUSED, PLAIN, PLAIN, GUARDED, *([] if recipe["masked"] else [MASKED])])
        block = dice.choice(family).replace("tiny", dice.choice(["tiny", "small"]))
        block = _numbered(block.replace("huge", dice.choice(["huge", "bert", "infinite"])), last, index)
        names, last = re.findall(r"(\w+) = ", block), f"y{index}"
        if family is MASKED:
            recipe["masked"] = [*names[:-1], "huge", "bert", "infinite"]
        elif dice.random() < 0.4:
            clamped = dice.choice(names)
            block = _clamped(block, clamped, dice.choice(CLAMPS))
            recipe["dropped"] += [clamped] * (dice.random() < 0.8)
        if dice.random() < (0.7 if chip == "QCS6490" else 0.2):
            recipe["in_float"] += [name for name in names[:-1] if name not in recipe["dropped"]]
        lines.append(block)
    body = " ".join(lines) + f" y = Identity({last})"
    network = model(body, INPUTS, CONSTANTS, dice.choice([18, 21, 21, 23]), "float[4,16,8] y")
    if dice.random() < 0.5:
        recipe["in_float"] += [tensor.name for tensor in network.graph.initializer]
    return Case(network, {"target": "qnn-htp" if chip else "openvino-npu", "soc": chip, "quantize": recipe})


def _numbered(block, source, index):
    names = {name: f"{name}{index}" for name in re.findall(r"(\w+) = ", block)} | {"x": source}
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), block)


def _clamped(block, name, clamp):
    return re.sub(rf"\b{name} = (.*?\))", rf"raw_{name} = \1 {name} = {clamp.format('raw_' + name)}", block, count=1)
