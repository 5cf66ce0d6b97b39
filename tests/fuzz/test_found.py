"""The smallest model for each kind of fault that the fuzzer or the standard's cases have shown."""

from tests.support import check, parse, rewrite


def test_an_input_that_is_an_output_keeps_its_declaration():
    model = parse("g (float[N] x) => (float[3] x, int64[1] y) { y = Shape(x) }")
    outcome = rewrite(model)
    assert outcome.model.graph.input == model.graph.input
    assert outcome.ops == {"Shape": 1}


def test_a_constant_node_holds_only_floats_before_opset_9():
    outcome = check("g (float[2] x) => (bool[2] y) <bool[2] c = {0, 1}> { y = Not(c) }", opset=8)
    assert outcome.ops == {"Identity": 1}
