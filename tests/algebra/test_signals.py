import pytest

from tests.algebra.text import leaves, model

LIFTED = "Unsqueeze Conv Squeeze"
W = "float[16,16,3] w"


@pytest.mark.parametrize(
    ("x", "body", "constants", "expected"),
    [
        ("float[n,16,m] x", "y = Conv<pads=[1,2]>(x, w)", W, LIFTED),
        ("float[n,16,80] x", "y = Conv<strides=[2], dilations=[3], kernel_shape=[3]>(x, w)", W, LIFTED),
        ("float[1,16,65] x", 'y = Conv<auto_pad="SAME_LOWER", strides=[2]>(x, w, b)', W + ", float[16] b", LIFTED),
        ("float[1,32,40] x", "y = Conv<group=2>(x, w)", "float[32,16,3] w", LIFTED),
        ("float[1,16,40] x", "y = Conv<group=16>(x, w)", "float[16,1,5] w", LIFTED),
        ("float[1,16,40] x", "c = Conv(x, w) t = Abs(c) y = Conv(t, w)", W, LIFTED + " Abs Conv"),
        ("float[1,8,40] x", "y = Conv<group=8>(x, w)", "float[8,1,5] w", None),
        ("float[1,16,8] x", "y = Conv(x, w)", W, None),
        ("float[1,16,40] x", "y = Conv(x, w)", "float[16,16,1] w", None),
        ("float[1,12,40] x", "y = Conv(x, w)", "float[16,12,3] w", None),
        ("float[1,32,40] x", "y = Conv<group=2>(x, w)", W, None),
        ("float16[1,16,40] x", "y = Conv(x, w)", "float16[16,16,3] w", None),
        ("float[1,16,40] x, " + W, "y = Conv(x, w)", "", None),
        ("float[1,16,40] x", "c = Conv(x, w) y = Floor(c)", W, None),
    ],
)
def test_a_conv_over_one_axis_gets_a_second(x, body, constants, expected):
    leaves(model(x, body, constants), expected)


@pytest.mark.parametrize("opset", [7, 11])
def test_in_old_opsets(opset):
    leaves(model("float[1,16,40] x", "y = Conv(x, w)", W, opset), LIFTED)


def test_an_npu_gets_the_conv_as_it_is():
    leaves(model("float[1,16,40] x", "y = Conv(x, w)", W), None, target="qnn-htp")


def test_in_a_branch():
    branches = "then_branch = t () => (a) { a = Conv<pads=[1,1]>(x, w) }, else_branch = e () => (b) { b = Abs(x) }"
    leaves(model("float[1,16,m] x, bool c", f"y = If<{branches}>(c)", W), LIFTED + " If Abs")
