"""What a Reshape's target means when it is symbolic, and which constant target means a given shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape

_MOST_ATOMS = 4


def resolve_target(source: Shape | None, target: Sequence[Dim], allow_zero: bool) -> list[Dim | None]:
    """The shape that a Reshape gives, with None for a size that is not known."""
    require(target.count(-1) <= 1, "a Reshape's target has several -1")
    require(all(dims.upper(entry) >= -1 for entry in target), "a Reshape's target has an entry below -1")
    result = [_entry(source, target, axis, allow_zero) for axis in range(len(target))]
    if source is None:
        return result
    total = dims.product(source)
    known = dims.product(size for size in result if size is not None)
    if result.count(None) == 1 and known != 0:
        open_axis = result.index(None)
        # An entry that is not a literal -1 can also be resolved, unless the other sizes may multiply to 0.
        if target[open_axis] == -1 or dims.lower(known) > 0:
            require(
                not (isinstance(total, int) and isinstance(known, int) and total % known),
                "a Reshape's target does not divide the number of elements",
            )
            result[open_axis] = dims.floor_divide(total, known)
    elif None not in result:
        require(
            known == total or not (isinstance(known, int) and isinstance(total, int)),
            "a Reshape changes the number of elements",
        )
    return result


def _entry(source: Shape | None, target: Sequence[Dim], axis: int, allow_zero: bool) -> Dim | None:
    entry = target[axis]
    if dims.lower(entry) < 0:
        return None
    if allow_zero or dims.lower(entry) > 0:
        return entry
    if source is None:
        return None
    if axis >= len(source):  # A 0 here is an error.
        require(entry != 0, "a Reshape's target copies an axis that the input lacks")
        return entry
    if entry == 0:
        return source[axis]
    if dims.exact_quotient(source[axis], entry) is not None or _zero_fails_or_stays(source, target, axis):
        return entry
    return dims.opaque("or_copy", (entry, source[axis]))


def _zero_fails_or_stays(source: Shape, target: Sequence[Dim], axis: int) -> bool:
    """A symbolic entry that is 0 at run time copies the input's size instead. Whether that never shows."""
    symbolic = [size for size in (*source, *target) if not isinstance(size, int)]
    atoms = [atom for atom in dims.atoms_in(*symbolic) if atom.low <= 0]
    if len(atoms) > _MOST_ATOMS or not all(_is_sum_of_sizes(size) for size in symbolic):
        return False
    for count in range(1, len(atoms) + 1):
        for zeros in itertools.combinations(atoms, count):
            # The other atoms are positive, so a size is 0 exactly if its polynomial is.
            before = [dims.with_zeros(size, zeros) for size in source]
            asked = [dims.with_zeros(size, zeros) for size in target]
            if asked[axis] != 0 or before[axis] == 0 or 0 in asked[len(before) :]:
                continue
            after = [before[i] if size == 0 else size for i, size in enumerate(asked)]
            fails = 0 in after if -1 in after else (0 in after) != (0 in before)
            if not fails:
                return False
    return True


def _is_sum_of_sizes(dim: Dim) -> bool:
    return all(factor > 0 and all(atom.low >= 0 for atom in atoms) for atoms, factor in dims.terms_of(dim).items())


def constant_target(source: Shape | None, wanted: Shape, nonzero: Sequence[Dim] = ()) -> list[int] | None:
    """A target without `allowzero` that turns `source` into `wanted` at every size, if there is one.

    `nonzero` lists sizes that are known not to be 0. A -1 cannot be resolved next to a size that is.
    """

    def is_positive(size: Dim) -> bool:
        return dims.lower(size) > 0 or any(dims.exact_quotient(known, size) is not None for known in nonzero)

    target = []
    for axis, size in enumerate(wanted):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if source is not None and axis < len(source) and source[axis] == size else -1)
    others = [size for size, entry in zip(wanted, target, strict=True) if entry != -1]
    if len(others) == len(wanted) or (len(others) == len(wanted) - 1 and all(map(is_positive, others))):
        return target
    return None


def joining_axis(shapes: Sequence[Shape], outer: Dim) -> int:
    """The axis in which alone the shapes differ, with `outer` positions in front of it."""
    for axis in reversed(range(len(shapes[0]))):
        others = {(len(sizes), sizes[:axis], sizes[axis + 1 :]) for sizes in shapes}
        if len(others) == 1 and dims.product(shapes[0][:axis]) == outer:
            return axis
    raise Unproved("the reshaped parts cannot be joined along one axis")
