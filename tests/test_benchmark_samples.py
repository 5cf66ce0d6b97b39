"""The score that the accuracy benchmarks give, on a cache that holds one tiny model."""

import numpy as np
import onnx
import pytest

from benchmarks import samples, zoo

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[1, 2, 1] x, int64[1, 2] attention_mask) => (float[1, 2, 1] y) { y = Identity(x) }
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "CACHE", tmp_path / "zoo")
    zoo.cached(zoo.CACHE / "tiny", lambda folder: onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx"))
    for half, values in {"calibration": [100, 200], "unseen": [6, 8]}.items():
        folder = tmp_path / "samples" / "tiny" / half
        folder.mkdir(parents=True)
        for value in values:
            np.savez(folder / f"{value}.npz", x=np.full((1, 2, 1), value, np.float32), attention_mask=[[1, 0]])


def off_by(token, padding):
    return lambda sample: [sample["x"] + np.array([[[token], [padding]]])]


def test_the_unseen_samples_are_scored_together_and_without_padding():
    assert samples.decibels("tiny", off_by(0.5**0.5, 1000)) == pytest.approx(20)


def test_a_count_takes_the_first_samples():
    assert samples.decibels("tiny", off_by(0.06, 0), count=1) == pytest.approx(40)


def test_a_quantized_name_is_scored_against_its_float_model():
    assert samples.decibels("tiny.static", zoo.path("tiny")) == np.inf


def test_a_failed_build_leaves_nothing_in_the_cache():
    with pytest.raises(KeyError, match="absent has no samples"):
        samples.folder("absent", "unseen")
    assert [folder.name for folder in (zoo.CACHE.parent / "samples").iterdir()] == ["tiny"]
