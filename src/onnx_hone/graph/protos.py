"""One node as a proto, for the parts of onnx and ONNX Runtime that are asked about it alone."""

from __future__ import annotations

import onnx
import onnx_ir as ir


def positional_proto(node: ir.Node) -> onnx.NodeProto:
    """Its inputs are named in0, in1... and its outputs out0, out1... Those that are left out have no name."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.input.extend("" if value is None else f"in{index}" for index, value in enumerate(node.inputs))
    proto.output.extend("" if value.name == "" else f"out{index}" for index, value in enumerate(node.outputs))
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto
