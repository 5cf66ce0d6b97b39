"""Small models from a line of text, in which `T0231` is a Transpose and a list in brackets is a constant."""

import re

import onnx

from tests.support import parse


def model(inputs, body, outputs="y", constants="", opset=21):
    """The outputs' types and shapes are inferred."""
    body = re.sub(r"\bT(\d+)\(", lambda found: f"Transpose<perm=[{','.join(found[1])}]>(", body)
    declared = [constants] if constants else []

    def hoist(found):
        kind = "float" if "." in found[1] else "int64"
        declared.append(f"{kind}[{found[1].count(',') + 1}] list{len(declared)} = {{{found[1]}}}")
        return f"list{len(declared) - 1}"

    body = re.sub(r"(?<=, )\[([-\d.,]+)\]", hoist, body)
    proto = parse(f"g ({inputs}) => ({outputs}) <{', '.join(declared)}> {{ {body} }}".replace("<>", ""), opset)
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True, data_prop=True)
    del inferred.graph.value_info[:]
    return inferred
