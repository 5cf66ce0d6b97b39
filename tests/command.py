"""Run the command in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

import onnx

from onnx_hone.cli.main import main
from tests.support import parse


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)


def hone(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


def saved(model, path, **options):
    onnx.save(parse(model) if isinstance(model, str) else model, path, format="protobuf", **options)
    return path


def refused(*arguments):
    """The one message of a run that must end with status 2."""
    ran = hone(*arguments)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1), ran
    return ran.err


def with_weights(text, **arrays):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model
