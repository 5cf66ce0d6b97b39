"""Runs whose results the standard leaves open, or on which ONNX Runtime departs from it. They prove nothing."""

import numpy as np

from tests.fuzz.graphs import bodies, copy, reads, redirect
from tests.fuzz.opsets import opset_of
from tests.support import all_nodes

# What these make of a NaN depends on the kernel, and even on the place in the tensor.
UNORDERED = {
    "ArgMax", "ArgMin", "Clip", "GlobalMaxPool", "HardSigmoid", "Hardmax", "LogSoftmax", "Max", "MaxPool", "Min",
    "QuantizeLinear", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "Relu", "Sign", "Softmax", "TopK",
}  # fmt: skip

LENIENT_WHEN_EMPTY = {"Concat", "ConcatFromSequence", "GatherND", "Pad", "PRelu", "Reshape"}


def is_treacherous(model, sizes):
    """An empty Einsum or InstanceNormalization ends the process."""
    return not all(sizes.values()) and any(
        node.op_type in ("Einsum", "InstanceNormalization") for node in all_nodes(model.graph)
    )


def is_lenient(model, arrays):
    """Whether ONNX Runtime has run a node that the standard rejects at these sizes."""
    if opset_of(model) < 11 and any(map(_counts_from_the_end, all_nodes(model.graph))):
        return True
    checks = {
        "AveragePool": _is_smaller_than_its_kernel,
        "Concat": _joins_misfits,
        "ConcatFromSequence": _joins_misfits,
        "Dropout": _drops_more_than_all,
        "Expand": _has_a_table_for_a_list,
        "FusedConv": _adds_a_misfit,
        "GatherND": _gathers_from_nothing,
        "Pad": _has_a_table_for_a_list,
        "PRelu": _grows_its_input,
        "Reshape": _divides_by_zero,
        "Slice": _goes_back_to_the_largest_end,
        "SplitToSequence": _drops_an_axis_despite_lengths,
    }
    inner = (node for outer in model.graph.node for body in bodies(outer) for node in all_nodes(body))
    has_empty = any(getattr(array, "size", 1) == 0 for array in arrays.values())
    if has_empty and any(node.op_type in LENIENT_WHEN_EMPTY for node in inner):
        return True  # The values of a subgraph cannot be seen.
    return any(checks[node.op_type](node, arrays) for node in model.graph.node if node.op_type in checks)


def with_bodies_exposed(model, arrays):
    """A copy whose main graph also has the nodes of each branch taken and each body, or None if there are none."""
    flat, known, first = copy(model), set(arrays), len(model.graph.node)
    for outer in model.graph.node:
        for attribute in (attribute for attribute in outer.attribute if attribute.HasField("g")):
            if outer.op_type == "If" and bool(arrays[outer.input[0]]) != (attribute.name == "then_branch"):
                continue
            for node in attribute.g.node:
                if known.issuperset(reads(node)) and known.isdisjoint(node.output):
                    flat.graph.node.append(node)
                    known.update(node.output)
    exposed = flat.graph.node[first:]
    for node in exposed:  # A subgraph may not reuse a name of the main graph.
        for index, name in enumerate(node.output):
            if name:
                node.output[index] = f"{name}/exposed"
                redirect(exposed, name, node.output[index])
    return flat if exposed else None


def has_unequal_branches(model, one, other):
    """Before opset 11 the branches of an If must give equal shapes. The two runs differ in their conditions."""
    results = [name for node in model.graph.node if node.op_type == "If" for name in node.output]
    return opset_of(model) < 11 and any(np.shape(one.get(name)) != np.shape(other.get(name)) for name in results)


def _drops_an_axis_despite_lengths(split, arrays):
    """The standard ignores `keepdims` then."""
    has_lengths = any(split.input[1:])
    return has_lengths and any(part.ndim < arrays[split.input[0]].ndim for part in arrays[split.output[0]])


def _gathers_from_nothing(gather, arrays):
    data, indices = (arrays[name] for name in gather.input)
    return indices.size > 0 and 0 in data.shape[: indices.shape[-1]]


def _adds_a_misfit(conv, arrays):
    """Its kernel demands equal shapes, but returns before that check if the result is empty."""
    return any(arrays[name].shape != arrays[conv.output[0]].shape for name in conv.input[3:] if name)


def _grows_its_input(prelu, arrays):
    return arrays[prelu.input[0]].shape != arrays[prelu.output[0]].shape


