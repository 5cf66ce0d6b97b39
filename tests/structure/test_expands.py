import pytest

from tests.structure.cases import assert_leaves


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Expand", "n = Shape<end=1>(x); t = Concat<axis=0>(n, [3]); y = Expand(x, t)"),
        ("Shape Expand", "t = Shape(z); y = Expand([1.0,2.0,3.0], t)"),
        ("Expand", "a = Expand(x, [1,3]); y = Expand(a, [2,1,1])"),
        ("Shape Expand", "a = Expand([1.0], [3]); t = Shape(z); y = Expand(a, t)"),
        ("Sub", "a = Expand(x, [1,3]); y = Sub(z, a)"),
        ("Expand Sub", "a = Expand(x, [2,1,3]); y = Sub(z, a)"),
        ("Expand Sub", "a = Expand(x, [1,1,3]); y = Sub(z, a)"),
        ("Max", "t = Shape(z); a = ConstantOfShape<value=float[1] {2}>(t); y = Max(z, a)"),
        ("Exp Sub", "a = Expand(x, [1,3]); e = Exp(a); y = Sub(z, e)"),
        ("Expand PRelu", "a = Expand(x, [1,3]); y = PRelu(a, z)"),
    ],
)
def test_expands(left, body):
    assert_leaves(left, "float[N,1] x, float[N,3] z", body)


def test_another_free_size_may_be_one():
    body = "t = Shape(z); a = Expand(x, t); y = Sub(w, a)"
    assert_leaves("Shape Expand Sub", "float[1] x, float[N] z, float[M] w", body)
