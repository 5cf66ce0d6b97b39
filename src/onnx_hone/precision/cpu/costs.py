"""How long ONNX Runtime's CPU kernels take, in nanoseconds.

The rates were measured on one thread of a 2.6 GHz Xeon with AVX-512 VNNI. Timing the user's machine would make the
result differ from run to run.
"""

from __future__ import annotations

from typing import NamedTuple

from onnx_hone.precision.products import Product

NODE = 1500.0
# For each element.
ELEMENTWISE = 0.4
ON_CODES = 0.3
QUANTIZE = 0.15
FIND_RANGE = 0.13
CHANGE_LAYOUT = 1.3  # A Q or DQ between Convs, with the change between the float and the integer kernels' layouts.
_PICK = 4.5


class _Rates(NamedTuple):
    multiply_add: float
    result: float
    weight: float  # A large model's weights come from memory in each run.

    def time(self, product: Product, rows: float) -> float:
        each_output = rows * (product.depth * self.multiply_add + self.result) + product.depth * self.weight
        return NODE + product.outputs * each_output


# In float and in int8.
_MATRIX = _Rates(1 / 58, 0.25, 0.3), _Rates(1 / 190, 0.25, 0.08)
_CONV = _Rates(1 / 80, 0.3, 0.3), _Rates(1 / 280, 0.4, 0.08)
_FEW_CHANNELS = _Rates(1 / 80, 0.3, 0.3), _Rates(1 / 40, 0.4, 0.08)
_DEPTHWISE = _Rates(1 / 70, 0.3, 0.3), _Rates(1 / 25, 0.2, 0.08)
_GROUPED = _Rates(1 / 7, 0.3, 0.3), _Rates(1 / 3, 0.4, 0.08)
_CHANNELS_AT_ONCE = 4


def product_time(product: Product, rows: float, in_int8: bool) -> float:
    """`rows` is the number of positions in its result."""
    if len(product.shape) == 2:
        rates = _MATRIX
    elif product.groups > 1:
        rates = _DEPTHWISE if product.groups == product.outputs and product.shape[1] == 1 else _GROUPED
    else:
        rates = _FEW_CHANNELS if product.shape[1] < _CHANNELS_AT_ONCE else _CONV
    return rates[in_int8].time(product, rows)


def picking_time(channels: int, rows: float) -> float:
    return NODE + _PICK * channels * rows


def side_product_time(product: Product, channels: int, rows: float) -> float:
    """Of a float product with a few channels, and of adding its result."""
    rates = _MATRIX[False]
    return 2 * NODE + rows * product.outputs * (channels * rates.multiply_add + rates.result + ELEMENTWISE)
