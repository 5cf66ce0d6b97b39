"""Features that lead to the leaves in which two tree ensembles differ. Noise reaches few of a deep tree's leaves."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx_ir import Node, TensorProtocol

from onnx_hone.graph.facts import Array
from onnx_hone.graph.nodes import op

ENSEMBLES = tuple(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))
_MARGIN = 1e-4  # Any nearer to a threshold, and rounding would explain another leaf.
# In the order of TreeEnsemble's numbers for them.
_MODES: dict[str, Callable[[Any, Any], bool]] = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
    "BRANCH_MEMBER": lambda x, members: x in members,
}


class _Split(NamedTuple):
    feature: int
    mode: str
    threshold: Any  # Or the tuple of members.


_Path = tuple[tuple[_Split, bool], ...]
# Each split with the nodes for true and for false, and the weight of each leaf for each target.
_Splits = dict[Hashable, tuple[_Split, Hashable, Hashable]]
_Leaves = Mapping[Hashable, list[tuple[int, float]]]


def rows_to_changed_leaves(first: Node, second: Node, row: Array) -> Iterator[Array]:
    """Variations of a row of features near both far corners of each such leaf and on one, the largest change first."""
    ours, theirs = _weights(first), _weights(second)
    changes = {key: abs(ours[key] - theirs[key]) for key in (*ours, *theirs) if ours[key] != theirs[key]}
    for path, _ in sorted(changes, key=changes.__getitem__, reverse=True):
        corners = np.stack([row] * 3)
        for feature in {split.feature for split, _ in path if 0 <= split.feature < row.size}:
            if numbers := _passing([(split, side) for split, side in path if split.feature == feature], row.dtype):
                corners[:, feature] = numbers
        yield from corners


def _passing(tests: list[tuple[_Split, bool]], kind: np.dtype[Any]) -> list[Any]:
    """Of the numbers near the thresholds that pass these tests: the least, the greatest, and one on a threshold."""

    def passing(numbers: Array) -> list[Any]:
        with np.errstate(all="ignore"):
            stored = numbers.astype(kind).tolist()
        return [x for x in stored if all(_MODES[split.mode](x, split.threshold) == side for split, side in tests)]

    limits = np.array([x for split, _ in tests for x in np.ravel(split.threshold) if math.isfinite(x)])
    margin = (abs(limits) + _MARGIN) * _MARGIN if kind.kind == "f" else 1
    on, beside = passing(limits), passing(np.concatenate([limits - margin, limits + margin]))
    return [min(beside or on), max(beside or on), (on or beside)[0]] if on or beside else []


def _weights(node: Node) -> defaultdict[tuple[_Path, int], float]:
    """For each path to a leaf and each target, summed over the trees."""
    given = {name.removesuffix("_as_tensor"): found.value for name, found in node.attributes.items()}
    lists = {name: x.numpy().tolist() if isinstance(x, TensorProtocol) else x for name, x in given.items()}
    splits, leaves = _read_ensemble(lists) if op(node) == ENSEMBLES[0] else _read_older(lists)
    parents = Counter(child for _, *children in splits.values() for child in children)
    pending: list[tuple[Hashable, _Path]] = [(key, ()) for key in (*splits, *leaves) if not parents[key]]
    weights: defaultdict[tuple[_Path, int], float] = defaultdict(float)
    while pending:
        key, path = pending.pop()
        if key in splits:
            split, if_true, if_false = splits.pop(key)
            pending += [(if_true, (*path, (split, True))), (if_false, (*path, (split, False)))]
        for target, weight in leaves.get(key, ()):
            weights[path, target] += weight
    return weights


def _read_older(lists: Mapping[str, Any]) -> tuple[_Splits, _Leaves]:
    parts = ("treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids")
    splits: _Splits = {
        (tree, node): (_Split(feature, mode, threshold), (tree, if_true), (tree, if_false))
        for tree, node, feature, mode, threshold, if_true, if_false in _columns(lists, "nodes", parts)
        if mode in _MODES
    }
    leaves = defaultdict[Hashable, list[tuple[int, float]]](list)
    for prefix in ("class", "target"):
        for tree, node, target, weight in _columns(lists, prefix, ("treeids", "nodeids", "ids", "weights")):
            leaves[tree, node].append((target, weight))
    return splits, leaves


def _read_ensemble(lists: Mapping[str, Any]) -> tuple[_Splits, _Leaves]:
    parts = ("featureids", "modes", "splits", "trueleafs", "truenodeids", "falseleafs", "falsenodeids")
    members = iter(lists.get("membership_values", ()))  # A NaN ends each node's.
    splits: _Splits = {}
    for node, (feature, number, threshold, *children) in enumerate(_columns(lists, "nodes", parts)):
        if (mode := list(_MODES)[number]) == "BRANCH_MEMBER":
            threshold = tuple(itertools.takewhile(lambda x: not math.isnan(x), members))
        splits[0, node] = _Split(feature, mode, threshold), tuple(children[:2]), tuple(children[2:])
    return splits, {(1, leaf): [pair] for leaf, pair in enumerate(_columns(lists, "leaf", ("targetids", "weights")))}


def _columns(lists: Mapping[str, Any], prefix: str, names: tuple[str, ...]) -> Iterator[Any]:
    return zip(*(lists.get(f"{prefix}_{name}", ()) for name in names), strict=False)
