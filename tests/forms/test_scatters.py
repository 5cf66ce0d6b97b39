import numpy as np
import pytest

from tests.forms.support import assert_goes, assert_stays, model_of
from tests.support import check


def text(sizes):
    return ",".join(map(str, sizes))


def scatter_nd(sizes, indices, reduction="none"):
    indices = np.array(indices, np.int64)
    updates = (*indices.shape[:-1], *sizes[indices.shape[-1] :])
    signature = f"(float[{text(sizes)}] x, float[{text(updates)}] u) => (float[] y)".replace("float[] u", "float u")
    return model_of(signature, f'y = ScatterND<reduction="{reduction}">(x, i, u)', i=indices)


def scatter_elements(sizes, indices, axis, reduction="none"):
    signature = f"(float[{text(sizes)}] x, float[{text(np.shape(indices))}] u) => (float[] y)"
    body = f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u)'
    return model_of(signature, body, i=np.array(indices, np.int64))


def grid(*places):
    return np.stack(np.meshgrid(*places, indexing="ij"), -1)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
@pytest.mark.parametrize(
    ("sizes", "indices"),
    [
        ((2, 6), grid([0, 1], [1, 3, 5])), ((4, 6, "N"), grid([3, 1], [0, 2])), ((5, "N"), [[-1], [0], [2]]),
        ((3, 3), [[0, 1], [2, -1], [1, 0]]), ((3, "N"), [[1], [-2], [0], [1]]), ((2, 2), grid([0, 1], [0, 1])),
        ((3, 2), [2, 1]), ((3, 2), np.zeros((0, 1))), ((3,), [[-1], [0], [1]]),
    ],
)  # fmt: skip
def test_scatter_nd(sizes, indices, reduction):
    assert_goes("ScatterND", scatter_nd(sizes, indices, reduction), hard=[np.inf] if reduction == "max" else [np.nan])


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("sizes", "indices", "axis"),
    [
        ((2, 5), [[0, 2], [0, 2]], 1), ((2, 5), [[4, 0, -2], [4, 0, -2]], -1), ((3, 3), [[1, 0], [2, -1]], 0),
        ((2, 3), [[1, 1], [0, 2]], 1), ((3, 4), [[0, 2]], 1),
    ],
)  # fmt: skip
def test_scatter_elements(sizes, indices, axis, reduction):
    assert_goes("ScatterElements", scatter_elements(sizes, indices, axis, reduction))


def test_every_other_column_of_free_rows():
    body = """s = Shape(u)  n = Gather(s, zero)  r = Range(zero, n, one)  c = Unsqueeze(r, last)
        rows = Expand(c, s)  columns = Expand(even, s)  a = Unsqueeze(rows, last)  b = Unsqueeze(columns, last)
        i = Concat<axis=-1>(a, b)  y = ScatterND(x, i, u)  z = ScatterElements<axis=1>(x, columns, u)"""
    signature = "(float[N,4] x, float[N,2] u) => (float[] y, float[] z)"
    outcome = assert_goes("ScatterND ScatterElements", model_of(signature, body, zero=0, one=1, last=[-1], even=[0, 2]))
    assert outcome.ops == {"Concat": 1, "Gather": 1, "Identity": 1}


@pytest.mark.parametrize("indices", [[[0], [-1], [0]], [[1]], grid([-1, 0], [2, 0])])
def test_constant_places_on_an_axis_of_free_size(indices):
    assert_goes("ScatterND", scatter_nd(("N", 3), indices))


@pytest.mark.parametrize("places", [[2, -3], [1, -2]])
@pytest.mark.parametrize(
    "body",
    [
        """r = Expand(rows, sizes)  c = Expand(p, sizes)  a = Unsqueeze(r, last)  b = Unsqueeze(c, last)
        i = Concat<axis=-1>(a, b)  y = ScatterND(x, i, u)""",
        "i = Expand(p, sizes)  y = ScatterElements<axis=1>(x, i, u)",
    ],
)
def test_a_computed_list_of_places(body, places):
    signature = "(float[2,3] x, float[2,2] u, int64[2] p) => (float[] y)"
    model = model_of(signature, body, rows=[[1], [0]], sizes=[2, 2], last=[-1])
    assert_goes("ScatterND ScatterElements", model, feeds={"p": np.int64(places)})


def test_a_slice_becomes_a_concat_by_default():
    assert check(scatter_nd((2, 4), grid([0, 1], [2, 3]))).ops == {"Slice": 1, "Concat": 1}


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (model_of("(float[4,4] x, int64[2,2] i, float[2] u) => (float[] y)", "y = ScatterND(x, i, u)"), "are computed"),
        (scatter_nd(("N", 2), [[0], [2]], "add"), "an axis of free size"),
        (scatter_nd((3,), [[0], [5]]), "out of range"),
        (scatter_nd((3,), [[0]] * 17, "add"), "more than 16 times"),
    ],
)
def test_scatters_that_stay(model, reason):
    assert_stays("ScatterND", model, reason)


