import numpy as np
import pytest

from tests.structure.cases import assert_leaves

PAIR = "s = SequenceConstruct(x, z)"


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Exp", f"{PAIR}; a = SequenceAt(s, #-1); y = Exp(a)"),
        ("SequenceConstruct SequenceAt", f"{PAIR}; y = SequenceAt(s, i)"),
        ("", f"{PAIR}; y = SequenceLength(s)"),
        ("Concat", f"{PAIR}; t = SequenceInsert(s, x, #-1); y = ConcatFromSequence<axis=1>(t)"),
        ("Exp", f"{PAIR}; t = SequenceErase(s, #0); a = SequenceAt(t, #0); y = Exp(a)"),
        ("Unsqueeze Unsqueeze Concat", f"{PAIR}; y = ConcatFromSequence<axis=-1, new_axis=1>(s)"),
        ("Concat", "e = SequenceEmpty(); s = SequenceInsert(e, x); t = SequenceInsert(s, z); "
                   "y = ConcatFromSequence<axis=0>(t)"),
        ("Slice", "s = SplitToSequence<axis=1>(x, #2); y = SequenceAt(s, #-1)"),
        ("Split Sub", "s = SplitToSequence<axis=1>(x, [4,1]); a = SequenceAt(s, #0); b = SequenceAt(s, #1); "
                      "y = Sub(a, b)"),
        ("Gather", "s = SplitToSequence<keepdims=0>(x); y = SequenceAt(s, i)"),
        ("SplitToSequence SequenceAt", "s = SplitToSequence(x, #2); y = SequenceAt(s, #-1)"),
        ("", "s = SplitToSequence<axis=1>(x, #2); y = SequenceLength(s)"),
        ("Exp", "s = SplitToSequence<keepdims=0>(x); a = ConcatFromSequence<axis=0, new_axis=1>(s); y = Exp(a)"),
        ("SplitToSequence ConcatFromSequence", "s = SplitToSequence<keepdims=0>(x); y = ConcatFromSequence<axis=0>(s)"),
        ("SplitToSequence ConcatFromSequence", "s = SplitToSequence(x); y = ConcatFromSequence<axis=1>(s)"),
    ],
)  # fmt: skip
def test_sequences(left, body):
    assert_leaves(left, "float[N,5] x, float[N,5] z, int64 i", body, feeds={"i": np.array(1)})
