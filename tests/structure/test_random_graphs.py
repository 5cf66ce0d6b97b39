"""Random chains of data movement, with free sizes that turn out to be 0 and 1 too."""

import contextlib
import random

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from tests.structure.cases import END, model
from tests.support import NeverRan, check


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--graphs") or 40
    metafunc.parametrize("seed", range(first, first + count))


class Graph:
    """Each `add_` method appends a few nodes and returns the last output and its sizes, with None for a free one."""

    def __init__(self, rng):
        self.rng, self.nodes = rng, []

    def node(self, text, count=1):
        names = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(f"{', '.join(names)} = {text}")
        return names[0] if count == 1 else names

    def axis(self, sizes):
        return self.rng.randrange(-len(sizes), len(sizes))

    def size(self, x, axis):
        sizes = self.node(f"Shape({x})")
        size = self.node(f"Gather({sizes}, #{axis})")
        return self.node(f"Unsqueeze({size}, [0])")

    def target(self, x, axes):
        """Sizes of `x` for ints, products of them for tuples, and constants for lists."""

        def entry(axis):
            if isinstance(axis, tuple):
                return self.node(f"Mul({self.size(x, axis[0])}, {self.size(x, axis[1])})")
            return self.node(f"Identity({axis})") if isinstance(axis, list) else self.size(x, axis)

        return self.node(f"Concat<axis=0>({', '.join(map(entry, axes))})")

    def bound(self, x, axis):
        if self.rng.random() < 0.2:
            return self.node(f"Sub({self.size(x, axis)}, [{self.rng.randrange(4)}])"), None
        number = self.rng.choice([0, 0, 1, 2, 3, -1, -2, -3, END - 1, -END])
        return f"[{number}]", number

    def add_slice(self, x, sizes):
        axis, step = self.axis(sizes), self.rng.choice([1, 1, 1, 1, 2, -1, -2])
        (start, a), (end, b) = (
            self.bound(x, axis),
            self.bound(x, axis) if step < 0 or self.rng.random() < 0.5 else ("[END]", END),
        )
        known = step > 0 and None not in (a, b, sizes[axis])
        sizes[axis] = len(range(sizes[axis])[a:b:step]) if known else None
        return self.node(f"Slice({x}, {start}, {end}, [{axis}], [{step}])"), sizes

    def add_cut_and_join(self, x, sizes):
        axis, at = self.axis(sizes), self.rng.choice([1, 2, -1])
        if sizes[axis] and sizes[axis] > 1 and self.rng.random() < 0.4:
            parts = self.node(f"Split<axis={axis}>({x}, [1,{sizes[axis] - 1}])", 2)
        else:
            parts = [self.node(f"Slice({x}, [{a}], [{b}], [{axis}])") for a, b in ((0, at), (at, END))]
        self.rng.shuffle(parts)
        return self.node(f"Concat<axis={axis}>({', '.join(parts)})"), sizes

    def add_concat(self, x, sizes):
        axis = self.axis(sizes)
        sizes[axis] = sizes[axis] and 2 * sizes[axis]
        return self.node(f"Concat<axis={axis}>({x}, {self.node(f'Sin({x})')})"), sizes

    def add_gather(self, x, sizes):
        axis, length = self.axis(sizes), self.rng.randrange(4)
        first, step = self.rng.choice([0, 0, 1, -1, -2]), self.rng.choice([1, 1, -1, 0])
        if not length and len(sizes) > 1:
            del sizes[axis]
            return self.node(f"Gather<axis={axis}>({x}, #{first})"), sizes
        sizes[axis] = length = length or 1
        return self.node(f"Gather<axis={axis}>({x}, {[first + step * i for i in range(length)]})"), sizes

    def add_range(self, x, sizes):
        axis = self.axis(sizes)
        size = self.node(f"Squeeze({self.size(x, axis)})")
        limit = self.node(f"Sub({size}, #{self.rng.choice([0, 0, 1, 2])})")
        sizes[axis] = None
        indices = self.node(f"Range(#{self.rng.choice([0, 0, 1, -1])}, {limit}, #1)")
        return self.node(f"Gather<axis={axis}>({x}, {indices})"), sizes

    def add_unsqueeze(self, x, sizes):
        axis = self.rng.randrange(len(sizes) + 1)
        return self.node(f"Unsqueeze({x}, [{axis}])"), [*sizes[:axis], 1, *sizes[axis:]]

    def add_flatten(self, x, sizes):
        return self.node(f"Flatten<axis={self.axis(sizes)}>({x})"), [None, None]

    def add_reshape(self, x, sizes):
        axes = list(range(len(sizes)))
        if self.rng.random() < 0.3:
            self.rng.shuffle(axes)
        sizes, at = [sizes[axis] for axis in axes], self.rng.randrange(len(axes))
        if at + 1 < len(axes) and self.rng.random() < 0.5:
            axes[at : at + 2], sizes[at : at + 2] = [tuple(axes[at : at + 2])], [None]
        elif sizes[at] in (4, 6):
            axes[at : at + 1], sizes[at : at + 1] = [[2], [sizes[at] // 2]], [2, sizes[at] // 2]
        if self.rng.random() < 0.3:
            axes[self.rng.randrange(len(axes))] = [-1]
        zero = "<allowzero=1>" if [-1] not in axes and self.rng.random() < 0.3 else ""
        return self.node(f"Reshape{zero}({x}, {self.target(x, axes)})"), sizes

    def add_expand(self, x, sizes):
        axes = [self.rng.choice([[2], [1], 0] if size == 1 else [[1], axis]) for axis, size in enumerate(sizes)]
        return self.node(f"Expand({x}, {self.target(x, axes)})"), [None if size == 1 else size for size in sizes]

    def add_pad(self, x, sizes):
        axis, before, after = self.axis(sizes), self.rng.randrange(3), self.rng.randrange(2)
        pads = [[0] * len(sizes), [0] * len(sizes)]
        pads[0][axis], pads[1][axis], sizes[axis] = before, after, None
        return self.node(f"Pad({x}, {pads[0] + pads[1]})"), sizes

    def add_reduction(self, x, sizes):
        axis, keep = self.axis(sizes), int(len(sizes) == 1 or self.rng.random() < 0.5)
        sizes[axis % len(sizes) : axis % len(sizes) + 1] = [1] * keep
        return self.node(f"ReduceSum<keepdims={keep}>({x}, [{axis % (len(sizes) + 1 - keep)}])"), sizes

    def add_arithmetic(self, x, sizes):
        ones = self.node(f"ConstantOfShape<value=float[1] {{2}}>({self.node(f'Shape({x})')})")
        return self.node(self.rng.choice([f"Sin({x})", f"Max({x}, {ones})", f"Softmax<axis=-1>({x})"])), sizes

    def add_transpose(self, x, sizes):
        perm = self.rng.sample(range(len(sizes)), len(sizes))
        return self.node(f"Transpose<perm={perm}>({x})"), [sizes[axis] for axis in perm]


def random_model(rng):
    graph, sizes = Graph(rng), [rng.choice([None, None, 1, 3, 4, 6, 16]) for _ in range(rng.randint(1, 3))]
    declared = ",".join(str(size or rng.choice("NNM")) for size in sizes)
    steps = rng.sample([getattr(graph, name) for name in dir(graph) if name.startswith("add_")], 4)
    values = [("x", sizes)]
    for _ in range(rng.randint(2, 7)):
        x, sizes = values[-1] if rng.random() < 0.85 else rng.choice(values)
        values.append(rng.choice(steps)(x, list(sizes)))
    outputs = {
        values[-1][0],
        rng.choice(values[1:])[0] if rng.random() < 0.3 else graph.node(f"Shape({values[-2][0]})"),
    }
    return model(f"float[{declared}] x", "; ".join(graph.nodes), ", ".join(sorted(outputs)), rng.choice([14, 21]))


def test_random_movement(seed):
    rng = random.Random(seed)
    for _ in range(20):
        with contextlib.suppress(NeverRan, Fail, InvalidArgument):  # Not every draw is a model that runs.
            proto = random_model(rng)
            break
    else:
        pytest.fail("no model runs")
    assert check(proto).model.graph.output
