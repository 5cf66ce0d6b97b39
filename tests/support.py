"""The one check that every rule test goes through. It runs ONNX Runtime itself, and shares no code with `verify`."""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort

from onnx_hone import pipeline
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import EXACT
from tests.fuzz.rounding import Jitter, with_noise

SIZES = (3, 1, 0, 2, 8, 32)
MOST_ELEMENTS = 5_000_000
ROUNDING_ERROR = {2: 4e-3, 4: 1e-5, 8: 1e-12}  # By the bytes of a float.


def parse(text, opset=21, ir_version=10):
    """A model from ONNX text. The header may be left out."""
    if "opset_import" not in text:
        microsoft = ', "com.microsoft" : 1' if "com.microsoft" in text else ""
        text = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{microsoft}]>\n{text}'
    return onnx.parser.parse_model(text)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from all_nodes(body)


@dataclass
class Outcome:
    model: onnx.ModelProto
    journal: Journal

    @property
    def ops(self):
        """How many nodes of each operator are left, in subgraphs too, without Constant."""
        return Counter(node.op_type for node in all_nodes(self.model.graph) if node.op_type != "Constant")

    @property
    def fired(self):
        return Counter(rewrite.author.name for rewrite in self.journal.rewrites)

    def __repr__(self):
        return f"{dict(self.fired)}\n{onnx.printer.to_text(self.model)[:4000]}"


def rewrite(model, **options):
    """Optimize without any check."""
    loaded, journal = load(model), Journal()
    pipeline.run(loaded.model, Options(**options), journal)
    assert not journal.failures
    return Outcome(to_proto(loaded.model), journal)


def check(model, *, opset=21, feeds=None, min_db=None, convert_to=None, ill_conditioned=False, **options):
    """Optimize a model, given as text or as a proto, and assert all that is promised of the result.

    It is valid, has the same interface, gives equal results at several sizes (0 and 1 too), and is a fixed point.
    Each element is judged by itself. After exact rules it is equal to its last bits. After rounding rules it is
    within `ROUNDING_ERROR`, or about as far off as rounding errors in the original would put it.
    `feeds` fixes some inputs, `min_db` replaces equality for lossy rules, and `convert_to` is the `opset` option.
    `ill_conditioned` is for models not of our making, which may divide by nearly zero.
    """
    original = parse(model, opset) if isinstance(model, str) else model
    outcome = rewrite(original, opset=convert_to, **options)
    assert_same_results(original, outcome, feeds or {}, min_db, ill_conditioned)
    if is_valid(original):
        onnx.checker.check_model(outcome.model, full_check=True)
    sized = any(options.get(name) for name in ("dims", "denotations", "input_shapes"))
    for old, new in zip(interface(original), interface(outcome.model), strict=True):
        assert new.name == old.name, outcome
        assert old.type.tensor_type.elem_type in (0, new.type.tensor_type.elem_type), outcome
        is_corrected = any(f"'{old.name}' was declared as" in change for change in outcome.journal.changes)
        assert sized or is_corrected or not old.type.ByteSize() or new.type == old.type, outcome
    again = rewrite(outcome.model, **{k: v for k, v in options.items() if k not in ("dims", "denotations")})
    assert not again.fired, f"not a fixed point: {again}"
    assert again.model.SerializeToString() == outcome.model.SerializeToString(), outcome
    return outcome


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def real_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    return [value for value in model.graph.input if value.name not in constants]


def interface(model):
    return [*real_inputs(model), *model.graph.output]