def _has_a_table_for_a_list(node, arrays):
    return any(arrays[name].ndim > 1 for name in node.input[1:2])


def _drops_more_than_all(dropout, arrays):
    return any(attribute.name == "ratio" and not 0 <= attribute.f < 1 for attribute in dropout.attribute)


def _is_smaller_than_its_kernel(pool, arrays):
    settings = {attribute.name: np.array(attribute.ints) for attribute in pool.attribute}
    sizes = np.array(arrays[pool.input[0]].shape[2:])
    pads = settings.get("pads", np.zeros(2 * sizes.size)).reshape(2, -1).sum(0)
    is_same = any(attribute.s.startswith(b"SAME") for attribute in pool.attribute)
    return not is_same and (sizes + pads <= (settings["kernel_shape"] - 1) * settings.get("dilations", 1)).any()


def _counts_from_the_end(node):
    return node.op_type in ("Squeeze", "Unsqueeze") and any(axis < 0 for axes in node.attribute for axis in axes.ints)


def _divides_by_zero(reshape, arrays):
    return any(attribute.i for attribute in reshape.attribute) and {0, -1} <= set(arrays[reshape.input[1]].flat)


def _goes_back_to_the_largest_end(slice_, arrays):
    """The standard takes nothing then, and ONNX Runtime everything."""
    if len(slice_.input) < 5 or not slice_.input[4]:
        return False
    ends, steps = arrays[slice_.input[2]], arrays[slice_.input[4]]
    return (np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)).any()


def _joins_misfits(concat, arrays):
    """It does not look at the shape of an empty input."""
    parts = [arrays[name] for name in concat.input if name in arrays]
    shapes = [part.shape for part in (parts if concat.op_type == "Concat" else parts[0])]
    settings = {attribute.name: attribute.i for attribute in concat.attribute}
    return len({shape if settings.get("new_axis") else (*np.delete(shape, settings["axis"]),) for shape in shapes}) > 1


def has_open_values(model, arrays, rounded):
    """Whether the elements of the results may be anything. `arrays` holds every value of the main graph."""
    floats = [array for array in arrays.values() if isinstance(array, np.ndarray) and array.dtype.kind == "f"]
    if any(np.isnan(array).any() for array in floats) and (
        rounded or any(node.op_type in UNORDERED for node in all_nodes(model.graph))
    ):
        return True
    if rounded and any(_overflows(node, arrays) or _normalizes_one(node, arrays) for node in model.graph.node):
        return True
    if opset_of(model) < 12 and any(node.op_type == "Dropout" and node.output[1:] for node in all_nodes(model.graph)):
        return True  # Until then the standard does not say what the mask holds.
    if any(node.op_type == "BatchNormalization" and node.output[1:] for node in all_nodes(model.graph)):
        return True  # ONNX Runtime trains by writing into the constants.
    if any(_equates_float16(node, arrays) for node in model.graph.node):
        return True
    return any(_casts_out_of_range(node, arrays) or _pools_no_number(node, arrays) for node in model.graph.node)


def _equates_float16(node, arrays):
    """ONNX Runtime compares in float32, and may skip the rounding of one operand but not of the other."""
    return node.op_type == "Equal" and getattr(arrays.get(node.input[0]), "dtype", None) == np.float16


def _is_finite(array):
    return not isinstance(array, np.ndarray) or array.dtype.kind != "f" or np.isfinite(array).all()


def _overflows(node, arrays):
    """Another order of the same arithmetic may not."""
    return all(_is_finite(arrays.get(name)) for name in node.input) and not _is_finite(arrays.get(node.output[0]))


def _normalizes_one(node, arrays):
    """ONNX Runtime takes x * k - mean * k, with a huge k. Noise in x does not show that if the mean is x."""
    return node.op_type == "InstanceNormalization" and set(arrays[node.input[0]].shape[2:]) == {1}


def _pools_no_number(node, arrays):
    """For a window of -inf, some of ONNX Runtime's kernels give the lowest finite number."""
    return node.op_type == "MaxPool" and (arrays[node.output[0]].astype(np.float64) < -3e38).any()


def _casts_out_of_range(node, arrays):
    if node.op_type not in ("Cast", "CastLike"):
        return False
    source, result = arrays.get(node.input[0]), arrays.get(node.output[0])
    if source is None or result is None or source.dtype.kind != "f" or result.dtype.kind not in "iu":
        return False
    return (np.trunc(source.astype(np.float64)) != result).any()
