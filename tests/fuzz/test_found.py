"""The smallest model for each kind of fault that the fuzzer or the standard's cases have shown."""

from tests.support import parse, rewrite


def test_an_input_that_is_an_output_keeps_its_declaration():
    model = parse("g (float[N] x) => (float[3] x, int64[1] y) { y = Shape(x) }")
    outcome = rewrite(model)
    assert outcome.model.graph.input == model.graph.input
    assert outcome.ops == {"Shape": 1}
