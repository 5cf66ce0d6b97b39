"""The small families, as each quantizer leaves them, on each NPU target's own back end.

python -m benchmarks.npu_families [FAMILY[.QUANTIZER] ...] [--target NAME] [--samples N]

A result meets the goal if it is one partition, and on the back end is above 22 dB or within 3 dB of the input on ONNX
Runtime's CPU. All dB are against the float model, on unseen samples. The back end's answers are kept on disk.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx_hone
from benchmarks import samples, zoo
from onnx_hone.errors import HoneError
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.running.runner import RunError, Runner, cpu_backend
from onnx_hone.running.subject import Subject
from onnx_hone.targets import find_target

TARGETS = ["qnn-htp", "openvino-npu"]
GOOD_DB, ALLOWED_LOSS_DB = 22, 3
_SECONDS = 600


def optimized(name: str, target: str, out: Path) -> onnx_hone.Result:
    sizes = {key: array.shape for key, array in zoo.inputs(name).items()}
    result = onnx_hone.optimize(zoo.path(name), target=target, input_shapes=sizes, verify=False, embed=True)
    result.save(out)
    return result


@functools.cache
def _cpu() -> Runner:
    return Runner(cpu_backend())


@functools.cache
def _runner(target: str) -> Runner:
    """One process serves all models, and ends with this one."""
    backend = find_target(target).backend
    assert backend is not None
    return Runner(backend(Options(target=target)))


def on_cpu(name: str, path: Path, count: int) -> float:
    """As verification runs it, so that QOperator nodes do not saturate on x86 without VNNI."""
    with tempfile.TemporaryDirectory() as scratch:
        subject, runner = Subject.of(load(path), Path(scratch)), _cpu()
        try:
            return samples.decibels(name, lambda sample: list(subject.run(runner, sample).values()), count=count)
        finally:
            runner.unload()


def on_back_end(name: str, path: Path, result: onnx_hone.Result, count: int) -> tuple[str, float | None]:
    """The NPU partitions + CPU nodes, by the compiler if there is one, and the dB."""
    options = Options(target=result.report["target"])
    target, outputs = find_target(options.target), [output["name"] for output in result.report["output"]["outputs"]]
    predicted = result.report["placement"]["after"]
    assert predicted is not None
    placed = f"{len(predicted['partitions'])} + {len(predicted['cpu_nodes'])}"

    def measure(folder: Path) -> None:
        runner = _runner(options.target)
        try:
            compiled = target.compile and target.compile(runner, path, options)
            run = lambda sample: list(map(runner.run(path, sample, _SECONDS).get, outputs))  # noqa: E731
            decibels = float(samples.decibels(name, run, count=count))
            answer = compiled and f"{len(compiled.partitions)} + {len(compiled.cpu_nodes)}", decibels
        except RunError as error:
            answer = f"fails: {error}", None
        (folder / "answer.json").write_text(json.dumps(answer))

    key = f"{options.target}-{count}-{hashlib.sha256(path.read_bytes()).hexdigest()}"
    compiled, decibels = json.loads((zoo.cached(zoo.CACHE.parent / "npu" / key, measure) / "answer.json").read_text())
    return compiled or placed, decibels


def rows(name: str, targets: list[str], count: int) -> Iterator[list[str]]:
    try:
        source = zoo.path(name)
    except Exception as error:
        yield [name, f"the quantizer fails: {type(error).__name__}"]
        return
    try:
        before = on_cpu(name, source, count)
    except (HoneError, RunError):
        yield [name, "it does not run on the CPU"]
        return
    for target in targets:
        with tempfile.TemporaryDirectory() as scratch:
            result = optimized(name, target, path := Path(scratch, "model.onnx"))
            after = on_cpu(name, path, count)
            placed, emulated = on_back_end(name, path, result, count)
        is_close = emulated is not None and (emulated > GOOD_DB or emulated >= before - ALLOWED_LOSS_DB)
        growth = result.report["output"]["bytes"] / result.report["input"]["bytes"]
        figures = ("" if figure is None else f"{figure:.1f}" for figure in (before, after, emulated))
        yield [name, target, *figures, placed, f"{growth:.2f}", "yes" if is_close and placed == "1 + 0" else "NO"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=zoo.SMALL_FAMILIES, metavar="FAMILY[.QUANTIZER]")
    parser.add_argument("--target", action="append", choices=TARGETS, help="both unless given")
    parser.add_argument("--samples", type=int, default=2)
    arguments = parser.parse_args()
    print("| model | target | input dB | result dB | on the back end | placement | size | goal met |")
    print("|---" * 8 + "|")
    for wanted in arguments.names:
        for name in [wanted] if "." in wanted else [f"{wanted}.{quantizer}" for quantizer in zoo.QUANTIZERS]:
            for cells in rows(name, arguments.target or TARGETS, arguments.samples):
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
