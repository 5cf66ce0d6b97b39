import numpy as np
import pytest

from tests.support import assert_close, check, parse, run

HARD = np.float32([np.nan, np.inf, -np.inf, -1, 0, 3e38])


def left_of(body):
    model = parse(
        f"m (float[N] x) => (float[] y) <float zero = {{0}}, float one = {{1}}, float two = {{2}}> {{ {body} }}"
    )
    outcome = check(model)
    assert_close(run(model, {"x": HARD})[0], run(outcome.model, {"x": HARD})[0])
    return sum(outcome.ops[name] for name in ("Clip", "Max", "Min", "Relu"))


@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(x)  y = Relu(a)",
        "s = Mul(x, x)  m = ReduceMean(s)  e = Add(m, one)  y = Max(e, zero)",
        "s = Pow(x, two)  t = Transpose(s)  y = Max(zero, t)",
        "s = Sigmoid(x)  y = Min(s, two)",
        "t = Tanh(x)  a = Abs(t)  y = Clip(a, zero, two)",
    ],
)
def test_a_clamp_that_nothing_reaches_goes(body):
    assert left_of(body) == 0


@pytest.mark.parametrize(
    "body",
    [
        "t = Tanh(x)  y = Relu(t)",
        "a = Abs(x)  s = Add(a, x)  y = Relu(s)",
        "a = Abs(x)  y = Clip(a, zero)",  # It makes infinity finite.
        "r = Sqrt(x)  y = Max(r, zero)",  # On some back ends it takes the NaN of a negative x away.
        "s = Sigmoid(x)  i = Cast<to=7>(s)  z = Cast<to=7>(zero)  m = Max(i, z)  y = Cast<to=1>(m)",
    ],
)
def test_a_clamp_that_may_act_stays(body):
    assert left_of(body) == 1
