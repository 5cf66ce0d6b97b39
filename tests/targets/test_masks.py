import numpy as np
import onnx
import pytest

from onnx_hone.rules.masks import ruined_masks
from tests.support import check, decibels, parse, rewrite, run
from tests.targets.models import loaded, model, placement, quantized

INPUTS = "float[2,4,4] x, int64[2,1,4] mask, float[2,1,4] soft, float[2,1,4] binary, float[2,1,4] additive"
CONSTANTS = """
    float bert = {-10000}, float plus = {1e9}, float mild = {-100}, float infinite = {-inf}, int64[2] square = {4, 4},
    int64 k = {1}, bool[4,4] below = {1,0,0,0, 1,1,0,0, 1,1,1,0, 1,1,1,1}, int64[3] sizes = {2, 4, 4},
    float[4,4] causal = {0,-3e38,-3e38,-3e38, 0,0,-3e38,-3e38, 0,0,0,-3e38, 0,0,0,0}, float[4] bias = {3, -9, 1, 0},
    float[4] ramp = {0, -2000, -4000, -6000}, float[4,1] offsets = {-5000, -5000, -5000, -5000},
    int64[1] begin = {1}, int64[1] end = {4}, int64[3] picks = {3, 0, 1}, int64[3] twice = {1, 1, 2}
"""
KEEP = "keep = Cast<to=9>(mask) "
PADDING = "f = Cast<to=1>(mask) gate = Sub(one, f) m = Mul(gate, huge) "
END = " y = Softmax(s)"
MASKS = {
    "add": PADDING + "s = Add(x, m)" + END,
    "bert": PADDING.replace("huge", "bert") + "s = Add(m, x)" + END,
    "subtracted": PADDING.replace("huge", "plus") + "s = Sub(x, m)" + END,
    "negative_gate": "f = Cast<to=1>(mask) gate = Sub(f, one) m = Mul(plus, gate) s = Add(x, m)" + END,
    "float_input": "gate = Sub(one, binary) m = Mul(gate, huge) s = Add(x, m)" + END,
    "additive_input": "s = Add(x, additive)" + END,
    "where": KEEP + "s = Where(keep, x, huge)" + END,
    "where_lowered": KEEP + "t = Add(x, bert) s = Where(keep, x, t)" + END,
    "where_infinite": KEEP + "s = Where(keep, x, infinite)" + END,
    "where_then_add": KEEP + "m = Where(keep, zero, huge) s = Add(x, m)" + END,
    "causal": "s = Add(x, causal)" + END,
    "triangle": "full = ConstantOfShape<value=float[1]{-3e38}>(square) m = Trilu(full, k) s = Add(x, m)" + END,
    "both": PADDING + "c = Where(below, x, huge) s = Add(c, m)" + END,
    "both_by_min": PADDING + "both = Min(m, causal) s = Add(x, both)" + END,
    "both_by_test": PADDING + "hide = Cast<to=9>(m) both = Where(hide, huge, causal) s = Add(x, both)" + END,
    "clamped": PADDING + "a = Add(x, m) s = Max(a, huge)" + END,
    "moved": PADDING + "a = Add(x, m) s = Flatten<axis=2>(a) p = Softmax(s) size = Shape(a) y = Reshape(p, size)",
    "expanded": PADDING + "e = Expand(m, sizes) c = Cast<to=1>(e) s = Add(x, c)" + END,
    "bias_afterwards": PADDING + "a = Add(x, m) s = Add(a, bias)" + END,
    "bias_first": PADDING + "a = Add(bias, m) s = Add(x, a)" + END,
    "scaled_afterwards": PADDING + "a = Add(x, m) s = Div(a, three)" + END,
    "steadied": PADDING + "a = Add(x, m) top = ReduceMax(a, last) s = Sub(a, top)" + END,
    "two_layers": PADDING + "a = Add(x, m) p = Softmax(a) t = Mul(p, bias) s = Add(t, m)" + END,
}
NO_MASKS = {
    "no_softmax": PADDING + "s = Add(x, m) y = Sigmoid(s)",
    "log_softmax": PADDING + "s = Add(x, m) y = LogSoftmax(s)",
    "mild": KEEP + "s = Where(keep, x, mild)" + END,
    "positive": KEEP + "s = Where(keep, x, plus)" + END,
    "negated": PADDING + "s = Sub(x, m)" + END,
    "soft_gate": "m = Mul(soft, bert) s = Add(x, m)" + END,
    "computed_gate": "gate = Sigmoid(x) m = Mul(gate, bert) s = Add(x, m)" + END,
    "ramp": "s = Add(x, ramp)" + END,
    "everything": "s = Add(x, offsets)" + END,
    "some_rows": "r = Transpose<perm=[0,2,1]>(mask) c = Cast<to=9>(r) t = Add(x, bert) s = Where(c, x, t)" + END,
    "appended_rows": "t = Add(x, bert) s = Concat<axis=1>(x, t)" + END,
    "scaled_by_data": PADDING + "a = Add(x, m) s = Mul(a, x)" + END,
    "through_tanh": PADDING + "a = Add(x, m) s = Tanh(a)" + END,
    "scaled_down": PADDING.replace("huge", "bert") + "a = Add(x, m) s = Mul(a, tiny)" + END,
    "turned": PADDING + "a = Add(x, m) t = Transpose<perm=[0,2,1]>(a) s = Flatten<axis=2>(t)" + END,
    "cancelled": PADDING + "a = Add(x, m) s = Sub(a, m)" + END,
    "wide_gate": "f = Cast<to=1>(mask) d = Add(f, f) gate = Sub(one, d) m = Mul(gate, bert) s = Add(x, m)" + END,
    "along_the_other_axis": PADDING.replace("huge", "bert") + "s = Add(x, m) y = Softmax<axis=1>(s)",
}
SOME_ROWS = "r = Transpose<perm=[0,2,1]>(mask) c = Cast<to=9>(r) t = Add(x, bert) a = Where(c, x, t) "
STEPS = {
    "identity": "s = Identity(a)",
    "slice": "s = Slice(a, begin, end, last)",
    "split": "s, rest = Split<axis=1, num_outputs=2>(a)",
    "tile": "s = Tile(a, twice)",
    "gather": "s = Gather<axis=2>(a, picks)",
    "one_of_a_batch": "s = Gather(a, k)",
    "cast_like": "s = CastLike(a, x)",
    "negated_twice": "n = Neg(a) s = Neg(n)",
    "floor": "s = Max(a, huge)",
}
MASKS |= {f"add_{name}": PADDING + "a = Add(x, m) " + step + END for name, step in STEPS.items()}
NO_MASKS |= {f"some_rows_{name}": SOME_ROWS + step + END for name, step in STEPS.items()}