def seeded(model):
    """A copy in which the nth random node has the seed n."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    random = (n for n in all_nodes(model.graph) if n.op_type.startswith("Random") or n.op_type == "Dropout")
    for seed, node in enumerate((n for n in random if n.op_type != "Dropout" or len(n.input) == 3), 1):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", seed if node.op_type == "Dropout" else seed + 0.0))
    return model


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(seeded(model).SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, feeds):
    return session(model).run(None, feeds)


def random_array(rng, dtype, shape):
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(1, 3, shape), dtype)
    return np.asarray(rng.standard_normal(shape) * 2, dtype)


def trials(model):
    """Inputs at several sizes: all free dimensions different, then all equal, then each one 0 or 1 by itself."""
    rng = np.random.default_rng(0)
    shapes = {
        value.name: [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or (value.name, axis)
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        ]
        for value in real_inputs(model)
    }
    free = list(dict.fromkeys(size for shape in shapes.values() for size in shape if not isinstance(size, int)))
    choices = [dict(zip(free, itertools.count(2))), *(dict.fromkeys(free, size) for size in SIZES[: 6 if free else 2])]
    choices += [choices[0] | {name: size} for name in free[: 4 if len(free) > 1 else 0] for size in (0, 1)]
    for sizes in choices:
        if sum(math.prod(sizes.get(size, size) for size in shape) for shape in shapes.values()) > MOST_ELEMENTS:
            continue
        yield {
            value.name: random_array(
                rng,
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
                [sizes.get(size, size) for size in shapes[value.name]],
            )
            for value in real_inputs(model)
        }


def decibels(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    noise = np.sum((expected - actual) ** 2)
    return np.inf if noise == 0 else 10 * np.log10(np.sum(expected**2) / noise)


class NeverRan(AssertionError):
    """The original model runs at none of the sizes tried."""


def assert_same_results(original, outcome, feeds, min_db, ill_conditioned=False):
    before, after = session(original), session(outcome.model)
    is_exact = bool(outcome.journal.steps) and outcome.journal.exactness == EXACT
    is_repeatable = seeded(original) == original  # Or more runs would advance a random node.
    jitter = functools.cache(lambda: Jitter(session(with_noise(original))))
    has_einsum = any(node.op_type == "Einsum" for node in all_nodes(original.graph))
    runs = 0
    for trial in trials(outcome.model):
        inputs = trial | feeds
        if has_einsum and not all(array.size for array in inputs.values()):  # ONNX Runtime's kernel crashes then.
            continue
        try:
            expected = before.run(None, inputs)
        except Exception:
            continue
        runs += 1
        context = ({name: array.shape for name, array in inputs.items()}, outcome)
        actual = after.run(None, inputs)
        if ill_conditioned and is_repeatable:
            actual = within_own_noise(before, inputs, expected, actual)
        for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
            if min_db is None and is_repeatable and _may_be_rounding(want, got, is_exact):
                got = np.where(jitter().unexplained(inputs, index, want, got), got, want)
            assert_close(want, got, min_db, context, is_exact)
    if not runs:
        raise NeverRan


def within_own_noise(before, inputs, expected, actual):
    """The actual outputs, less the errors that moving each input by one rounding makes in the original too."""
    rng = np.random.default_rng(0)

    def nudged(array):
        return np.asarray(np.nextafter(array, rng.choice([-np.inf, np.inf], array.shape).astype(array.dtype)))

    runs = [before.run(None, {n: nudged(a) if a.dtype.kind == "f" else a for n, a in inputs.items()}) for _ in range(4)]
    for want, got, *others in zip(expected, actual, *runs, strict=True):
        if (
            isinstance(want, np.ndarray)
            and want.dtype.kind == "f"
            and all(o.shape == want.shape for o in (got, *others))
        ):
            with np.errstate(invalid="ignore"):
                got = np.where(np.abs(got - want) <= 4 * np.abs(others - want).max(axis=0), want, got)
        yield got


def _may_be_rounding(want, got, is_exact):
    """Whether finite floats are beyond the tolerance, as rounding may put a sum whose terms cancel."""
    if not isinstance(want, np.ndarray) or want.dtype.kind != "f" or (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if is_exact and want.dtype != np.float16:  # ONNX Runtime rounds to float16 between some nodes only.
        return False
    far = ~np.isclose(got, want, rtol=_tolerance(want, is_exact), atol=0, equal_nan=True)
    return far.any() and np.isfinite(want[far]).all() and np.isfinite(got[far]).all()


def _tolerance(want, is_exact):
    """The error that an element may have, as a share of itself. A vector's last elements may take other code."""
    return 2 * float(np.finfo(want.dtype).eps) if is_exact else ROUNDING_ERROR[want.dtype.itemsize]


def assert_close(want, got, min_db=None, context="", is_exact=False):
    if not isinstance(want, np.ndarray):
        assert type(want) is type(got), context
        for pair in zip(want or (), got or (), strict=True):
            if isinstance(pair[0], np.ndarray):
                assert_close(*pair, min_db, context, is_exact)
            else:
                np.testing.assert_equal(*pair)
        return
    assert (got.shape, got.dtype) == (want.shape, want.dtype), context
    if min_db is not None:
        assert decibels(want, got) >= min_db, context
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=_tolerance(want, is_exact), err_msg=context)
    else:
        np.testing.assert_array_equal(got, want, err_msg=context)
