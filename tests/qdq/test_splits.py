import pytest

from tests.support import check

Q, DQ = "QuantizeLinear", "DequantizeLinear"


def split(outputs, last=""):
    return f"""g (uint8[N,6] x) => ({outputs}) <float s = {{0.1}}, uint8 z = {{3}}, int64[3] sizes = {{1, 2, 3}}> {{
        d = {DQ}(x, s, z)  a, b, c = Split<axis=1>(d, sizes)  qb = {Q}(b, s, z)  qc = {Q}(c, s, z)  {last}
    }}"""


@pytest.mark.parametrize("last", ["", f"unread = {Q}(a, s, z)"])
def test_a_quantized_split_with_an_unread_part_becomes_slices(last):
    assert check(split("uint8[N,2] qb, uint8[N,3] qc", last)).ops == {DQ: 1, "Slice": 2, Q: 2}


def test_a_split_whose_parts_are_all_read_stays():
    assert check(split("uint8[N,1] qa, uint8[N,2] qb, uint8[N,3] qc", f"qa = {Q}(a, s, z)")).ops["Split"] == 1


def test_a_float_split_stays():
    text = "g (float[N,6] x) => (float[N,2] b, float[N,2] c) { a, b, c = Split<axis=1, num_outputs=3>(x) }"
    assert check(text).ops == {"Split": 1}
