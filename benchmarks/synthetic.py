"""Generated models, for how time and memory grow. Builds them, and prints their paths as JSON."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx

from benchmarks import zoo

SIZES = (5_000, 50_000)
HEADER = '<ir_version: 10, opset_import: ["" : 21]> '
CONSTANTS = """<float two = {2}, float one = {1}, int64[2] flat = {0,32}, int64[3] cube = {0,4,8},
    float s = {0.05}, uint8 z = {128}>"""


def _block(source: str, i: int) -> str:
    """Ten nodes, of which rules of several families remove most."""
    return f"""a{i} = Identity({source}) b{i} = Reshape(a{i}, flat) c{i} = Reshape(b{i}, cube)
        d{i} = Transpose<perm = [0,2,1]>(c{i}) e{i} = Elu<alpha = {1 + i / 1e5:.5f}>(d{i})
        f{i} = Transpose<perm = [0,2,1]>(e{i})
        g{i} = Mul(f{i}, one) h{i} = Div(g{i}, two) k{i} = Mul(h{i}, s) v{i + 1} = Tanh(k{i}) """


def deep(nodes: int) -> str:
    blocks = nodes // 10
    return "".join(_block(f"v{i}", i) for i in range(blocks)) + f"y = Abs(v{blocks})"


def wide(nodes: int) -> str:
    blocks = range(nodes // 10)
    return "".join(_block("v0", i) for i in blocks) + f"y = Concat<axis = 0>({', '.join(f'v{i + 1}' for i in blocks)})"


def quantized(nodes: int) -> str:
    steps = ["Transpose<perm = [0,2,1]>({})", "Tanh({})", "Transpose<perm = [0,2,1]>({})", "Reshape({}, flat)"]
    steps += ["Reshape({}, cube)", "Softmax({})"]
    count = nodes // 18 * 6
    units = (
        f"""q{i} = QuantizeLinear(v{i}, s, z)
            d{i} = DequantizeLinear(q{i}, s, z) v{i + 1} = {steps[i % 6].format(f"d{i}")} """
        for i in range(count)
    )
    return "".join(units) + f"y = Abs(v{count})"


def write_large(path: Path, layers: int = 48, width: int = 4096) -> None:
    """3 GB of external weights, each behind a Transpose that folds."""
    steps = "".join(f"t{i} = Transpose(w{i}) m{i} = MatMul(v{i}, t{i}) v{i + 1} = Tanh(m{i}) " for i in range(layers))
    model = onnx.parser.parse_model(
        f"{HEADER} large (float[1,1,{width}] v0) => (float[1,1,{width}] v{layers}) {{ {steps} }}"
    )
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    with path.with_name("weights").open("wb") as file:
        for i in range(layers):
            tensor = model.graph.initializer.add(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(weight, i, axis=0).data)
    path.write_bytes(model.SerializeToString())


def large() -> Path:
    path = zoo.CACHE.parent / "synthetic" / "large.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_large(path)
    return path


def build() -> dict[str, Path]:
    folder, paths = zoo.CACHE.parent / "synthetic", {}
    folder.mkdir(parents=True, exist_ok=True)
    for body, size in ((body, size) for body in (deep, wide, quantized) for size in SIZES):
        text = f"{HEADER} m (float[n,4,8] v0) => (float[?,4,8] y) {CONSTANTS} {{ {body(size)} }}"
        paths[f"{body.__name__} {size}"] = folder / f"{body.__name__}{size}.onnx"
        onnx.save(onnx.parser.parse_model(text), paths[f"{body.__name__} {size}"])
    return paths | {"large": large()}


if __name__ == "__main__":
    print(json.dumps({name: str(path) for name, path in build().items()}))
