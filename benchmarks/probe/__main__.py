"""Hold the description of the HTP against Qualcomm's compiler and emulator, on small random models.

python -m benchmarks.probe [OPERATOR ...] [--first N] [--count N] [--soc CHIP] [--show OPERATOR:N]
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from collections import Counter
from pathlib import Path

import onnx

from benchmarks.probe.campaign import RIGHT_DB, UNKNOWN, WHOLE, Answer, Case, Prober, draw, names
from onnx_hone.errors import HoneError
from onnx_hone.options import Options

_ROWS = {
    "models": lambda answer: True,
    "whole, by the compiler": lambda answer: answer.compiled == WHOLE,
    "called whole": lambda answer: answer.predicted == WHOLE,
    "falsely called whole": lambda answer: answer.is_falsely_whole,
    "falsely called split": lambda answer: answer.is_falsely_split,
    "called unknown": lambda answer: answer.predicted == UNKNOWN,
    f"whole, but under {RIGHT_DB} dB on the emulator": lambda answer: answer.is_wrong,
    "of those, called whole without a warning": lambda answer: answer.is_silently_wrong,
    f"under {RIGHT_DB} dB on the CPU": lambda answer: answer.is_spoiled,
}


def describe(case: Case) -> str:
    """The probed node in one line, with the type and the shape of each input. A * marks a constant."""
    graph, (node,) = case.model.graph, (node for node in case.model.graph.node if node.name == "probed")
    stored = {tensor.name.removesuffix("_codes"): onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def operand(name: str) -> str:
        array = (case.inputs | stored).get(name.removesuffix("_real"))
        if array is None:
            return ""
        if name in stored and array.size <= 10 and (array.dtype.kind == "i" or node.op_type == "Resize"):
            return str(array.tolist()).replace(" ", "")
        return f"{'' if name.startswith('x') else '*'}{array.dtype.str[1:]}{list(array.shape)}".replace(" ", "")

    values = (
        f"{a.name}={onnx.helper.get_attribute_value(a)}".replace(" ", "").replace("b'", "'") for a in node.attribute
    )
    form = f"@{case.model.opset_import[0].version} {'/'.join(case.notes)}"
    return f"({' '.join(map(operand, node.input))}) {' '.join(values)} {form}"


def finding(answer: Answer) -> str | None:
    if answer.is_falsely_whole:
        return f"called whole, but {answer.compiled}"
    if answer.is_spoiled:
        return f"{answer.kept_db:.0f} dB on the CPU"
    if answer.is_wrong:
        return f"{answer.emulated_db:.0f} dB on the emulator" + ", without a warning" * answer.is_silently_wrong
    return f"whole, though {answer.reason}" if answer.is_falsely_split else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR")
    parser.add_argument("--first", type=int, default=0, help="the first round of seeds")
    parser.add_argument("--count", type=int, default=8, help="how many rounds")
    parser.add_argument("--soc")
    parser.add_argument("--show", metavar="OPERATOR:N", help="print this model, as it is and optimized")
    arguments = parser.parse_args()
    wanted = [arguments.show] if arguments.show else names(arguments.first, arguments.count, arguments.operators)
    counts: Counter[tuple[str, int]] = Counter()
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        prober = Prober(Options(target="qnn-htp", soc=arguments.soc), Path(scratch))
        with contextlib.closing(prober.runner):
            for case in filter(None, map(draw, wanted)):
                try:
                    answers = prober.ask(case)
                except (AssertionError, HoneError) as error:
                    print(case.name, describe(case), f"| optimize fails: {error}", flush=True)
                    failed += 1
                    continue
                counts.update(
                    (row, i) for i, answer in enumerate(answers) for row, test in _ROWS.items() if test(answer)
                )
                for when, answer in zip(("as it is", "optimized"), answers, strict=True):
                    if arguments.show:
                        print(onnx.printer.to_text(answer.model))
                    if found := finding(answer):
                        print(case.name, describe(case), f"| {when}: {found}", flush=True)
    print("\n| | as they are | optimized |\n|---|---|---|")
    for row in _ROWS:
        print(f"| {row} | {counts[row, 0]:,} | {counts[row, 1]:,} |")
    if failed:
        raise SystemExit(f"optimize failed on {failed} more")


if __name__ == "__main__":
    main()
