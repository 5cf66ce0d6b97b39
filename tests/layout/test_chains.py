import pytest

from tests.layout.graphs import model
from tests.support import check


@pytest.mark.parametrize(
    ("sizes", "body", "transposes", "reshapes"),
    [
        ("2,5,3,4", "a = T0213(x)  b = Reshape(a, [6,5,4])  c = T021(b)  y = Reshape(c, [2,3,4,5])", 1, 0),
        ("N,5,3,4", "a = T0213(x)  b = Reshape(a, [-1,5,4])  c = T021(b)  y = Reshape(c, [-1,3,4,5])", 1, 0),
        ("5,2,12", "a = T102(x)  b = Reshape(a, [2,5,3,4])  y = T0213(b)", 1, 1),
        ("1,3,4,5", "a = Reshape(x, [1,3,20])  b = T021(a)  y = Reshape(b, [1,4,5,3])", 1, 0),
        ("N,3,4,5", "a = T0231(x)  b = Reshape(a, [0,20,3])  y = T021(b)", 0, 1),
        ("1,3,4", "a = T021(x)  y = Reshape(a, [4,1,3])", 1, 0),
        # Windows, and back.
        (
            "1,4,6,5",
            """a = Reshape(x, [1,2,2,2,3,5])  b = T013245(a)  c = Reshape(b, [4,6,5])
            d = Reshape(c, [1,2,2,2,3,5])  e = T013245(d)  y = Reshape(e, [1,24,5])""",
            0,
            1,
        ),
        # The second Transpose cuts across the first one's axes.
        ("2,3", "a = T10(x)  b = Reshape(a, [2,3])  y = T10(b)", 2, 1),
        # One Transpose would need rank 4.
        ("4,9,5", "a = T210(x)  b = Reshape(a, [15,3,4])  y = T021(b)", 2, 1),
        ("N,5,12", "a = Reshape(x, [0,5,3,4])  b = T0213(a)  y = Reshape(b, [-1,5,4])", 1, 2),
    ],
)
def test_chains(sizes, body, transposes, reshapes):
    ops = check(model(f"float[{sizes}] x", body)).ops
    assert (ops["Transpose"], ops["Reshape"]) == (transposes, reshapes)


def test_a_shared_transpose_is_bypassed_only_for_a_gain():
    body = "a = T102(x)  b = Reshape(a, [2,5,3,4])  y = T0213(b)  c = Reshape(a, [2,5,3,4,1])  z = T10234(c)"
    outcome = check(model("float[5,2,12] x", body, "a, y, z"))
    assert outcome.ops == {"Transpose": 2, "Reshape": 2}


def test_a_quantized_chain_stays_units():
    body = """d = DequantizeLinear(x, s)  a = T102(d)  b = Reshape(a, [2,5,3,4])  c = T0213(b)
        y = QuantizeLinear(c, s)"""
    outcome = check(model("uint8[5,2,12] x", body, constants="float s = {0.1}"))
    assert outcome.ops == {"Transpose": 1, "Reshape": 1, "DequantizeLinear": 2, "QuantizeLinear": 2}
