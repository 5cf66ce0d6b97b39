"""The rules for float graphs, one file for each family. Within a list, an earlier rule is asked first."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules import folding, sharing

HOUSEKEEPING = [
    *group("sharing", sharing.dead_node, sharing.share_constants, sharing.share_codes),
    *group("folding", folding),
    *group("sharing", sharing.common_subexpression),
]
