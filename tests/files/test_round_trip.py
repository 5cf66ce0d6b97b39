"""Models as people have them go through whole."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_hone
from tests.command import hone, saved, with_weights
from tests.support import check, parse, run

W = np.random.default_rng(0).standard_normal((128, 128), np.float32)
X = {"x": np.ones((128, 128), np.float32)}


def foldable():
    return with_weights("m (float[128,128] x) => (float[128,128] y) { t = Transpose(w) y = Max(x, t) }", w=W)


def assert_optimized(path):
    model = onnx.load(path, format="protobuf")
    assert [node.op_type for node in model.graph.node] == ["Max"]
    np.testing.assert_array_equal(run(model, X)[0], np.maximum(W.T, 1))


def optimized(source, out, *flags):
    ran = hone("optimize", source, out, "--strict", *flags)
    assert ran.status == 0, ran
    return out


@pytest.mark.parametrize("name", ["with space.onnx", "модель 模型.onnx", "UPPER.ONNX", "no-extension", "[bold].json"])
def test_file_names(name, tmp_path):
    source = saved(foldable(), tmp_path / name, save_as_external_data=True, location="données")
    assert_optimized(optimized(source, tmp_path / f"out {name}"))
    assert {path.name for path in tmp_path.iterdir()} == {name, "données", f"out {name}", f"out {name}.data"}


@pytest.mark.parametrize("external", [False, True])
def test_in_place_twice_gives_the_same_bytes(external, tmp_path):
    path = saved(foldable(), tmp_path / "m.onnx", save_as_external_data=external, location="m.onnx.data")
    first = {file.name: file.read_bytes() for file in optimized(path, path).parent.iterdir()}
    assert first == {file.name: file.read_bytes() for file in optimized(path, path).parent.iterdir()}
    assert_optimized(path)


def test_bytes_do_not_depend_on_hashing(tmp_path):
    source = saved(foldable(), tmp_path / "m.onnx")
    for seed in "12":
        command = [sys.executable, "-m", "onnx_hone", "optimize", source, tmp_path / seed, "--no-verify"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    saved(foldable(), snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(os.path.relpath(file.rename(blobs / str(number)), snapshot))
    assert_optimized(optimized(snapshot / "model.onnx", tmp_path / "out.onnx"))


def test_read_only_input_folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    source = saved(foldable(), folder / "m.onnx")
    folder.chmod(0o555)
    before = folder.stat().st_mtime_ns
    assert_optimized(optimized(source, tmp_path / "out.onnx"))
    assert folder.stat().st_mtime_ns == before
    folder.chmod(0o755)


def test_data_file_and_embed(tmp_path):
    optimized(saved(foldable(), tmp_path / "m.onnx"), tmp_path / "a.onnx", "--data-file", "w.bin", "--level", "0")
    assert (tmp_path / "w.bin").read_bytes() == W.tobytes()
    optimized(tmp_path / "a.onnx", tmp_path / "b.onnx", "--embed")
    (tmp_path / "w.bin").unlink()
    assert_optimized(tmp_path / "b.onnx")


def test_embed_refuses_more_than_2_gb(tmp_path):
    model = parse("m (float x) => (float[600000000] y) { y = Max(x, w) }")
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[600_000_000])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w").open("wb") as file:
        file.truncate(2_400_000_000)
    ran = hone("optimize", tmp_path / "m.onnx", tmp_path / "out.onnx", "--embed", "--level", "0")
    assert ran.status == 2 and "cannot exceed 2 GB" in ran.err


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_text_in_and_out(encode, tmp_path):
    text = '# é\n<ir_version: 10, opset_import: ["" : 21]>\nm (float[2] x) => (float[2] y)\n'
    (tmp_path / "m.ONNXTXT").write_bytes(
        encode(text + "<float k = {0.12345678}> {\n i = Identity(x)\n y = Mul(i, k)\n}")
    )
    model = onnx.load(optimized(tmp_path / "m.ONNXTXT", tmp_path / "out.onnxtxt"))
    assert numpy_helper.to_array(model.graph.initializer[0]) == np.float32(0.12345678)


def test_careless_exporter(tmp_path):
    model = parse("m (float[2] x) => (float[2] y) { [n] y = Sin(b) [n] b = Identity(a) [n] a = Abs(x) }")
    model.graph.ClearField("name")
    model.opset_import[0].domain = "ai.onnx"
    result = onnx.load(optimized(saved(model, tmp_path / "m.onnx"), tmp_path / "out.onnx"))
    onnx.checker.check_model(result, full_check=True)
    assert [node.op_type for node in result.graph.node] == ["Abs", "Sin"]


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_narrow_floats_verify(kind):
    to = getattr(TensorProto, kind.upper())
    body = f"i = Identity(x) f = Cast<to = 1>(i) s = Sin(f) y = Cast<to = {to}>(s)"
    report = onnx_hone.optimize(parse(f"m ({kind}[n,4] x) => ({kind}[n,4] y) {{ {body} }}"), strict=True).report
    assert "Identity" not in report["output"]["operators"]


def test_nothing_is_lost():
    model = parse("""<ir_version: 10, opset_import: ["" : 21, "local" : 1, "custom" : 1], producer_name: "p">
        m (float[4] x) => (float[4] y) { i = Identity(x) f = local.Twice(i) c = custom.Op<k = [1,2]>(f)
        y = Add(c, sparse) }
        <domain: "local", opset_import: ["" : 21]> Twice (a) => (b) { b = Add(a, a) }""")
    model.doc_string, model.graph.doc_string, model.graph.input[0].doc_string = "model", "graph", "input"
    helper.set_model_props(model, {"labels": "cat,dog"})
    for name in ("sparse", "unread"):
        parts = numpy_helper.from_array(np.ones(1, np.float32), name), numpy_helper.from_array(np.array([2]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    model.graph.node[2].attribute.append(helper.make_attribute("s", model.graph.sparse_initializer[0]))
    result = onnx_hone.optimize(model, verify=False).to_proto()
    del model.graph.node[0]
    model.graph.node[0].input[0] = "x"
    for proto in (model, result):
        proto.DiscardUnknownFields()
    assert [(n.op_type, n.input, n.attribute) for n in result.graph.node] == [
        (n.op_type, n.input, n.attribute) for n in model.graph.node
    ]
    for field in ("doc_string", "metadata_props", "producer_name", "opset_import"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("doc_string", "input", "output", "sparse_initializer"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    assert [function.name for function in result.functions] == ["Twice"]


def test_a_map_output_passes_through():
    model = parse("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        m (float[n,2] x) => (seq(map(int64, float)) y) { i = Identity(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [4,7]>(i) }""")
    result = onnx_hone.optimize(model, strict=True).to_proto()
    assert (len(result.graph.node), result.graph.output) == (1, model.graph.output)


