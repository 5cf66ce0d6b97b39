"""Error feedback, the choice of a range, and the search for a goal, each by itself."""

import itertools

import numpy as np
import pytest

from onnx_hone.precision.goal import Border, Problem, meet_goal
from onnx_hone.precision.observing.histogram import Histogram
from onnx_hone.precision.rounding import round_weight
from tests.precision.models import normal


@pytest.mark.parametrize("groups", [1, 3])
def test_error_feedback_and_the_bias_beat_nearest_rounding_on_unseen_rows(groups):
    mixing = normal(12, 100)
    seen, unseen = (normal(500, groups, 12, seed=s) @ mixing + normal(500, groups, 100, seed=s) / 3 + 5 for s in (1, 2))
    matrices, scale = normal(groups, 100, 6), np.float32(0.5)

    def noise(codes, shift):
        errors = np.einsum("rgt,gto->rgo", unseen, matrices - codes * scale).reshape(500, -1) - shift
        return np.square(errors).mean()

    rounded = round_weight(matrices, scale, (-8, 7), seen, np.ones(500), has_bias=True)
    assert rounded.codes.min() >= -8 and rounded.codes.max() <= 7
    assert noise(rounded.codes, rounded.bias_shift) < noise(np.rint(matrices / scale), 0) / 20
    assert rounded.error.mean() == pytest.approx(noise(rounded.codes, rounded.bias_shift), rel=0.3)


def test_outputs_cancel_each_others_errors_where_few_directions_matter():
    matrix, scale, readout = normal(1, 40, 60), np.float32(0.05), normal(3, 60)
    gradients = normal(800, 3) @ readout

    def noise(given):
        rounded = round_weight(matrix, scale, (-127, 127), normal(800, 1, 40), np.ones(800), False, given)
        return np.square((matrix - rounded.codes * scale) @ readout.T).sum()

    assert noise(gradients) < noise(None) / 2


def best_range(values, gradient):
    histogram = Histogram()
    histogram.add_extremes(values)
    histogram.add_gradient(None, values, gradient)
    return histogram.as_read_by().best_range(histogram.low, histogram.high, 255, symmetric=False)


def test_an_outlier_is_clipped_only_if_no_output_depends_on_it():
    values = np.append(normal(1000), np.float32(100))
    assert best_range(values, np.ones(1001))[1] > 90
    assert 2.5 < best_range(values, values < 100)[1] < 5


def test_values_on_the_flat_of_a_sigmoid_are_not_moved_to_its_slope():
    values = np.concatenate([normal(1000, size=3), np.full(100_000, -60, np.float32)])
    sigmoid = 1 / (1 + np.exp(-values))
    assert -20 < best_range(values, sigmoid * (1 - sigmoid))[0] < -7


def chain(noises, border_cost):
    count = len(noises)
    table = np.array([[0, 1], [1, 0]])
    borders = [Border(a, b, table * border_cost, table * 0.0) for a, b in itertools.pairwise(range(count))]
    return Problem(np.tile([1.0, 2.0], (count, 1)), np.array([[noise, 0] for noise in noises]), borders)


def test_regions_are_widened_where_borders_cost_more_than_the_place_between():
    noises = [1e-5, 1e-5, 1e-5, 0.1, 1e-5, 0.1]
    assert chain(noises, 0).cheapest(30) == (0, 0, 0, 1, 0, 1)
    assert chain(noises, 1).cheapest(30) == (0, 0, 0, 1, 1, 1)


@pytest.mark.parametrize("bias", [-9, 0, 9])
def test_measurements_overrule_the_estimates(bias):
    problem = chain([10 ** (-number / 10) for number in range(10, 50)], 0)

    def measure(choice):
        return -10 * np.log10(problem.noise(choice) + 1e-12) + bias

    assert 20 <= measure(meet_goal(problem, 20, measure)) < 21.5
