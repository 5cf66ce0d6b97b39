import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnx_hone
from onnx_hone.options import Options
from tests.command import hone, refused, saved, with_weights

X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(1, 64)


def layers(count, seed=0):
    """Each weight takes 16 KiB."""
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(count))
    random = np.random.default_rng(seed)
    weights = {f"w{i}": random.normal(size=(64, 64)).astype(np.float32) / 8 for i in range(count)}
    return with_weights(f"g (float[1,64] t0) => (float[1,64] t{count}) {{ {body} }}", **weights)


def result_of(path):
    return ort.InferenceSession(path).run(None, {"t0": X})[0]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def shard(source, out, size, *flags):
    ran = hone("optimize", source, out, "--shard-size", size, "--no-verify", "--json", *flags)
    assert ran.status == 0, ran
    return ran.report


@pytest.fixture
def source(tmp_path):
    return saved(layers(5), tmp_path / "in.onnx")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site" / "m.onnx"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("500MB", 500_000_000),
        ("1.5GB", 1_500_000_000),
        ("64MiB", 64 << 20),
        (" 8 kb", 8000),
        ("2G", 2 * 10**9),
        (5000, 5000),
    ],
)
def test_spellings_of_a_size(text, size):
    assert Options(shard_size=text).shard_bytes == size


@pytest.mark.parametrize("text", ["500", "0MB", "MB", "1,5GB", "5 elephants", "nan"])
def test_a_size_that_is_none_is_refused(text, source, out):
    assert "as in 500MB" in refused("optimize", source, out, "--shard-size", text)


def test_shards_contradict_one_file(source, out):
    assert "contradict" in refused("optimize", source, out, "--shard-size", "1MB", "--embed")
    assert "ONNX text" in refused("optimize", source, out.with_suffix(".onnxtxt"), "--shard-size", "1MB")


def test_shards_keep_to_the_size_and_are_verified(source, out):
    ran = hone("optimize", source, out, "--shard-size", "32KiB", "--strict")
    sizes = {name: len(contents) for name, contents in files_in(out.parent).items() if name != out.name}
    assert sizes == {"m.onnx.data": 32768, "m.onnx.data_1": 32768, "m.onnx.data_2": 16384}
    assert ran.status == 0 and "externalData" in ran.out and '"m.onnx.data_2"' in ran.out
    np.testing.assert_array_equal(result_of(out), result_of(source))
    onnx.checker.check_model(out)


def test_shards_are_numbered_after_the_data_file(source, out):
    report = shard(source, out, "48KiB", "--data-file", "m.onnx_data")
    assert report["shards"] == [{"name": "m.onnx_data", "bytes": 49152}, {"name": "m.onnx_data_1", "bytes": 32768}]


def test_a_tensor_larger_than_a_shard_has_its_own_and_is_warned_of(source, out):
    report = shard(source, out, "10kB")
    assert [found["bytes"] for found in report["shards"]] == [16384] * 5
    assert "exceeds --shard-size" in report["warnings"][0]
    np.testing.assert_array_equal(result_of(out), result_of(source))


def test_a_model_without_weights_has_no_shard(tmp_path, out):
    source = saved("g (float[2] x) => (float[2] y) { y = Tanh(x) }", tmp_path / "in.onnx")
    assert shard(source, out, "1MB")["shards"] == [] and list(files_in(out.parent)) == [out.name]


def test_fewer_shards_remove_the_old_models_others_and_nothing_else(source, out):
    shard(source, out, "32KiB")
    out.with_name("m.onnx.data_3").write_text("mine")
    shard(source, out, "1MB")
    assert sorted(files_in(out.parent)) == ["m.onnx", "m.onnx.data", "m.onnx.data_3"]
    np.testing.assert_array_equal(result_of(out), result_of(source))


@pytest.mark.parametrize(("size", "count"), [("16KiB", 5), ("48KiB", 2)])
def test_a_model_is_cut_anew_in_place(source, out, size, count):
    shard(source, out, "32KiB")
    shard(out, out, size)
    assert len(files_in(out.parent)) == 1 + count
    np.testing.assert_array_equal(result_of(out), result_of(source))


def test_no_shard_replaces_a_file_of_the_input(out):
    source = saved(layers(5), out.with_name("in.onnx"), save_as_external_data=True, location="m.onnx.data_2")
    before = files_in(out.parent)
    assert "needs this file" in refused("optimize", source, out, "--shard-size", "32KiB", "--no-verify")
    assert files_in(out.parent) == before


def test_a_shard_that_cannot_be_placed_leaves_the_old_ones(source, out, tmp_path):
    shard(saved(layers(3, seed=1), tmp_path / "old.onnx"), out, "32KiB")
    before = files_in(out.parent)
    out.with_name("m.onnx.data_2").mkdir()
    assert "it is a folder" in refused("optimize", source, out, "--shard-size", "32KiB", "--no-verify")
    out.with_name("m.onnx.data_2").rmdir()
    assert files_in(out.parent) == before


def test_python_saves_shards(source, out):
    onnx_hone.optimize(source, shard_size=32768, verify=False).save(out)
    assert len(files_in(out.parent)) == 4
    np.testing.assert_array_equal(result_of(out), result_of(source))