POSITIONS = "m = Greater(k, zero)  n = NonZero(m)  i = Transpose(n)"
COUNT = "l = Reshape(m, flat)  ones = Cast<to=7>(l)  s = ReduceSum(ones)"
CONSTANTS = {"three": [3], "zero": np.float32(0), "flat": [-1], "start": [0], "row": np.float32([1, 2, 3])}


def masked(body, sizes="N,M", mask="N,M", kind="float", positions=POSITIONS):
    signature = f"({kind}[{sizes}] x, {kind}[{sizes}] d, float[{mask}] k) => ({kind}[] y)"
    return model_of(signature, f"{positions}  {body}", **CONSTANTS)


@pytest.mark.parametrize(
    "model",
    [
        masked("g = GatherND(x, i)  h = GatherND(d, i)  e = Log(g)  s = Mul(e, h)  y = ScatterND(d, i, s)"),
        masked("g = GatherND(x, i)  e = Add(g, row)  y = ScatterND(d, i, e)", "N,3", "N"),
        masked("s = Shape(n)  y = Cast<to=1>(s)"),
        masked("s = Shape<end=1>(i)  e = Expand(zero, s)  y = ScatterND(d, i, e)"),
        masked("s = Shape<end=1>(i)  e = ConstantOfShape(s)  y = ScatterND(d, i, e)"),
        masked("g = GatherND(x, i)  y = ScatterND(d, i, g)", positions="n = NonZero(k)  i = Transpose(n)"),
        masked("g = GatherND(x, i)  e = Not(g)  y = ScatterND(d, i, e)", kind="bool"),
        # As PyTorch writes it.
        masked("""g = GatherND(x, i)  e = Exp(g)  w = Shape(d)  b = Expand(m, w)  o = NonZero(b)  j = Transpose(o)
            f = Reshape(e, flat)  s = Shape<end=1>(j)  u = Slice(f, start, s, start)  y = ScatterND(d, j, u)""",
            "2,3", "2,3"),
        # As its newer exporter does, for elements and for rows.
        masked(f"g = GatherND(x, i)  e = Exp(g)  {COUNT}  u = Expand(e, s)  y = ScatterND(d, i, u)"),
        masked(f"""g = GatherND(x, i)  e = Exp(g)  {COUNT}  t = Concat<axis=0>(s, three)  r = Expand(e, t)
            c = Unsqueeze(m, flat)  b = Expand(c, three)  o = NonZero(b)  j = Transpose(o)  u = Reshape(r, flat)
            y = ScatterND(d, j, u)""", "N,3", "N"),
    ],
)  # fmt: skip
def test_a_masked_assignment_has_no_sizes_that_depend_on_data(model):
    outcome = assert_goes("NonZero", model)
    assert outcome.ops.keys().isdisjoint({"Compress", "CumSum", "GatherND", "ScatterND"}), outcome


@pytest.mark.parametrize(
    "model",
    [
        masked("g = GatherND(x, i)  e = Softmax(g)  y = ScatterND(d, i, e)"),
        masked("g = GatherND(x, i)  t = ReduceSum(g)  e = Div(g, t)  y = ScatterND(d, i, e)"),
        masked("g = GatherND(x, i)  h = GatherND(d, i)  e = Div(g, h)  y = ScatterND(d, i, e)", kind="int64"),
        masked("y = GatherND(x, i)"),
        masked("y = GatherND(x, i)", "N,3", "N"),
        masked("j = Reshape(i, flat)  y = Gather<axis=1>(x, j)", "2,N", "N"),
    ],
)
def test_a_read_that_is_needed_for_itself_becomes_a_compress(model):
    assert assert_goes("NonZero", model).ops["Compress"]


def test_updates_that_are_cut_to_the_mask_have_no_size_that_depends_on_data():
    body = "f = Reshape(x, flat)  s = Shape<end=1>(i)  u = Slice(f, start, s, start)  y = ScatterND(d, i, u)"
    assert assert_goes("NonZero", masked(body)).ops.keys().isdisjoint({"Compress", "ReduceSum"})


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (masked("y = Cast<to=1>(i)"), "no ScatterND assigns"),
        (masked("y = GatherND(x, i)", "4,4", "2,2"), "sizes of the tensor"),
        (masked("j = Reshape(i, flat)  y = Gather(x, j)", "4,4", "2,2"), "as long as the gathered axis"),
        (masked('g = GatherND(x, i)  y = ScatterND<reduction="add">(d, i, g)'), "has a reduction"),
    ],
)
def test_positions_that_stay(model, reason):
    assert_stays("NonZero", model, reason)
