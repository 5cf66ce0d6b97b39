"""The table of kernels against Chromium's log, for each standard operator on each common type."""

import contextlib
import re

import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper

from onnx_hone.io.load import load
from onnx_hone.running.runner import RunError
from onnx_hone.targets.webgpu.kernels import INLINED, NEWEST_OPSET, missing_kernel
from tests.command import saved

TYPES = ("float", "float16", "double", "int64", "int32", "uint32", "int8", "uint8", "bool")
ARGUMENTS = {AttributeProto.INT: 1, AttributeProto.FLOAT: 1.0, AttributeProto.INTS: [1, 1]}
SPECIAL_ARGUMENTS = {"Einsum": {"equation": "ij->ji"}, "BitShift": {"direction": "LEFT"}, "GRU": {"hidden_size": 1}}


def model_of(nodes, inputs, opset):
    outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output]
    graph = helper.make_graph(nodes, "kernels", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def lone_nodes(schema, opset):
    """A node with its inputs for each type of data. The sizes are unknown, so that any arguments will do."""
    allowed = {
        c.type_param_str: [t for t in TYPES if f"tensor({t})" in c.allowed_type_strs] for c in schema.type_constraints
    }
    formals = [formal for formal in schema.inputs if formal.option != formal.option.Optional]
    data = formals[schema.name == "Where"].type_str if formals else None
    for kind in allowed.get(data, ()):
        name = f"{schema.name}/{kind}"
        with contextlib.suppress(LookupError, onnx.shape_inference.InferenceError):
            kinds = [kind if f.type_str == data else allowed.get(f.type_str, [f.type_str[7:-1]])[0] for f in formals]
            inputs = [
                helper.make_tensor_value_info(f"{name}/in{index}", TensorProto.DataType.Value(own.upper()), None)
                for index, own in enumerate(kinds)
            ]
            required = {key: found.type.value for key, found in schema.attributes.items() if found.required}
            arguments = SPECIAL_ARGUMENTS.get(schema.name) or {key: ARGUMENTS[type_] for key, type_ in required.items()}
            outputs = [f"{name}/out{index}" for index in range(max(1, schema.min_output))]
            node = helper.make_node(schema.name, [value.name for value in inputs], outputs, name, **arguments)
            inferred = onnx.shape_inference.infer_shapes(model_of([node], inputs, opset), strict_mode=True)
            if inferred.graph.output[0].type.ByteSize():
                yield node, inputs


@pytest.mark.real
@pytest.mark.parametrize("opset", [10, 19, 23, NEWEST_OPSET])
def test_the_table_has_the_kernels_that_the_browser_has(opset, browser, tmp_path):
    names = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= opset
    }
    schemas = [onnx.defs.get_schema(name, opset) for name in sorted(names - INLINED - {"CastLike"})]
    found = [lone for schema in schemas if not schema.deprecated for lone in lone_nodes(schema, opset)]
    path = saved(
        model_of([node for node, _ in found], [x for _, inputs in found for x in inputs], opset), tmp_path / "m.onnx"
    )
    browser.close()
    with pytest.raises(RunError):  # The CPU lacks some kernels too, which is found out only after the GPU was asked.
        browser.try_loading(path, 60)
    lacking = set(re.findall(r"webgpu kernel not found .* node name: (\S+)", browser.log()))
    ours = {node.name for node in load(path).model.graph if missing_kernel(node)}
    assert len(found) > 300 and ours == lacking & {node.name for node, _ in found}
