import pytest

from tests.structure.cases import assert_leaves

X = "float[N,1,4,4] x"


@pytest.mark.parametrize(
    "body",
    [
        "a = Identity(x)",
        "a = Dropout(x, #0.5)",
        "a, mask = Dropout(x)",
        "a = Reshape(x, [0,1,-1,4])",
        "a = Expand(x, [1,4])",
        "a = Tile(x, [1,1,1,1])",
        "a = Slice(x, [0,-9], [END,4], [0,-1])",
        "a = Slice(x, [-1], [-END], [1], [-1])",
        "a = Pad(x, [0,0,0,0,0,0,0,0])",
        'a = Resize<mode="linear">(x, , [1.0,1.0,1.0,1.0])',
        "s = Shape(x); a = Resize(x, , , s)",
        "a = Concat<axis=0>(x)",
        "a = Split<num_outputs=1>(x)",
        "e = Slice(x, [2], [2], [2]); a = Concat<axis=-2>(e, x, e)",
        "a = ReduceSum(x, [1])",
    ],
)
def test_goes(body):
    assert_leaves("Exp", X, f"{body}; y = Exp(a)")


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Expand", "y = Expand(x, [1,1,1,1,1])"),
        ("Tile", "y = Tile(x, [2,1,1,1])"),
        ("Slice", "y = Slice(x, [-1], [-END], [2], [-1])"),
        ("Slice", "y = Slice(x, [0], [5], [0])"),
        ("Pad", "y = Pad(x, [0,0,0,1,0,0,0,-1])"),
        ("Resize", 'y = Resize<mode="linear">(x, , [1.0,1.0,1.2,1.0])'),
        ("Resize", 'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">'
                   "(x, [0.0,0.0,0.0,0.5,1.0,1.0,1.0,1.0], [1.0,1.0,1.0,1.0])"),
        ("ReduceSum", "y = ReduceSum(x, [0])"),
        ("ReduceL2", "y = ReduceL2(x, [1])"),
        ("Identity", "y = Identity(x)"),
    ],
)  # fmt: skip
def test_stays(left, body):
    assert_leaves(left, X, body)


def test_dropout_mask_is_all_true():
    assert_leaves("Exp", "float[2,3] x", "a, mask = Dropout(x); y = Exp(a)", "y, mask")


def test_dropout_mask_of_an_old_opset_stays():
    assert_leaves("Dropout", "float[2,3] x", "y, mask = Dropout(x)", "y, mask", opset=11)


def test_concat_keeps_an_input_that_is_empty_along_another_axis():
    assert_leaves("Concat", "float[0,2] a, float[0,3] b", "y = Concat<axis=1>(a, b)")


def test_whole_slice_of_unknown_rank():
    body = "a = Squeeze(x); b = Slice(a, [0], [END], [-1]); y = Exp(b)"
    assert_leaves("Squeeze Exp", "float[N,3] x", body)
