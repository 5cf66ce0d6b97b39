"""Our walk over the protobuf framing against `onnx.load`: the same model, or a clear error."""

import contextlib
import io
import random

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from onnx_hone import HoneError
from onnx_hone.io import framing
from onnx_hone.io.load import load
from onnx_hone.io.save import Storage, write
from tests.command import hone
from tests.support import parse


def specimen(size):
    """Tensors in every place and form that the walk knows."""
    model = parse("""<ir_version: 10, opset_import: ["" : 21, "f" : 1]> m (bool c, float[n,1] x) => (float[n,?] y) {
        k = Constant<value = float {0}>() a = Add(x, k) b = f.F(a)
        y = If(c) <then_branch = t () => (float[n,?] p) { p = Mul(b, inner) }, else_branch = e () => (float[n,?] q)
        { q = Sub(raw, packed) }> }
        <domain: "f", opset_import: ["" : 21]> F (u) => (v) { w = Constant<value = float {0}>() v = Add(u, w) }""")
    data = np.arange(size, dtype=np.float32)
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(data))
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(data + 1))
    model.graph.node[3].attribute[0].g.initializer.append(numpy_helper.from_array(data + 2, "inner"))
    model.graph.initializer.append(numpy_helper.from_array(data[None] + 3, "raw"))
    model.graph.initializer.append(helper.make_tensor("packed", onnx.TensorProto.FLOAT, [size], data + 4))
    return model


def tensors_in(message):
    if isinstance(message, onnx.TensorProto):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from tensors_in(inner)


def with_raw_data(model, file=b""):
    """The same model with every tensor's numbers as `raw_data`."""
    for tensor in tensors_in(model):
        place = {entry.key: entry.value for entry in tensor.external_data}
        if place.get("location") == "here":
            tensor.raw_data = file[int(place["offset"]) :][: int(place["length"])]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        elif tensor.float_data and not tensor.HasField("raw_data"):
            tensor.raw_data = np.array(tensor.float_data, np.float32).tobytes()
            tensor.ClearField("float_data")
    return model


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        choices = [rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)]), b"", data[at : at + rng.randint(2, 9)]]
        data[at : at + 1] = rng.choices(choices, weights=[4, 4, 1, 1])[0]
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def test_damaged_files_read_as_protobuf_reads_them(pytestconfig):
    original, rng, agreed = specimen(4).SerializeToString(), random.Random(0), 0
    for _ in range(pytestconfig.getoption("--graphs") or 4000):
        data = mutated(original, rng)
        try:
            ours = onnx.ModelProto.FromString(framing.without_weights(io.BytesIO(data), len(data), 16, "here"))
        except (framing.FramingError, DecodeError):
            continue
        assert with_raw_data(ours, data) == with_raw_data(onnx.load_from_string(data)), data
        agreed += 1
    assert agreed > 100


def test_damaged_files_end_without_a_traceback(pytestconfig, tmp_path):
    original, rng, statuses = specimen(4).SerializeToString(), random.Random(1), set()
    for _ in range(pytestconfig.getoption("--graphs") or 1500):
        (tmp_path / "m.onnx").write_bytes(mutated(original, rng))
        with contextlib.suppress(HoneError):
            load(tmp_path / "m.onnx")
            statuses.add(hone("optimize", tmp_path / "m.onnx", tmp_path / "out.onnx", "--no-verify", "--json").status)
    assert 0 in statuses and statuses <= {0, 2}


def test_large_tensors_stream_through(tmp_path):
    model = specimen(5000)
    onnx.save(model, tmp_path / "m.onnx")
    for storage in (Storage(), Storage(external=True)):
        written = onnx.load(write(load(tmp_path / "m.onnx").model, tmp_path / "out.onnx", storage)[-1])
        arrays = [sorted(t.raw_data for t in tensors_in(with_raw_data(m))) for m in (model, written)]
        assert arrays[0] == arrays[1] and len(arrays[0]) == 5
