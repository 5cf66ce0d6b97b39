"""Run one node in ONNX Runtime, or ask whether it has a kernel for it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import Array, dtype
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.graph.protos import positional_proto
from onnx_hone.graph.schemas import signature_of

_IR_VERSION = 10


def _one_node_model(node: Node, version: int | None = None) -> bytes:
    proto = positional_proto(node)
    graph = onnx.GraphProto(name="node", node=[proto])
    for name, value in zip(filter(None, proto.input), inputs(node), strict=True):
        graph.input.append(onnx.helper.make_tensor_value_info(name, dtype(value), None))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output if name)
    signature = signature_of(node)
    # The oldest opset with this form of the operator, since ONNX Runtime may lag behind the model's.
    oldest = max(signature.since, 7) if signature and not node.domain else node.version or 1
    imports = [onnx.helper.make_opsetid(node.domain, version or oldest)]
    return onnx.ModelProto(ir_version=_IR_VERSION, opset_import=imports, graph=graph).SerializeToString()


@functools.lru_cache(maxsize=256)
def _session(model: bytes) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except Exception:  # Its exceptions share no base class.
        return None


def has_cpu_kernel(node: Node) -> bool:
    """Whether ONNX Runtime can run this operator on these types. Without a kernel it may, but only in some opsets."""
    is_known = not node.domain and node.version is not None and _knows_opset(node.version)
    return _session(_one_node_model(node, node.version if is_known else None)) is not None


@functools.cache
def _knows_opset(version: int) -> bool:
    probe = Node("", "Identity", [ir.Value(type=ir.TensorType(ir.DataType.FLOAT))], version=version)
    return _session(_one_node_model(probe, version)) is not None


def run_node(node: Node, arrays: list[Array]) -> list[Array]:
    return runtime_function(node)(*arrays)


def runtime_function(node: Node) -> Callable[..., list[Array]]:
    """From the inputs that are present to the outputs that have a name. It holds no reference to the graph."""
    return functools.partial(_run, _one_node_model(node), op(node))


def _run(model: bytes, name: str, *arrays: Array) -> list[Array]:
    if name in ("Div", "Mod") and arrays[0].dtype.kind in "iu":
        _require_no_trap(*arrays)
    session = _session(model)
    if session is None:
        raise Unproved("ONNX Runtime cannot run it on these types")
    feeds = {formal.name: np.asarray(a, order="C") for formal, a in zip(session.get_inputs(), arrays, strict=True)}
    try:
        return session.run(None, feeds)
    except Exception as error:
        raise Unproved("ONNX Runtime fails on its constants") from error


def _require_no_trap(dividend: Array, divisor: Array) -> None:
    """The processor traps on these divisions of integers, and that ends this process."""
    require(divisor.all(), "it divides integers by 0")
    overflows = (divisor == -1).any() and (dividend == np.iinfo(dividend.dtype).min).any()
    require(not overflows, "it divides the least integer by -1")
