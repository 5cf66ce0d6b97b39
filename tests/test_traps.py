"""Models on which a careless rewrite gives a wrong answer, and ONNX Runtime's own optimizer test models."""

from pathlib import Path

import onnx
import pytest

from tests.support import NeverRan, check, is_valid, parse, rewrite, session

TRAPS = sorted(Path(__file__).with_name("traps").glob("*.onnxtxt"))


def pytest_generate_tests(metafunc):
    if "corpus_model" in metafunc.fixturenames:
        folder = metafunc.config.getoption("--corpus")
        paths = sorted(Path(folder).rglob("*.onnx")) if folder else []
        metafunc.parametrize("corpus_model", paths, ids=lambda path: path.stem)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path, level):
    model = parse(path.read_text(encoding="utf-8"))
    assert check(model, level=level).model.ByteSize() < model.ByteSize() + 2000


def test_corpus(corpus_model):
    model = onnx.load(corpus_model)
    try:
        session(model)
    except Exception:
        assert is_valid(rewrite(model).model) or not is_valid(model)
        return
    try:
        check(model, ill_conditioned=True)
    except NeverRan:
        session(rewrite(model).model)
