import pytest

from tests.qdq.graphs import in_float
from tests.support import check

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = """float s = {0.05}, float t = {0.03}, float minus = {-0.05}, uint8 z = {128}, float[2] ss = {0.1, 0.2},
    int64[4] to = {1, 2, 8, 2}, int64[4] flat = {1, 4, 2, 4}, int64[4] more = {3, 2, 4, 4}, int64[1] one = {1},
    int64[1] two = {2}, int4 half = {0}, int64[2] picks = {1, 1}, float[4] twice = {1, 1, 2, 2},
    float8e4m3fn z8 = {0}, float[8] roi = {0, 0, -1, -1, 1, 1, 2, 2}"""
MOVES = [
    "b = Reshape(a, to)",
    "b = Transpose <perm = [0, 1, 3, 2]> (a)",
    "b = Slice(a, one, two, one)",
    "b = Gather <axis = 2> (a, picks)",
    "b, rest = Split <axis = 1, num_outputs = 2> (a)",
    "b = Resize(a, , twice)",
    "b = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (a)",
    "b = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (a)",
]


def graph(body, outputs=""):
    return f"g (float[1,2,4,4] x) => (float[?,?,?,?] y{outputs}) <{CONSTANTS}> {{ {body} }}"


def pair(source, result, grid="s, z"):
    return f" {result}_q = {Q}({source}, {grid})  {result} = {DQ}({result}_q, {grid}) "


@pytest.mark.parametrize("move", [*MOVES, "b = Expand(a, more)"])
def test_forward(move):
    assert in_float(check(graph(f"{pair('x', 'a')} {move} y = Softmax(b)")).model) == ["Softmax"]


@pytest.mark.parametrize("move", MOVES)
def test_backward(move):
    assert not in_float(check(graph(f"{pair('x', 'd')} a = Softmax(d) {move} {pair('b', 'y', 't, z')}")).model)


@pytest.mark.parametrize("move", MOVES)
def test_float8_crosses_all_but_pooling(move):
    outcome = check(graph(f"{pair('x', 'a', 's, z8')} {move} y = Softmax(b)"))
    assert sorted(in_float(outcome.model)) == ["MaxPool"] * ("MaxPool" in move) + ["Softmax"]


def test_movement_between_two_grids_becomes_a_unit_and_a_conversion():
    assert check(graph(f"{pair('x', 'a')} {MOVES[0]} {pair('b', 'y', 't, z')}")).ops == {Q: 3, DQ: 3, "Reshape": 1}


@pytest.mark.parametrize(
    ("grid", "move", "outputs"),
    [
        ("ss", "y = Reshape(a, to)", ""),
        ("s, half", "y = MaxPool <kernel_shape = [2, 2]> (a)", ""),
        ("minus, z", "y = MaxPool <kernel_shape = [2, 2]> (a)", ""),
        ("s, z", "y = MaxPool <kernel_shape = [2, 2], dilations = [5, 5], pads = [1, 1, 1, 1]> (a)", ""),
        ("s, z", "y, i = MaxPool <kernel_shape = [2, 2]> (a)", ", int64[1,2,3,3] i"),
        ("s, z", 'y = Resize <mode = "linear"> (a, , twice)', ""),
        ("s, z", 'y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (a, roi, twice)', ""),
    ],
)
def test_what_is_not_crossed(grid, move, outputs):
    assert check(graph(pair("x", "a", grid) + move, outputs)).ops[Q] == 1


def test_q_does_not_cross_a_value_with_another_reader():
    assert not check(graph(f"b = Reshape(x, to) {pair('b', 'y')}", ", float[1,2,8,2] b")).fired


def test_q_does_not_cross_a_split_with_different_grids():
    body = f"a, b = Split <axis = 1, num_outputs = 2> (x) {pair('a', 'y')} {pair('b', 'v', 't, z')}"
    assert not check(graph(body, ", float[1,1,4,4] v")).fired


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        ("Reshape(a, to)", "Reshape(c, flat)", {"Reshape": 1, Q: 2, DQ: 2}),
        ("Transpose(a)", "Transpose(c)", {Q: 1, DQ: 1}),
        ("Identity(a)", "Dropout(c)", {Q: 1, DQ: 1}),
    ],
)
def test_float_rules_work_through_pairs(first, second, left):
    assert check(graph(f"{pair('x', 'a')} b = {first} {pair('b', 'c')} d = {second} {pair('d', 'y')}")).ops == left
