"""The forms in which `--sample` takes inputs."""

import numpy as np
import onnx
import pytest

from onnx_hone import HoneError
from onnx_hone.io.load import load
from onnx_hone.running.samples import Samples
from tests.support import parse

ONE = load(parse("m (float[n] x) => (float[n] y) { y = Abs(x) }")).model
TWO = load(parse("m (float[n] x, float[k] z) => (float[?] y) { y = Concat<axis = 0>(x, z) }")).model


def ones(count):
    return np.ones(count, np.float32)


def test_a_folder_is_read_in_natural_order_without_its_clutter(tmp_path):
    np.savez(tmp_path / "s10.npz", x=ones(10))
    np.savez(tmp_path / "s2.npz", x=ones(2))
    np.save(tmp_path / "s3.npy", ones(3))
    for clutter in (".DS_Store", "._s2.npz", "Thumbs.db", "labels.txt"):
        (tmp_path / clutter).write_text("clutter")
    assert [len(sample["x"]) for sample in Samples([tmp_path], ONE)] == [2, 3, 10]


def test_a_sample_is_read_only_when_it_is_needed(tmp_path):
    np.savez(tmp_path / "a.npz", x=ones(1))
    (tmp_path / "b.npz").write_text("damaged")
    samples = Samples([tmp_path], ONE)
    assert len(samples[:1][0]["x"]) == 1
    with pytest.raises(HoneError, match=r"b\.npz: it is no \.npz file"):
        samples[1:][0]


@pytest.mark.parametrize(("names", "sizes"), [(("", ""), (1, 2)), (("z", "x"), (2, 1)), (("old", "x"), (1, 2))])
def test_test_data_sets_are_matched_by_name_or_position(names, sizes, tmp_path):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for number, name in enumerate(names):
        onnx.save_tensor(onnx.numpy_helper.from_array(ones(number + 1), name), folder / f"input_{number}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(ones(3)), folder / "output_0.pb")
    assert [(len(sample["x"]), len(sample["z"])) for sample in Samples([folder, tmp_path], TWO)] == [sizes, sizes]


def test_what_holds_no_sample_is_refused(tmp_path):
    with pytest.raises(HoneError, match=r"this folder has no \.npz"):
        Samples([tmp_path], ONE)
    np.save(tmp_path / "x.npy", ones(1))
    with pytest.raises(HoneError, match="holds one array, and the model takes 2"):
        Samples([tmp_path], TWO)[0]
    (tmp_path / "input_0.pb").write_text("damaged")
    with pytest.raises(HoneError, match=r"input_0\.pb is damaged"):
        Samples([tmp_path], ONE)[0]
