"""The inputs that a model is tried on."""

import numpy as np
from onnx import helper, numpy_helper

from tests.fuzz.undefined import is_treacherous
from tests.support import real_inputs


def trials(model):
    """Pairs of the free dimensions' sizes and the inputs. The same model always gets the same."""
    rng = np.random.default_rng(0)
    defaults = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    inputs = real_inputs(model)
    shapes = {value.name: _shape(value) for value in inputs}
    free = list(dict.fromkeys(size for shape in shapes.values() for size in shape if not isinstance(size, int)))
    usual = {name: int(name[3:]) if name[:3] == "was" else 2 + index % 4 for index, name in enumerate(free)}
    choices = [usual, usual, usual]
    if free:
        choices[2:] = [dict.fromkeys(free, size) for size in (1, 0, 4)]
        choices += [usual | {name: size} for name in free[: 3 if len(free) > 1 else 0] for size in (0, 1)]
    first = {}
    for index, sizes in enumerate(sizes for sizes in choices if not is_treacherous(model, sizes)):
        feeds = {}
        for value in inputs:
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            shape = [sizes.get(size, size) for size in shapes[value.name]]
            if value.name not in defaults or list(defaults[value.name].shape) != shape:
                feeds[value.name] = _contents(rng, dtype, shape, on_edges=index % 3 == 1)
            elif index % 2:
                feeds[value.name] = _another(defaults[value.name])
        first = first if index else feeds
        yield sizes, feeds
    if halves := {name: _spiked(rng, array) for name, array in first.items() if array.dtype == np.float16}:
        yield usual, first | halves


def _shape(value):
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or (value.name, axis)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    ]


def _contents(rng, dtype, shape, on_edges):
    """On the edges lie zeros, ties and negative integers."""
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5 if shape else on_edges)
    if dtype.kind not in "iu":  # Floats, and the types that numpy lacks.
        return np.asarray(rng.integers(-6, 7, shape) / 2 if on_edges else rng.normal(0, 2, shape), dtype)
    if dtype.itemsize <= 2:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(
        rng.integers(-3 * (dtype.kind == "i"), 6, shape) if on_edges else rng.integers(1, 3, shape), dtype
    )


def _spiked(rng, array):
    """A few large elements among zeros show each small weight by itself."""
    return np.asarray(rng.choice([0, 0, 0, 0, 128, -64], array.shape), array.dtype)


def _another(default):
    """What a caller might pass in place of a default."""
    if default.dtype.kind == "f":
        return np.asarray(default / 2 + 0.25, default.dtype)
    return np.asarray(default == 0, default.dtype) if default.size < 2 else np.roll(default, 1)
