"""Bad input gets status 2 and one message that names the file and the cause."""

import numpy as np
import onnx
import pytest

from tests.command import refused, saved, with_weights
from tests.support import parse

TEXT = "m (float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }"


def weighted():
    return with_weights(TEXT, w=np.ones((64, 64), np.float32))


def nested(depth):
    body = "y0 = Abs(x)"
    for i in range(depth):
        branches = (
            f"then_branch = t () => (float y{i}) {{ {body} }}, else_branch = e () => (float z{i}) {{ z{i} = Neg(x) }}"
        )
        body = f"y{i + 1} = If(c) <{branches}>"
    return f'<ir_version: 10, opset_import: ["" : 21]> m (bool c, float x) => (float y{depth}) {{ {body} }}'


def declaring(*dims):
    model = parse(TEXT)
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=dims)
    return model.SerializeToString()


def serialized(body):
    return parse(f"m (float[2] x) => (float[2] y) {{ {body} }}").SerializeToString()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (weighted().SerializeToString()[:5000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"PK\x03\x04" + bytes(40), "PyTorch"),
        (b"\x80\x02}q\x00.", "PyTorch"),
        (b"\x14\x00\x00\x00ORTM" + bytes(40), ".ort"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"hello, world", "not an ONNX model"),
        (serialized("[p] a = Add(x, y) [q] y = Neg(a)"), "cycle, through node"),
        (serialized("y = Add(x, ghost)"), "'ghost', which nothing makes"),
        (serialized("z = Neg(x)"), "output 'y'"),
        (serialized("y = Neg(x) y = Abs(x)"), "'y'"),
        (serialized("y = Add(x)"), "has 1 input,"),
        (serialized("y = Cast(x)"), "attribute 'to'"),
        (serialized("y = Softmax<axis = 1.5>(x)"), "wrong type"),
        (declaring(2**20, 2**20), "does not fit its shape"),
        (declaring(-1, 4), "negative size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(contents, cause, tmp_path):
    source, out = tmp_path / "model.onnx", tmp_path / "out.onnx"
    if contents is not None:
        source.write_bytes(contents)
    message = refused("optimize", source, out)
    assert cause in message and str(source) in message
    assert {path.name for path in tmp_path.iterdir()} <= {"model.onnx"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(nested(40), "nested too deeply"), (nested(5000), "nested too deeply"), ("m (float x) =>", "not valid ONNX text")],
    ids=["40", "5000", "syntax"],
)
def test_bad_text(text, cause, tmp_path):
    (tmp_path / "m.onnxtxt").write_text(text, encoding="utf-8")
    assert cause in refused("optimize", tmp_path / "m.onnxtxt", tmp_path / "out.onnx")


@pytest.fixture
def external(tmp_path):
    (tmp_path / "in").mkdir()
    return saved(weighted(), tmp_path / "in" / "m.onnx", save_as_external_data=True, location="m.data")


def test_missing_external_data(external):
    external.with_name("m.data").unlink()
    assert "'m.data' is missing" in refused("inspect", external)


def test_truncated_external_data(external):
    external.with_name("m.data").write_bytes(bytes(100))
    assert "truncated" in refused("inspect", external)


@pytest.mark.parametrize("location", ["../m.data", "..\\m.data", "ABSOLUTE", "C:m.data", "LINK"])
def test_external_data_outside_the_folder(location, external, tmp_path, monkeypatch):
    outside = external.with_name("m.data").rename(tmp_path / "m.data")
    if location == "LINK":
        external.with_name(location).symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(outside) if location == "ABSOLUTE" else location
    external.write_bytes(model.SerializeToString())
    monkeypatch.chdir(external.parent)
    assert "outside the model's folder" in refused("inspect", external.name)


@pytest.mark.parametrize(("out", "cause"), [("absent/out.onnx", "does not exist"), ("in", "it is a folder")])
def test_output_that_cannot_be_written(out, cause, external, tmp_path):
    assert cause in refused("optimize", external, tmp_path / out)


def test_the_inputs_data_is_not_overwritten(external):
    assert "needs this file" in refused("optimize", external, external.with_name("out.onnx"), "--data-file", "m.data")
    assert "needs this file" in refused("optimize", external, external.with_name("m.data"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dim batch", "NAME=8"),
        ("--level 3", "--level"),
        ("--skip div_mull", "Did you mean 'div_mul'"),
        ("--target tpu", "qnn-htp"),
        ("--require-npu", "needs an NPU"),
        ("--compile", "no compiler"),
        ("--no-verify --strict", "contradicts"),
        ("--embed --data-file w.bin", "contradict"),
        ("--data-file ../w.bin", "plain file name"),
        ("--custom-ops absent.so", "absent.so"),
    ],
)
def test_bad_usage(flags, cause, external):
    assert cause in refused("optimize", external, external.with_name("out.onnx"), *flags.split())
