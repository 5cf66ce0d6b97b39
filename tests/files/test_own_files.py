"""No file that a run reads is harmed, and what it writes reads back."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_hone
from tests.command import hone, refused, saved, with_weights
from tests.support import parse

FAULTS = Path(__file__).parents[1] / "faults"
TEXT = "m (float[2000] x) => (float[2000] y) { a = Max(x, w) y = Min(a, v) }"


def external(folder, name, location=None):
    model = with_weights(TEXT, w=np.arange(2000, dtype=np.float32), v=np.full(2000, 900, np.float32))
    return saved(model, folder / name, save_as_external_data=True, location=location or f"{name}.data")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "optimize in.onnx out.onnx --html in.onnx.data",
        "optimize in.onnx out.onnx --html in.onnx",
        "optimize in.onnx out.onnx --html out.onnx",
        "optimize in.onnx out.onnx --html OUT.onnx.data",
        "optimize in.onnx out.onnx --data-file out.onnx",
        "optimize in.onnx out.onnx --sample s/a.npz --html s/a.npz",
        "optimize in.onnx s/a.npz --sample s",
        "optimize in.onnx s/a.npz --sample links",
        "optimize in.onnx ref.onnx --reference ref.onnx",
        "optimize in.onnx out.onnx --reference ref.onnx --data-file ref.onnx.data",
        "optimize in.onnx out.onnx --custom-ops ops.so --data-file ops.so",
        "inspect in.onnx --html in.onnx.data",
        "verify in.onnx ref.onnx --html ref.onnx.data",
    ],
)
def test_a_clash_is_refused_and_nothing_changes(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    external(tmp_path, "in.onnx"), external(tmp_path, "ref.onnx")
    Path("s").mkdir()
    np.savez("s/a.npz", x=np.ones(2000, np.float32))
    Path("links").mkdir()
    Path("links/a.npz").symlink_to("../s/a.npz")
    Path("ops.so").write_bytes(b"library")
    before = contents(tmp_path)
    assert "this file" in refused(*arguments.split())
    assert contents(tmp_path) == before


def test_a_page_that_has_no_place_is_refused_before_the_work(tmp_path):
    path, page = external(tmp_path, "in.onnx"), tmp_path / "typo" / "page.html"
    assert "typo does not exist" in refused("optimize", path, path, "--html", page, "--outputs", "ghost")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_a_private_model_stays_private(tmp_path):
    path = external(tmp_path, "in.onnx")
    path.chmod(0o600)
    assert hone("optimize", path, path).status == 0
    assert {file.stat().st_mode for file in tmp_path.iterdir()} == {0o100600}


def test_the_input_may_be_its_own_output_and_reference(tmp_path):
    path = external(tmp_path, "in.onnx")
    assert hone("optimize", path, path, "--reference", path, "--strict").status == 0
    assert set(contents(tmp_path)) == {"in.onnx", "in.onnx.data"}


def test_saving_spares_the_reference(tmp_path):
    result = onnx_hone.optimize(external(tmp_path, "in.onnx"), reference=external(tmp_path, "r.onnx", "out.onnx.data"))
    with pytest.raises(onnx_hone.HoneError, match="needs this file"):
        result.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("locked", ["out.onnx", "out.onnx.data"])
@pytest.mark.parametrize("has_data_file", [False, True])
def test_a_locked_output_leaves_everything_as_it_was(locked, has_data_file, tmp_path, monkeypatch):
    source, out = external(tmp_path, "in.onnx"), tmp_path / "out.onnx"
    out.write_bytes(b"old model")
    if has_data_file:
        (tmp_path / "out.onnx.data").write_bytes(b"old data")
    before, replace = contents(tmp_path), Path.replace

    def as_on_windows(path, target):
        if tmp_path / locked in (path, target):
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert "Access is denied" in refused("optimize", source, out, "--no-verify")
    assert contents(tmp_path) == before


def test_external_data_starts_on_pages(tmp_path):
    assert hone("optimize", external(tmp_path, "in.onnx"), tmp_path / "out.onnx", "--no-verify").status == 0
    tensors = onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer
    assert sorted(int(e.value) for t in tensors for e in t.external_data if e.key == "offset") == [0, 8192]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_that_are_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    source, out = folder / os.fsdecode(b"\xff.onnx"), folder / os.fsdecode(b"\xfe.onnx")
    source.write_bytes(parse("m (float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }").SerializeToString())
    assert hone("optimize", source, out, "--strict", "--json").report["verification"]["status"] == "passed"
    assert "--data-file" in refused("optimize", external(tmp_path, "in.onnx"), out)
    assert hone("optimize", tmp_path / "in.onnx", out, "--strict", "--data-file", "w.bin").status == 0


def holding(tensor):
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.initializer.append(tensor)
    model.graph.output.append(onnx.helper.make_tensor_value_info("w", tensor.data_type, tensor.dims))
    return model


@pytest.mark.parametrize("kind", sorted(set(onnx.TensorProto.DataType.keys()) - {"UNDEFINED", "STRING"}))
def test_text_reads_back_the_same_or_is_refused(kind, tmp_path):
    array = np.array([1, 0, 1, 1]).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind)))
    source, out = saved(holding(onnx.numpy_helper.from_array(array, "w")), tmp_path / "m.onnx"), tmp_path / "m.onnxtxt"
    ran = hone("optimize", source, out, "--no-verify")
    if ran.status:
        assert ran.status == 2 and "'w'" in ran.err and ".onnx" in ran.err and not out.exists()
        assert kind not in ("FLOAT", "FLOAT16", "DOUBLE", "BOOL", "INT8", "INT64", "UINT16")
    else:
        (read,) = onnx.parser.parse_model(out.read_text(encoding="utf-8")).graph.initializer
        assert onnx.numpy_helper.to_array(read).tobytes() == array.tobytes()


def test_four_bit_weights_are_not_lost_in_text(tmp_path):
    assert "int4 tensor 'w'" in refused(
        "optimize", FAULTS / "int4_as_text.onnxtxt", tmp_path / "o.onnxtxt", "--no-verify"
    )


def test_a_sparse_initializer_is_not_lost_in_text(tmp_path):
    model = parse("m (float[2] x) => (float[2] y) { y = Add(x, w) }")
    parts = onnx.numpy_helper.from_array(np.float32([3]), "w"), onnx.numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2]))
    assert "sparse" in refused("optimize", saved(model, tmp_path / "m.onnx"), tmp_path / "o.onnxtxt", "--no-verify")


def test_text_warns_of_the_notes_that_it_drops(tmp_path):
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].doc_string = "why"
    ran = hone("optimize", saved(model, tmp_path / "m.onnx"), tmp_path / "o.onnxtxt", "--no-verify")
    assert ran.status == 0 and "doc strings" in ran.err
