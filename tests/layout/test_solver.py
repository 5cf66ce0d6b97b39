import itertools
import random

import numpy as np
import onnx
import pytest

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.io.load import load
from onnx_hone.rules.layout.cost import STAND_IN_SIZE, transposed_elements
from onnx_hone.rules.layout.cut import Cut
from tests.layout.graphs import model
from tests.support import check, parse, rewrite


def transposed(proto):
    loaded = load(proto).model
    infer_model(loaded)
    return transposed_elements(loaded)


def test_the_cut_is_the_cheapest_and_then_the_smallest(seed):
    rng, count = random.Random(seed), 9
    scale = rng.choice((1, 2**70))
    single = [(rng.randrange(6) * scale, rng.randrange(6) * scale) for _ in range(count)]
    splits = [(*rng.sample(range(count), 2), rng.randrange(1, 5) * scale) for _ in range(14)]
    cut = Cut(count)
    for vertex, costs in enumerate(single):
        cut.charge(vertex, *costs)
    for split in splits:
        cut.charge_split(*split)

    def cost(moves):
        own = sum(costs[move] for costs, move in zip(single, moves, strict=True))
        return own + sum(price for a, b, price in splits if moves[b] > moves[a]), sum(moves)

    assert tuple(cut.solve()) == min(itertools.product((False, True), repeat=count), key=cost)


def test_a_free_dimension_counts_as_its_stand_in():
    assert transposed(model("float[N,3] x", "t = T10(x)  y = Tile(t, [1,2])  z = T10(y)", "z")) == (
        2,
        9 * STAND_IN_SIZE,
    )


@pytest.mark.parametrize(
    ("body", "outputs", "moved"),
    [
        ("t = T120(x)  y = Slice(t, [0], [2], [2])", "y", (1, 40)),
        ("t = Tile(x, [1,2,1])  y = T120(t)", "y", (1, 60)),
        ("a = Abs(x)  b = Neg(x)  y = T120(a)  z = T120(b)", "y, z", (1, 60)),
        # Three layouts.
        ("a = T120(x)  b = Abs(a)  c = T102(b)  d = Exp(c)  e = T210(d)  y = Add(e, x)", "y", (0, 0)),
        # No layout fits both inputs.
        ("a = Slice(x, [0], [4], [2])  t = T021(a)  b = Add(a, t)  c = Abs(b)  y = T021(c)", "y", (1, 48)),
        # A Reshape that stands for a Transpose is one.
        ("t = T120(x)  m = ReduceMax(x, [1,2])  r = Reshape(m, [1,1,3])  p = Mul(t, r)  y = T201(p)", "y", (0, 0)),
    ],
)
def test_the_fewest_elements_move(body, outputs, moved):
    assert transposed(check(model("float[3,4,5] x", body, outputs)).model) == moved


@pytest.mark.parametrize(
    "body", ["a = Abs(x)  t = T120(a)  y = Exp(t)", "t = T120(x)  y = Resize<axes=[2]>(t, , , length)"]
)
def test_nothing_moves_without_a_proved_gain(body):
    assert not check(model("float[100,4,5] x, int64[1] length", body)).fired


def test_nodes_keep_their_names_and_tensors_only_with_their_layout():
    body = """[abs] a = Abs(x)  [in] t = T120(a)  [exp] e = Exp(t)  [out] back = T201(e)  [neg] n = Neg(back)
        [other] u = T102(n)  y = MatMul(u, w)"""
    graph = check(model("float[3,4,5] x, float[5,2] w", body)).model.graph
    outputs = {node.name: node.output[0] for node in graph.node}
    assert outputs == {"abs": "a", "exp": "back", "neg": "n", "other": "u", "": "y"}


@pytest.mark.parametrize(("last", "transposes"), [("Floor", 2), ("Abs", 0)])
def test_a_sum_in_front_of_a_floor_keeps_its_order(last, transposes):
    body = f"t = T120(x)  s = Softmax(t)  f = {last}(s)  e = Exp(f)  y = T201(e)"
    assert check(model("float[3,4,5] x", body)).ops["Transpose"] == transposes


@pytest.mark.parametrize(("rows", "is_shared", "transposes"), [(10, True, 0), (200, False, 0), (200, True, 2)])
def test_a_shared_constant_is_copied_within_the_growth_limit(rows, is_shared, transposes):
    body = "t = T10(x)  a = Add(t, w)  y = T10(a)  " + ("z = MatMul(x, w)" if is_shared else "z = Abs(x)")
    original = parse(
        f"g (float[{rows},{rows}] x) => (float[{rows},{rows}] y, float[{rows},{rows}] z) {{ {body} }}".replace(
            "T10", "Transpose"
        )
    )
    weight = np.random.default_rng(0).standard_normal((rows, rows), np.float32)
    original.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    assert check(original).ops["Transpose"] == transposes


def test_an_overridable_initializer_is_no_constant():
    original = model("float[3,2] x, float[2,3] w", "t = T10(x)  a = Add(t, w)  y = T10(a)")
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2, 3), np.float32), "w"))
    assert check(original).ops == {"Transpose": 1, "Add": 1}


def test_subgraphs_are_solved_and_keep_what_they_capture():
    body = """t = T120(x)  a = Abs(t)  b = T201(a)  y = If(c) <
        then_branch = yes () => (float[3,4,5] p) { u = T210(b)  e = Exp(u)  p = T210(e) },
        else_branch = no () => (float[3,4,5] q) { q = Neg(b) }>"""
    assert check(model("float[3,4,5] x, bool c", body)).ops == {"Abs": 1, "If": 1, "Exp": 1, "Neg": 1}


def unit(y, op, x, scale="s"):
    return f" {y}d = DequantizeLinear({x}, s)  {y}f = {op}({y}d)  {y} = QuantizeLinear({y}f, {scale}) "


@pytest.mark.parametrize(
    ("body", "outputs", "left"),
    [
        (unit("t", "T120", "x") + unit("y", "T201", "t"), "y", {"Identity": 1}),
        (
            unit("t", "T120", "x") + unit("a", "Tanh", "t") + unit("y", "T201", "a") + unit("z", "Exp", "y"),
            "y, z",
            {"DequantizeLinear": 2, "Tanh": 1, "Exp": 1, "QuantizeLinear": 2},
        ),
        # The second Transpose requantizes, and that stays.
        (
            unit("t", "T120", "x") + unit("a", "Tanh", "t") + unit("y", "T201", "a", "coarse"),
            "y",
            {"DequantizeLinear": 2, "Tanh": 1, "QuantizeLinear": 2},
        ),
    ],
)
def test_a_unit_vanishes_whole(body, outputs, left):
    original = model("uint8[3,4,5] x", body, outputs, "float s = {0.01}, float coarse = {0.07}")
    assert check(original, level=1).ops == left


def test_a_deep_region_is_solved_at_once():
    body = "  ".join(f"t{i} = T120(v{i})  a{i} = Sin(t{i})  v{i + 1} = T201(a{i})" for i in range(1200))
    outcome = rewrite(model("float[3,4,5] v0", body, "v1200"), only=["choose_layouts"])
    assert (outcome.ops, outcome.fired) == ({"Sin": 1200}, {"choose_layouts": 1})
