"""The operators that have weights or work on images and sequences. Each function draws one node."""

from __future__ import annotations

import numpy as np

from benchmarks.probe.sketch import FLOATS, MICROSOFT, NUMBERS, Sketch
from benchmarks.probe.tensors import draws

_EQUATIONS = (
    "ij,jk->ik", "ij,kj->ik", "ji,jk->ik", "bij,bjk->bik", "bij,bkj->bik", "bhij,bhjk->bhik", "bhij,bhkj->bhik",
    "bihd,bjhd->bhij", "bhij,bjhd->bihd", "bhwc,hkc->bhwk", "bhwc,wkc->bhwk", "bij,jk->bik", "bchq,bkhc->bkhq",
    "bkhq,bchk->bchq", "bqc,bchw->bqhw", "i,j->ij", "i,i->", "ij->ji", "ij->i", "ii->i", "bij,bij->bi", "ij,ij->ij",
    "...ij,...jk->...ik", "ij,jk", "ij,jk,kl->il", "abcij,abcjk->abcik", "bhwc,hkc->bhkw", "ij,j->i", "bij,bk->bi",
)  # fmt: skip
_TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def _image(s: Sketch, count: int, channels: int = 4) -> list[int]:
    return [s.pick(1, 1, 2), channels, *(s.pick(4, 5, 6, 7) for _ in range(count))]


def _window(s: Sketch, count: int) -> dict[str, object]:
    kernel = [s.pick(1, 2, 3, 3) for _ in range(count)]
    pads = [s.random.randrange(size) for size in kernel * 2]
    border = s.pick({}, {"pads": pads}, {"pads": pads}, {"auto_pad": s.pick("SAME_UPPER", "SAME_LOWER", "VALID")})
    strides = s.pick(None, [2] * count, [s.pick(1, 2, 3) for _ in kernel])
    return {"kernel_shape": kernel, "strides": strides, "dilations": s.rarely([2] * count, [1] * count), **border}