def test_training_info_passes_through():
    model = foldable()
    model.training_info.add().update_binding.add(key="w", value="t")
    outcome = check(model)
    assert outcome.model.training_info == model.training_info and "training_info" in outcome.journal.warnings[0]


def test_the_callers_model_is_not_changed():
    proto = foldable()
    before = proto.SerializeToString()
    model = ir.from_proto(proto)
    for source in (proto, model):
        assert len(onnx_hone.optimize(source).model.graph) == 1
    assert (proto.SerializeToString(), len(model.graph), list(model.graph.initializers)) == (before, 2, ["w"])


def test_an_ir_model_with_external_data(tmp_path):
    source = saved(foldable(), tmp_path / "m.onnx", save_as_external_data=True)
    onnx_hone.optimize(ir.load(source)).save(tmp_path / "out.onnx")
    assert_optimized(tmp_path / "out.onnx")


def test_after_save_a_result_reads_the_new_files(tmp_path):
    source = saved(foldable(), tmp_path / "m.onnx")
    result = onnx_hone.optimize(source, verify=False)
    result.save(source)
    result.save(tmp_path / "again.onnx")
    source.unlink()
    assert_optimized(saved(result.to_proto(), tmp_path / "third.onnx"))


def test_a_replaced_input_is_noticed(tmp_path):
    source = saved(foldable(), tmp_path / "m.onnx")
    result = onnx_hone.optimize(source, verify=False)
    source.write_bytes(bytes(100_000))
    with pytest.raises(onnx_hone.HoneError, match="changed after the model was loaded"):
        result.to_proto()
