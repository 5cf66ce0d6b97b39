"""Small changes to a sketch, which keep a pattern in sight and break one of its conditions."""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx import TensorProto as T

from tests.fuzz.graphs import all_graphs, keep, reads, redirect
from tests.fuzz.opsets import schema
from tests.fuzz.sketch import END, NUMBERS, need
from tests.fuzz.steps import STEPS, arithmetic, movement, quantization
from tests.support import all_nodes

RELATIVES = (
    ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Sum", "PRelu"),
    ("And", "Or", "Xor"),
    ("Softmax", "LogSoftmax", "Hardmax"),
    ("MaxPool", "AveragePool", "LpPool"),
    ("Conv", "ConvTranspose"),
    ("Squeeze", "Unsqueeze"),
    ("Reshape", "Expand", "Tile"),
    ("Gather", "GatherElements"),
    (*arithmetic.SIGNED, *arithmetic.REAL, "Sqrt", "Log", "Reciprocal", "Identity"),
    (*arithmetic.REDUCTIONS, "ReduceL2", "ReduceLogSumExp"),
    arithmetic.COMPARISONS,
)
WORDS = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "approximate": ("none", "tanh"),
    "mode": ("constant", "edge", "reflect", "wrap", "nearest", "linear", "cubic", "DCR", "CRD"),
    "nearest_mode": ("floor", "ceil", "round_prefer_ceil"),
    "coordinate_transformation_mode": ("asymmetric", "align_corners", "half_pixel"),
    "reduction": ("none", "add", "mul", "max"),
}
# These choose a precision or draw random numbers.
UNTOUCHED = ("stash_type", "precision", "seed", "training_mode")


def _node(s):
    return s.pick(all_nodes(s.graph))


def _used_constant(s):
    read = {name for node in s.graph.node for name in reads(node)} - {value.name for value in s.graph.input}
    return s.pick(tensor for tensor in s.graph.initializer if tensor.name in read and tensor.name in s.tensors)


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))


def _nearby(s, number):
    return min(END, max(-END, s.pick([number + 1, number - 1, -number, 0, 1, -1, 2, number - s.between(2, 4)])))


def append_step(s):
    s.pick(STEPS)(s, s.pick(s.computed()[-3:] if s.chance(0.6) else s.computed()))


def insert_step(s):
    """Between a value and all its readers, or one of them."""
    x = s.pick(s.tensors.values() if s.chance(0.2) else s.computed())
    readers = [node for node in s.graph.node if x.name in reads(node)]
    step = s.pick([quantization.pair, movement.transpose, arithmetic.binary, s.pick(STEPS), s.pick(STEPS)])
    redirect([s.pick(readers)] if s.chance(0.4) else readers, x.name, step(s, x))


def transpose_input(s):
    value = s.pick(value for value in s.graph.input if value.name in s.tensors)
    x = s.tensors[value.name]
    need(x.rank > 1 and all(tensor.name != x.name for tensor in s.graph.initializer))
    perm, readers = s.dice.sample(range(x.rank), x.rank), list(s.graph.node)
    keep(value.type.tensor_type.shape.dim, [value.type.tensor_type.shape.dim[axis] for axis in np.argsort(perm)])
    redirect(readers, x.name, s.add("Transpose", x, perm=perm))


def quantize_everything(s):
    need(len(s.graph.node) < 12)
    for x in s.computed():
        if x.dtype == np.float32 and s.chance(0.85):
            redirect(list(s.graph.node), x.name, quantization.pair(s, x))


def expose_inner_value(s):
    s.expose(s.pick(s.tensors if s.chance(0.1) else [x.name for x in s.computed()]))


def change_operator(s):
    node = _node(s)
    node.op_type = s.pick(s.pick(family for family in RELATIVES if node.op_type in family))


def swap_operands(s):
    node = s.pick(node for node in all_nodes(s.graph) if len(node.input) > 1)
    at = s.between(0, len(node.input) - 2)
    node.input[at], node.input[at + 1] = node.input[at + 1], node.input[at]


