"""The oracle for lossy rules sees a rule that loses meaning."""

from unittest import mock

import pytest

from tests.fuzz import lossy, networks
from tests.fuzz.cases import Case
from tests.targets.models import LAYER_NORM, model
from tests.targets.test_qnn import with_clamp

BROKEN = {
    "targets.qnn_htp.norms.require_no_clamp": (with_clamp(LAYER_NORM, "n", "Clip({}, minus, one)"), [], ["n"]),
    "targets.qnn_htp.islands.require_small_effect": ("p = Mul(x, x) e = Add(p, tiny) y = Log(e)", ["p", "e"], []),
}


@pytest.mark.parametrize("guard", BROKEN)
def test_a_rule_without_its_guard_is_caught(guard):
    body, in_float, dropped = BROKEN[guard]
    recipe = {"code_type": "uint8", "seed": 1, "in_float": in_float, "dropped": dropped, "masked": []}
    case = Case(model(body, constants=networks.CONSTANTS), {"target": "qnn-htp", "soc": "QCS6490", "quantize": recipe})
    assert not lossy.examine(case).fault
    with mock.patch(f"onnx_hone.{guard}"):
        assert lossy.examine(case).fault == "far from the float network"
