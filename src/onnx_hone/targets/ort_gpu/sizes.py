"""A 0 in a Reshape's target copies a size, so that no shape behind it is proved while a free size may be 0."""

from __future__ import annotations

from onnx_ir import Model

from onnx_hone.graph import dims
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.rules.structure.reshapes import nonzero_sizes
from onnx_hone.targets.placement import running_nodes


@graph_pass(exactness=EXACT)
def prove_sizes_nonzero(g: Editor) -> None:
    """A free size next to the -1 of a Reshape is not 0 wherever the model runs, which lets more attentions fuse."""
    g.know_nonzero(_nonzero_names(g.model))


def _nonzero_names(model: Model) -> set[str]:
    """Only the nodes that every run needs count."""
    sizes = {size for node in running_nodes(model) for size in nonzero_sizes(node)}
    factors = (atom for size in sizes for atom in dims.atoms_in(size) if dims.with_zeros(size, [atom]) == 0)
    return {atom.args for atom in factors if atom.kind == "name"}