def drop_operand(s):
    del s.pick(node for node in all_nodes(s.graph) if len(node.input) > 1).input[-1]


def rewire(s):
    """Read another value of the same type and rank, which also makes constants shared."""
    node = s.pick(node for node in s.graph.node if node.input)
    at = s.axis(len(node.input))
    need(old := s.tensors.get(node.input[at]))
    node.input[at] = s.pick(x.name for x in s.tensors.values() if (x.dtype, x.rank) == (old.dtype, old.rank))


def twin(s):
    """A second node like one that is there, or nearly so."""
    original, node = s.pick(s.graph.node), s.graph.node.add()
    node.CopyFrom(original)
    node.name, node.output[:] = "", [s.name() for _ in original.output]
    if s.chance(0.5):
        change_attribute(s, node)


def change_attribute(s, node=None):
    node = node or _node(s)
    need(not node.domain and (form := schema(node.op_type, s.opset)))
    name = s.pick(name for name in sorted(form.attributes) if name not in UNTOUCHED)
    old = next((a for a in node.attribute if a.name == name), form.attributes[name].default_value)
    match form.attributes[name].type.value:
        case AttributeProto.INT if name == "to":
            new = s.pick(arithmetic.TYPES)
        case AttributeProto.INT:
            new = _nearby(s, old.i) if name in ("axis", "start", "end", "group", "block_size") else int(not old.i)
        case AttributeProto.FLOAT:
            new = float(s.pick([0.1, 1e-3] if name == "epsilon" else NUMBERS))
        case AttributeProto.INTS if old.ints:
            new, at = s.dice.sample(list(old.ints), len(old.ints)), s.axis(len(old.ints))
            new[at] = new[at] if name == "perm" else _nearby(s, new[at])
            need(name in ("axes", "starts", "ends") or min(new) >= (name not in ("pads", "perm", "split")))
        case AttributeProto.INTS if name in ("dilations", "strides", "pads"):
            new = [s.between(1, 2) for _ in range(4 if name == "pads" else 2)]
        case _:
            new = s.pick(WORDS.get(name, ()))
    others = [attribute for attribute in node.attribute if attribute.name != name]
    keep(node.attribute, others if s.chance(0.1) else [*others, helper.make_attribute(name, new)])


def change_constant(s):
    tensor = _used_constant(s)
    array = numpy_helper.to_array(tensor).copy()
    at = s.axis(array.size)
    if array.dtype.kind == "f":
        old = float(array.flat[at])
        new = s.pick([-old, old * 1.01, old / 2, s.pick(NUMBERS), s.pick(NUMBERS)])
    else:
        new = _nearby(s, int(array.flat[at]))
    array.flat[at if s.chance(0.7) else slice(None)] = np.array(new).astype(array.dtype)
    _store(tensor, array)


def reshape_constant(s):
    tensor = _used_constant(s)
    array = numpy_helper.to_array(tensor)
    more = np.stack([array] * s.between(2, 4), axis=s.pick([0, -1]))
    _store(tensor, s.pick([array[None], array[..., None], array[None, None, None], array.squeeze(), array.T, more]))


def loosen_constant(s):
    """Make it a default that the caller may override, or a Constant node."""
    tensor = _used_constant(s)
    if s.chance(0.7):
        s.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    else:
        s.graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        s.graph.initializer.remove(tensor)


def freeze_input(s):
    value = s.pick(value for value in s.graph.input if value.name in s.tensors)
    x = s.tensors[value.name]
    redirect(s.graph.node, x.name, s.weight([size if isinstance(size, int) else 2 for size in x.shape], x.dtype))


