import pytest

from tests.support import check


@pytest.mark.parametrize(
    ("sizes", "body", "result", "left"),
    [
        ("2,3,4", "y = Transpose<perm=[0,1,2]>(r)", "2,3,4", {}),
        ("2,3,4", "t = Transpose(r)  y = Transpose(t)", "2,3,4", {}),
        ("2,N,4", "t = Transpose<perm=[1,2,0]>(r)  y = Transpose<perm=[2,0,1]>(t)", "2,N,4", {}),
        ("2,3,4", "t = Transpose<perm=[1,2,0]>(r)  y = Transpose<perm=[0,2,1]>(t)", "3,2,4", {"Transpose": 1}),
        ("1,1,4", "y = Transpose<perm=[1,0,2]>(r)", "1,1,4", {}),
        ("N,3,1,1", "y = Transpose<perm=[0,2,3,1]>(r)", "N,1,1,3", {"Reshape": 1}),
        ("1,N,4", "y = Transpose<perm=[1,0,2]>(r)", "N,1,4", {"Reshape": 1}),
        ("N,3,4", "y = Transpose<perm=[1,0,2]>(r)", "3,N,4", {"Transpose": 1}),
        ("3,3", "y = Transpose(r)", "3,3", {"Transpose": 1}),
    ],
)
def test_transposes(sizes, body, result, left):
    outcome = check(f"g (float[{sizes}] x) => (float[{result}] y) {{ r = Relu(x)  {body} }}")
    assert outcome.ops == {"Relu": 1, **left}


@pytest.mark.parametrize(("scale", "left"), [("s", 1), ("coarse", 2)])
def test_units_merge_unless_the_pair_between_them_rounds(scale, left):
    outcome = check(
        f"""g (uint8[2,3,4] x) => (uint8[3,2,4] y) <float s = {{0.1}}, float coarse = {{0.7}}> {{
        d = DequantizeLinear(x, s)  t = Transpose<perm=[1,2,0]>(d)  q = QuantizeLinear(t, {scale})
        e = DequantizeLinear(q, {scale})  u = Transpose<perm=[0,2,1]>(e)  y = QuantizeLinear(u, s) }}""",
        only=["merge_transposes"],
    )
    assert outcome.ops["Transpose"] == left
