"""Random graphs of the table's operators in any layout, with axes of size 1, a free size and quantized parts."""

import math
import random

import pytest

from tests.layout.graphs import model
from tests.layout.test_solver import transposed
from tests.support import check

FREE = 7  # Stands for the free size. No other size is a multiple of it.


class Graph:
    def __init__(self, rng, is_quantized):
        self.rng, self.is_quantized = rng, is_quantized
        self.lines, self.inputs, self.shapes, self.unread = [], [], {}, {}
        self.constants = ["float s0 = {0.03125}", "float s1 = {0.0625}", "uint8 z = {128}"]
        self.input([rng.choice((1, 2, FREE)), *(rng.choice((1, 2, 3, 3, 4)) for _ in range(rng.randint(1, 3)))])

    def input(self, sizes):
        name = f"x{len(self.inputs)}"
        self.inputs.append(f"float[{','.join('N' if size == FREE else str(size) for size in sizes)}] {name}")
        self.shapes[name] = list(sizes)
        return name

    def emit(self, expression, sizes):
        name = f"v{len(self.shapes)}"
        if self.is_quantized and self.rng.random() < 0.85:
            scale = "s1" if self.rng.random() < 0.15 else "s0"
            self.lines.append(f"{name}f = {expression}  {name}q = QuantizeLinear({name}f, {scale}, z)")
            expression = f"DequantizeLinear({name}q, {scale}, z)"
        self.lines.append(f"{name} = {expression}")
        self.shapes[name], self.unread[name] = list(sizes), None
        return name

    def transpose(self, x, perm):
        return self.emit(f"T{''.join(map(str, perm))}({x})", [self.shapes[x][axis] for axis in perm])

    def partner(self, sizes):
        """A value, a new input or a constant that broadcasts into these sizes."""
        rng, count = self.rng, len(sizes)
        if rng.random() < 0.6:
            other = rng.choice([name for name, found in self.shapes.items() if sorted(found) == sorted(sizes)])
            axes = rng.sample(range(count), count)
            perm = [axes.pop([self.shapes[other][axis] for axis in axes].index(size)) for size in sizes]
            return self.transpose(other, perm)
        sizes = [rng.choice((size, size, 1)) for size in sizes[rng.randrange(count) :]]
        if FREE in sizes or rng.random() < 0.4:
            return self.input(sizes)
        name, numbers = f"c{len(self.constants)}", (str(rng.randint(-9, 9) / 8) for _ in range(math.prod(sizes)))
        self.constants.append(f"float{sizes} {name} = {{{','.join(numbers)}}}")
        return name

    def grow(self):
        rng, x = self.rng, self.rng.choice(list(self.shapes)[-4:])
        sizes, count = self.shapes[x], len(self.shapes[x])
        axis = rng.randrange(count)
        size, named = sizes[axis], axis - rng.choice((0, count))

        def replaced(*new):
            return [*sizes[:axis], *new, *sizes[axis + 1 :]]

        def reshaped(new):
            return f"Reshape({x}, [{','.join(str(-1 if size == FREE else size) for size in new)}])", new

        def each(here, elsewhere):
            return ",".join(str(here if i == axis else elsewhere) for i in range(count))

        choices = [(f"{rng.choice(('Abs', 'Neg'))}({x})", sizes), (f"ReduceMax({x}, [{named}])", replaced(1))]
        if not self.is_quantized:  # A rounding error can grow to a whole step in a Q.
            choices += [(f"Softmax<axis={named}>({x})", sizes), (f"ReduceSum({x}, [{named}])", replaced(1))]
        if count > 1:
            choices += [(f"ReduceMin<keepdims=0>({x}, [{named}])", replaced())]
        if count > 1 and size == 1:
            choices += [(f"Squeeze({x}, [{named}])", replaced())] * 2
        if count < 5:
            choices += [(f"Unsqueeze({x}, [{axis}])", replaced(1, size))]
        if count < 5 and size % 2 == 0:
            choices += [reshaped(replaced(2, size // 2))] * 3
        if axis and FREE not in sizes[axis - 1 : axis + 1]:
            choices += [reshaped([*sizes[: axis - 1], sizes[axis - 1] * size, *sizes[axis + 1 :]])] * 2
        if size < 5:
            choices += [
                (f"Concat<axis={named}>({x}, {x})", replaced(2 * size)),
                (f"Pad({x}, [{each(1, 0)},{each(1, 0)}])", replaced(size + 2)),
                (f"Gather<axis={named}>({x}, [0,-1])", replaced(2)),
                (f"Slice({x}, [-1], [9], [{named}])", replaced(1)),
                (f"Tile({x}, [{each(2, 1)}])", replaced(2 * size)),
            ]
        self.unread.pop(x, None)
        if (kind := rng.random()) < 0.35:
            self.transpose(x, rng.sample(range(count), count))
        elif kind < 0.55:
            other = self.partner(sizes)
            self.unread.pop(other, None)
            self.emit(f"{rng.choice(('Sub', 'Max'))}({', '.join(rng.sample([x, other], 2))})", sizes)
        else:
            self.emit(*rng.choice(choices))


@pytest.mark.parametrize("is_quantized", [False, True], ids=["float", "quantized"])
def test_results_are_equal_and_no_more_elements_move(seed, is_quantized):
    rng = random.Random(seed)
    graph = Graph(rng, is_quantized)
    for _ in range(rng.randint(4, 24)):
        graph.grow()
    outputs = [name for name in graph.shapes if name[0] == "v" and (name in graph.unread or rng.random() < 0.05)]
    original = model(", ".join(graph.inputs), "  ".join(graph.lines), ", ".join(outputs), ", ".join(graph.constants))
    outcome = check(original, only=rng.choice(([], ["layout"], ["choose_layouts", "choose_layouts_of_sums"])))
    assert transposed(outcome.model)[1] <= transposed(original)[1], outcome