def sample(seed):
    rng = np.random.default_rng(seed)
    mask = (np.arange(4) < np.array([[[2]], [[3]]])).astype(np.int64)
    return {
        "x": rng.uniform(-4, 4, (2, 4, 4)).astype(np.float32),
        "mask": mask,
        "binary": mask.astype(np.float32),
        "soft": (mask * rng.uniform(0.6, 1, mask.shape)).astype(np.float32),
        "additive": np.where(mask, 0, -3e38).astype(np.float32),
    }


SAMPLES = [sample(seed) for seed in range(4)]


def pair(body, code_type=np.uint16, outputs="y", **how):
    original = model(body, INPUTS, CONSTANTS, outputs=outputs)
    return original, quantized(original, code_type, SAMPLES, **how)


def closeness(original, other):
    return min(decibels(run(original, inputs)[0], run(other, inputs)[0]) for inputs in SAMPLES)


@pytest.mark.parametrize(("code_type", "least"), [(np.uint16, 60), (np.int8, 20)])
@pytest.mark.parametrize("name", MASKS)
def test_repair(name, code_type, least):
    original, before = pair(MASKS[name], code_type)
    assert ruined_masks(loaded(before))
    outcome = rewrite(before, only=["repair_mask"])
    onnx.checker.check_model(outcome.model, full_check=True)
    assert closeness(original, outcome.model) > least
    assert "on purpose" in outcome.journal.changes[0]
    assert not ruined_masks(loaded(outcome.model))
    assert not rewrite(outcome.model, only=["repair_mask"]).fired


@pytest.mark.parametrize("name", MASKS)
def test_a_repaired_mask_runs_on_the_npu(name):
    original, before = pair(MASKS[name])
    after = rewrite(before, target="qnn-htp").model
    assert closeness(original, after) > 60
    assert placement(after).is_all_on_npu
    assert not rewrite(after, target="qnn-htp").fired


@pytest.mark.parametrize("name", NO_MASKS)
def test_what_is_no_mask_is_left(name):
    _, before = pair(NO_MASKS[name])
    assert not ruined_masks(loaded(before))
    assert not rewrite(before, only=["repair_mask"]).fired


def test_other_readers_keep_the_old_values():
    _, before = pair(MASKS["add"], outputs="y, s, m")
    outcome = rewrite(before, only=["repair_mask"])
    assert outcome.fired
    for old, new in zip(run(before, SAMPLES[0])[1:], run(outcome.model, SAMPLES[0])[1:], strict=True):
        np.testing.assert_array_equal(new, old)


def test_a_mask_that_is_added_in_float_ruins_nothing():
    assert not ruined_masks(loaded(pair(MASKS["add"], in_float=["s"])[1]))


def test_scores_without_a_range_are_reported_and_left():
    _, before = pair(MASKS["add"], in_float=["x"])
    assert ruined_masks(loaded(before)) == ["s_float"]
    assert not rewrite(before, only=["repair_mask"]).fired


def test_a_mask_is_only_repaired_on_request():
    assert "repair_mask" not in rewrite(pair(MASKS["add"])[1]).fired


@pytest.mark.parametrize("name", [name for name in MASKS if name not in ("bert", "where_lowered", "additive_input")])
def test_a_float_mask_is_brought_into_float16(name):
    outcome = check(model(MASKS[name], INPUTS, CONSTANTS), feeds=SAMPLES[0], target="qnn-htp")
    assert outcome.fired["shrink_mask"] == 1
    assert not outcome.journal.warnings


def test_a_mask_in_a_branch_is_found():
    branches = parse(f"""g (float[4,4] x, bool c) => (float[4,4] y) <{CONSTANTS}> {{
        y = If(c) <then_branch = a () => (float[4,4] p) {{ s = Add(x, causal) p = Softmax(s) }},
                   else_branch = b () => (float[4,4] q) {{ q = Softmax(x) }}>
    }}""")
    assert check(branches, feeds={"c": np.array(True)}, target="qnn-htp").fired["shrink_mask"] == 1
