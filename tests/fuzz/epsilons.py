"""Tell a lost epsilon from rounding.

Where (1 - p) + 1e-9 needs its last term, noise in p explains any result. So a result is also held against the
original without such terms: it must not agree with that one where the original is far from both.
"""

import numpy as np
from onnx import numpy_helper

from tests.fuzz.graphs import copy
from tests.support import session

LARGEST = 1e-4


def without_epsilons(model):
    """A session in which no tiny constant is added, or None if the model adds none."""
    model = copy(model)
    # ONNX Runtime rounds to float16 between some nodes only, so it loses such addends by itself.
    arrays = {t.name: a for t in model.graph.initializer if (a := numpy_helper.to_array(t)).dtype in ("f4", "f8")}
    tiny = {name for name, array in arrays.items() if array.any() and np.ptp(array) == 0 and abs(array).max() < LARGEST}
    added = set()
    for node in (node for node in model.graph.node if node.op_type in ("Add", "Sub")):
        added |= tiny.intersection(node.input)
        node.input[:] = [f"{name}/zero" if name in tiny else name for name in node.input]
    model.graph.initializer.extend(numpy_helper.from_array(arrays[name] * 0, f"{name}/zero") for name in sorted(added))
    return session(model) if added else None


def shows_loss(bare, feeds, index, want, got):
    """Whether some element of this output is what the session `bare` gives, and far from the original's."""
    if bare is None or want.dtype.kind != "f" or (without := bare.run(None, feeds)[index]).shape != want.shape:
        return False
    return (np.isfinite(want) & (got == without) & ~np.isclose(got, want, rtol=0.25, atol=0)).any()