def change_size(s):
    """Free or fix a dimension. One that is named `was4` is tried at 4."""
    dims = [dim for value in s.graph.input for dim in value.type.tensor_type.shape.dim]
    chosen = s.pick(dims)
    for dim in [dim for dim in dims if dim == chosen] if s.chance(0.5) else [chosen]:
        if dim.HasField("dim_value") and s.chance(0.75):
            dim.dim_param = f"was{dim.dim_value}"
        elif s.chance(0.3):
            dim.Clear()
        else:
            dim.dim_value = s.pick([1, 1, 1, 2, 3, 4, 0])


def change_type(s):
    old, new = s.pick([(T.FLOAT, T.DOUBLE), (T.FLOAT, T.FLOAT16), (T.FLOAT, T.INT32), (T.FLOAT, T.INT64)])
    for graph in all_graphs(s.graph):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = new
        for tensor in graph.initializer:
            if tensor.data_type == old:
                _store(tensor, numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new)))


def change_opset(s):
    entry = next(entry for entry in s.model.opset_import if not entry.domain)
    entry.version = s.pick([7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 23, 24])


def _detach(s):
    """Take a run of nodes out of the graph. Returns them, and the outer and inner names of what they make."""
    start = s.between(0, len(s.graph.node) - 1)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in s.graph.node[start:][: s.between(1, 5)]]
    del s.graph.node[start : start + len(nodes)]
    read = {name for node in s.graph.node for name in reads(node)} | {output.name for output in s.graph.output}
    made = [name for node in nodes for name in node.output]
    need(results := [name for name in made if name in read] or made[-1:])
    need(all(name in s.tensors for name in results))
    return nodes, results


def _body(s, nodes, results):
    """A graph of these nodes under new names."""
    body = helper.make_graph(nodes, s.name(), [], [])
    names = {old: s.name() for node in nodes for old in node.output if old}
    for old, new in names.items():
        redirect(body.node, old, new)
    for node in body.node:
        node.name, node.output[:] = "", [names.get(name, "") for name in node.output]
    for name in results:
        element = helper.np_dtype_to_tensor_dtype(s.tensors[name].dtype)
        body.output.append(helper.make_tensor_value_info(names[name], element, [None] * s.tensors[name].rank))
    return body


def into_if(s):
    nodes, results = _detach(s)
    then, otherwise = _body(s, nodes, results), _body(s, nodes, results)
    if s.chance(0.7):
        last = otherwise.output[0]
        otherwise.node.append(helper.make_node("Neg", [last.name], [s.name()]))
        last.name = otherwise.node[-1].output[0]
    condition = s.input([], bool) if s.chance(0.6) else s.constant(s.chance(0.5), bool)
    condition = s.add("Not", condition) if s.chance(0.2) else condition
    s.graph.node.append(helper.make_node("If", [condition], results, then_branch=then, else_branch=otherwise))


def into_loop(s):
    """The nodes run once or twice, and the graph goes on with the last trip's results."""
    nodes, results = _detach(s)
    body, trip, going, again = _body(s, nodes, results), s.name(), s.name(), s.name()
    body.input.extend(helper.make_tensor_value_info(*scalar, []) for scalar in ((trip, T.INT64), (going, T.BOOL)))
    body.node.append(helper.make_node("Identity", [going], [again]))
    body.output.insert(0, helper.make_tensor_value_info(again, T.BOOL, []))
    stacks = s.add("Loop", s.between(1, 2), s.constant(True, bool), body=body, outputs=len(results))
    for stack, name in zip(stacks, results, strict=True):
        s.graph.node.append(helper.make_node("Gather", [stack, s.constant(-1)], [name]))


ODDS = {
    append_step: 5, insert_step: 6, transpose_input: 2, quantize_everything: 0.7, expose_inner_value: 3,
    change_operator: 3, swap_operands: 2, drop_operand: 1, rewire: 3, twin: 1.5, change_attribute: 7,
    change_constant: 7, reshape_constant: 3, loosen_constant: 2, freeze_input: 1, change_size: 5, change_type: 2,
    change_opset: 3, into_if: 1, into_loop: 0.5,
}  # fmt: skip
