"""Nodes are written as the newest opset has them, and respelled for the model's."""

import functools

import onnx
from onnx import helper, numpy_helper


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


@functools.cache
def schema(op_type, opset):
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def respell(node, graph, opset):
    """Turn constant inputs into the attributes that they are in this opset. Returns whether the node then fits it."""
    form = schema(node.op_type, opset)
    if form is None or form.deprecated:
        return False
    if len(node.input) > form.max_input:
        constants = {tensor.name: tensor for tensor in graph.initializer}
        newest = schema(node.op_type, onnx.defs.onnx_opset_version())
        for formal, name in list(zip(newest.inputs, node.input, strict=False))[form.max_input :]:
            key = formal.name.removeprefix("constant_")
            if name and (name not in constants or key not in form.attributes or 0 in constants[name].dims):
                return False
            if name:
                array = numpy_helper.to_array(constants[name])
                is_list = form.attributes[key].type == onnx.defs.OpSchema.AttrType.INTS
                contents = array.ravel().tolist() if is_list else float(array.flat[0])
                node.attribute.append(helper.make_attribute(key, contents))
        del node.input[form.max_input :]
    given = {attribute.name for attribute in node.attribute}
    return len(node.input) >= form.min_input and (not given or given <= _attribute_names(node.op_type, opset))


@functools.cache
def _attribute_names(op_type, opset):
    return set(schema(op_type, opset).attributes)
