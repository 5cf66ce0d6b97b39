"""Write docs/rules.md from the rules' docstrings: python -m tests.rules_page"""

from pathlib import Path

from onnx_hone.pipeline.catalog import all_rules

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
INTRODUCTION = """# Rules

<!-- Written by `python -m tests.rules_page`. Edit the rules' docstrings, not this page. -->

`--skip` and `--only` take the name of a rule or of a group (the headings). `onnx-hone rules` prints the same list.
[Verification](verification.md) says what the classes promise. A lossy rule, and a rule of a target, runs only under
that target or its flag, at any level. The `forms` run under [`--avoid`](avoid.md), or where `--opset` or a target
needs one.

Q and DQ are QuantizeLinear and DequantizeLinear, *codes* are the quantized numbers between them, and a *unit* is a
[node unit](quantization.md): an operator with a DQ at each input and a Q at each output.
"""


def render():
    groups = {}
    for rule in all_rules():
        summary = " ".join(rule.summary.split()).replace("|", "\\|").replace("*", "\\*").replace("<", "&lt;")
        groups.setdefault(rule.group, []).append(f"| `{rule.name}` | {rule.level} | {rule.exactness} | {summary} |\n")
    head = "| rule | level | class | what it does |\n|---|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {name}\n\n{head}{''.join(rows)}" for name, rows in groups.items())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