@draws("Conv", "ConvTranspose", weight=14)
def convolution(s: Sketch, name: str) -> None:
    s.type, count, group, features = (
        s.pick(*FLOATS, np.float32),
        s.pick(1, 2, 2, 2, 3),
        s.pick(1, 1, 2, 4),
        s.pick(4, 8),
    )
    window, shape = _window(s, count), _image(s, count)
    channels = [features, 4 // group] if name == "Conv" else [4, features // group]
    x, weight = s.tensor(shape), s.weight([*channels, *window["kernel_shape"]], int(name != "Conv"))
    if name == "ConvTranspose" and window["strides"] == [2] * count:
        window |= s.pick({}, {"output_padding": [1] * count}, {"output_shape": [2 * size for size in shape[2:]]})
    s.op(name, x, weight, s.bias([features]) if s.pick(True, False) else None, group=group, **window)


@draws("AveragePool", "LpPool", "MaxPool", weight=7)
def pooling(s: Sketch, name: str) -> None:
    s.type, count = s.pick(*FLOATS), s.pick(1, 2, 2, 2, 3)
    window = _window(s, count) | {"ceil_mode": s.rarely(1)}
    if s.rarely(True, None):
        window = {"kernel_shape": [9] * count, "strides": [9] * count, "ceil_mode": 1}
    own = {
        "AveragePool": {"count_include_pad": s.pick(0, 1)},
        "LpPool": {"p": s.rarely(1, 3)},
        "MaxPool": {"outputs": s.rarely(2, 1) or 1, "storage_order": s.rarely(0, 1)},
    }
    s.op(name, s.tensor(_image(s, count)), **window, **own[name])


@draws("DepthToSpace", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "LRN", "SpaceToDepth", weight=2)
def on_images(s: Sketch, name: str) -> None:
    s.type = s.pick(*FLOATS)
    own = {
        "DepthToSpace": {"blocksize": 2, "mode": s.pick("DCR", "CRD")},
        "LRN": {"size": s.pick(1, 3, 5), "alpha": s.rarely(0.1), "beta": s.rarely(0.5), "bias": s.rarely(2.0)},
        "SpaceToDepth": {"blocksize": 2},
    }
    s.op(name, s.tensor(_image(s, s.pick(1, 2, 2, 3), 8)), **own.get(name, {}))


@draws("Gemm", weight=10)
def gemm(s: Sketch, name: str) -> None:
    s.type, turn_a, turn_b = s.pick(*FLOATS, np.float32), s.rarely(1), s.pick(0, 1)
    a, b = s.tensor([4, 3] if turn_a else [3, 4]), s.weight([6, 4] if turn_b else [4, 6], 1 - turn_b)
    bias = s.bias(s.pick([6], [6], [6], [1, 6], [3, 6], [3, 1], [1], [])) if s.pick(1, 1, 0) else None
    s.op(name, a, b, bias, transA=turn_a, transB=turn_b, alpha=s.rarely(0.5, 1.0), beta=s.rarely(2.0, 1.0))


@draws("MatMul", weight=12)
def matmul(s: Sketch, name: str) -> None:
    s.type, left = s.pick(*NUMBERS, *FLOATS), s.shape(1)
    right = s.pick([left[-1], 6], [left[-1], 6], [*left[:-2], left[-1], 6], [left[-1]], [1, left[-1], 6])
    if s.rarely(True, None):
        s.op(name, s.weight(left, -2 if left[1:] else 0), s.tensor(right))
    else:
        s.op(name, s.tensor(left), s.weight(right, -1) if s.pick(1, 1, 0) else s.tensor(right))


@draws("Einsum", weight=10)
def einsum(s: Sketch, name: str) -> None:
    s.type, equation = s.pick(*FLOATS), s.pick(*_EQUATIONS)
    sizes = {axis: s.pick(2, 3, 4) for axis in equation}
    first, *others = ([sizes[axis] for axis in term] for term in equation.replace("...", ".").split("->")[0].split(","))
    s.op(name, s.tensor(first), *(s.tensor(shape, stored=s.rarely(True)) for shape in others), equation=equation)


@draws("BatchNormalization", "GroupNormalization", "InstanceNormalization", weight=4)
def channel_norm(s: Sketch, name: str) -> None:
    s.type = s.pick(*FLOATS)
    operands = [s.tensor(_image(s, s.pick(0, 1, 2, 2, 3))), s.weight([4], 0, low=0.2), s.bias([4])]
    if name == "BatchNormalization":
        operands += [s.argument(s.numbers.uniform(0.5, 1, 4)) for _ in range(2)]
    s.op(name, *operands, epsilon=s.rarely(1e-3), num_groups=s.pick(1, 2, 4) if name.startswith("Group") else None)


@draws("LayerNormalization", "RMSNormalization", weight=6)
def layer_norm(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*FLOATS), s.shape(1)
    axis = s.rarely(s.axis(shape)) or -1
    sizes = s.rarely(shape[axis:], [1], [1, *shape[axis:]]) or shape[axis:]
    x, scale = s.tensor(shape), s.weight(sizes, -1, low=0.2)
    bias = s.bias(sizes) if name.startswith("Layer") and s.pick(1, 1, 0) else None
    s.op(name, x, scale, bias, axis=axis, epsilon=s.rarely(1e-12, 1e-3))


@draws("Resize", weight=20)
def resize(s: Sketch, name: str) -> None:
    s.type, count = s.pick(*FLOATS, *FLOATS, np.int32, np.uint8), s.pick(1, 2, 3, 4, 4, 4, 4, 4, 5)
    shape, mode = [s.pick(1, 2), *(s.pick(2, 4, 5, 6) for _ in range(4))][-count:], s.pick("nearest", "linear")
    moved = s.pick(*[range(min(2, count - 1), count)] * 5, range(1, count - 1), [count - 1], [s.axis(shape) % count])
    factors = [s.pick(2, 2, 2, 0.5, 1.5, 3) if axis in moved else 1 for axis in range(count)]
    axes = s.rarely(list(moved)) if s.opset >= 18 else None
    listed = axes or range(count)
    target = s.pick(
        {"scales": s.argument([factors[axis] for axis in listed], np.float32)},
        {"sizes": [int(factors[axis] * shape[axis]) for axis in listed]},
    )
    transformation = s.pick(*_TRANSFORMATIONS * 4, "half_pixel_symmetric", "tf_crop_and_resize")
    roi = s.argument([0] * len(listed) + [1] * len(listed), np.float32) if transformation.startswith("tf") else None
    rare = {"antialias": 1, "exclude_outside": 1, "keep_aspect_ratio_policy": "not_larger", "cubic_coeff_a": -0.5}
    is_odd = bool(s.rarely(True))
    s.op(
        name, s.tensor(shape), roi=roi, axes=axes, mode=s.rarely("cubic", mode) or mode,
        coordinate_transformation_mode=transformation, **target, **dict([s.pick(*rare.items())] * is_odd),
        nearest_mode=s.pick("floor", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    )  # fmt: skip


@draws("GridSample", weight=3)
def grid_sample(s: Sketch, name: str) -> None:
    s.type, count = s.pick(*FLOATS), s.pick(2, 2, 3)
    shape, mode = _image(s, count), s.pick("linear", "linear", "nearest", "cubic")
    x, grid = s.tensor(shape), s.tensor([shape[0], *[3] * count, count], low=-1.1, high=1.1, stored=s.rarely(True))
    mode = mode if s.opset >= 20 or mode == "nearest" else f"bi{mode}"
    s.op(name, x, grid, mode=mode, padding_mode=s.pick("zeros", "border", "reflection"), align_corners=s.pick(0, 1))


@draws("RoiAlign", weight=2)
def roi_align(s: Sketch, name: str) -> None:
    is_stored = s.pick(True, False)
    boxes = s.given(np.array([[0, 0, 3, 3], [1, 0.5, 2.5, 3]], np.float32), is_stored)
    s.op(
        name, s.tensor([1, 4, 6, 6]), boxes, s.given(np.zeros(2, np.int64), is_stored), mode=s.rarely("max"),
        output_height=2, output_width=2, sampling_ratio=s.pick(0, 2), spatial_scale=s.rarely(0.5),
        coordinate_transformation_mode=s.pick("half_pixel", "output_half_pixel") if s.opset >= 16 else None,
    )  # fmt: skip


@draws("GRU", "LSTM", weight=6)
def recurrent(s: Sketch, name: str) -> None:
    s.type, direction = s.pick(*FLOATS), s.pick("forward", "forward", "reverse", "bidirectional")
    ways, rows, batch = 1 + (direction == "bidirectional"), 4 * (4 if name == "LSTM" else 3), s.pick(1, 2)
    x, weights = (
        s.tensor([3, batch, 5]),
        [s.tensor([ways, rows, size], low=-0.5, high=0.5, stored=True) for size in (5, 4)],
    )
    states = {key: s.tensor([ways, batch, 4]) for key in ("initial_h", "initial_c")[: 1 + (name == "LSTM")]}
    rare = {
        "clip": 1.0,
        "sequence_lens": np.full(batch, 2, np.int32),
        "activations": ["Relu", "Tanh", "Tanh"][: rows // 4 - 1] * ways,
        **({"input_forget": 1, "P": np.full([ways, 12], 0.1)} if name == "LSTM" else {}),
    }
    s.op(
        name, x, *weights, s.tensor([ways, 2 * rows], stored=True) if s.pick(1, 1, 0) else None, hidden_size=4,
        direction=direction, outputs=s.pick(1, 2, 1 + len(states)), **s.pick({}, states),
        linear_before_reset=s.pick(0, 1) if name == "GRU" else None, **dict([s.pick(*rare.items())] * s.pick(0, 1)),
    )  # fmt: skip


@draws("Attention", weight=6)
def attention(s: Sketch, name: str) -> None:
    s.type, batch, groups, is_flat = s.pick(*FLOATS), s.pick(1, 2), s.pick(4, 4, 2), s.rarely(True)
    shapes = [[batch, 3, heads * 8] if is_flat else [batch, heads, 3, 8] for heads in (4, groups, groups)]
    past = [s.tensor([batch, groups, 2, 8]) for _ in range(2)] if s.rarely(True) else []
    keys = 5 if past else 3
    masks = [
        s.tensor(s.pick([3, keys], [batch, 1, 3, keys])),
        s.given(np.tri(3, keys, dtype=bool), s.pick(True, False)),
    ]
    s.op(
        name, *map(s.tensor, shapes), s.pick(None, *masks), *past, outputs=3 if past else 1, is_causal=s.rarely(1),
        scale=s.rarely(0.5), softcap=s.rarely(2.0, None), q_num_heads=is_flat and 4, kv_num_heads=is_flat and groups,
    )  # fmt: skip


@draws("RotaryEmbedding", weight=2)
def rotary_embedding(s: Sketch, name: str) -> None:
    s.type, is_flat, part = s.pick(*FLOATS), s.rarely(True), s.rarely(4)
    positions = s.pick(None, s.tensor([1, 3], np.int64, 0, 4))
    tables = [s.tensor([*([5] if positions else [1, 3]), (part or 8) // 2], stored=bool(positions)) for _ in range(2)]
    x = s.tensor([1, 3, 16] if is_flat else [1, 2, 3, 8])
    s.op(name, x, *tables, positions, interleaved=s.rarely(1), num_heads=is_flat and 2, rotary_embedding_dim=part)


@draws(f"{MICROSOFT}.FusedMatMul")
def fused_matmul(s: Sketch, name: str) -> None:
    shape = [*s.shape(0, 2), 4, 4]
    arguments = {"alpha": s.rarely(0.5), "transA": s.rarely(1), "transB": s.pick(0, 1)}
    s.op("FusedMatMul", s.tensor(shape), s.tensor(shape), domain=MICROSOFT, **arguments)
