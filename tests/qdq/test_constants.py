import numpy as np
import onnx
import pytest

from tests.support import check, parse, rewrite

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = """int8[2,3,2] w = {1, -2, 3, 4, 50, 6, 7, 8, -90, 10, 11, 12}, float s = {0.1}, float t = {0.37},
    int8 z = {3}, float[3] ss = {0.1, 0.2, 0.3}, int8[3] zz = {1, 2, 3}, float[2,2,2] blocks = {1, 2, 3, 4, 5, 6, 7, 8},
    int64[1] one = {1}, int64[1] three = {3}, int64[2] picks = {2, 0}, int64 first = {0}, int64[2] wide = {2, 6},
    int64[4] deep = {2, 1, 3, 2}, int64[2] parts = {1, 2}, float k = {0.5}"""
PER_TENSOR, PER_AXIS, BLOCKED = "(w, s, z)", "<axis = -2> (w, ss, zz)", "<axis = 1, block_size = 2> (w, blocks)"


def on_weight(dq, body, outputs="float y"):
    """The outputs' shapes are left for onnx to infer."""
    model = parse(f"g () => ({outputs}) <{CONSTANTS}> {{ d = {DQ} {dq} {body} }}")
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("dq", [PER_TENSOR, PER_AXIS, BLOCKED])
@pytest.mark.parametrize(
    "move",
    [
        "y = Transpose <perm = [1, 2, 0]> (d)",
        "y = Reshape(d, deep)",
        "y = Unsqueeze(d, one)",
        "y = Slice(d, one, three)",
        "y = Gather(d, first)",
        "a = Gather(d, first)  y = Gather <axis = 1> (a, first)",
        "a = Gather(d, first)  b = Gather <axis = 1> (a, first)  y = Gather(b, first)",
    ],
)
def test_movement_folds_into_codes(dq, move):
    assert check(on_weight(dq, move)).ops == {DQ: 1}


@pytest.mark.parametrize("dq", [PER_TENSOR, PER_AXIS, BLOCKED])
@pytest.mark.parametrize(
    "move",
    [
        "y = Slice(d, one, three, one)",
        "y = Gather <axis = 1> (d, picks)",
        "y = Gather <axis = 1> (d, first)",
        "rest, y = Split <axis = 1> (d, parts)",
    ],
)
def test_movement_along_the_axis_folds_unless_it_cuts_blocks(dq, move):
    assert (check(on_weight(dq, move)).ops == {DQ: 1}) == (dq != BLOCKED)


@pytest.mark.parametrize(("scale", "left"), [("s", 0), ("t", 1)])
def test_concat_folds_on_one_grid(scale, left):
    body = f"v = Constant <value = int8[1,3,2] {{1, 2, 3, 4, 5, 6}}> ()  e = {DQ}(v, {scale}, z)"
    assert check(on_weight(PER_TENSOR, f"{body} y = Concat <axis = 0> (d, e, d)")).ops["Concat"] == left


@pytest.mark.parametrize("dq", [PER_AXIS, BLOCKED])
def test_reshape_that_mixes_channels_stays(dq):
    assert check(on_weight(dq, "y = Reshape(d, wide)")).ops == {DQ: 1, "Reshape": 1}


@pytest.mark.parametrize("dq", [PER_TENSOR, PER_AXIS, BLOCKED])
def test_subgraph_folds_to_one_constant(dq):
    body = f"""a = Mul(d, k)  b = Add(a, d)  q = {Q}(b, t, z)  e = {DQ}(q, t, z)  f = Tanh(e)
    r = {Q}(f, s, z)  y = {DQ}(r, s, z)"""
    assert check(on_weight(dq, body)).ops == {DQ: 1}


def test_comparison_folds():
    assert not check(on_weight(PER_TENSOR, "y = Greater(d, k)", "bool y")).ops


def test_last_dq_stays():
    assert check(on_weight(PER_TENSOR, "y = Mul(d, k)")).ops == {DQ: 1, "Mul": 1}


def test_random_subgraph_stays():
    body = f"n = RandomNormalLike(d)  a = Add(d, n)  y = {Q}(a, s, z)"
    assert check(on_weight(PER_TENSOR, body, "int8 y")).ops["Add"] == 1


def test_fold_that_grows_the_file_stays():
    text = f"""g () => (uint8[400,400] y) <uint8 w = {{7}}, float s = {{0.1}}, int64[2] to = {{400, 400}}>
    {{ d = {DQ}(w, s)  e = Expand(d, to)  y = {Q}(e, s) }}"""
    assert check(text).ops["Expand"] == 1


def test_fold_reaches_over_a_step_that_is_too_large_to_store():
    text = f"""g () => (uint8[1,1] y) <uint8 w = {{7}}, float s = {{0.1}}, int64[2] to = {{300, 300}}>
    {{ d = {DQ}(w, s)  e = Expand(d, to)  q = {Q}(e, s)  f = {DQ}(q, s)  m = ReduceMean(f)  y = {Q}(m, s) }}"""
    assert not check(text).ops


def test_tied_weight_is_not_stored_twice():
    model = parse(f"""g (int64[2] ids) => (float[2,400] y) <float s = {{0.1}}>
    {{ d = {DQ}(w, s)  a = Gather(d, ids)  t = Transpose(d)  y = MatMul(a, t) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((400, 300), np.uint8), "w"))
    assert rewrite(model).model.ByteSize() < 1.01 * model.ByteSize()
