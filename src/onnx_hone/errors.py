"""The exceptions of onnx-hone."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class HoneError(Exception):
    """Bad usage or input. The message names the cause and is meant for the user."""


class CheckFailed(HoneError):
    """The results differ, or `strict`, `min_db` or `require_npu` is not met. `report` is the whole report."""

    def __init__(self, report: dict[str, Any]) -> None:
        super().__init__("; ".join(report["failures"]))
        self.report = report


class Unproved(Exception):
    """A condition is not proved, so the rule that meets this does not fire. Its message is the reason, for `--why`."""


def require(condition: object, reason: str = "") -> None:
    """Give up on the current rule unless the condition holds. `--why` shows the reason."""
    if not condition:
        raise Unproved(reason)


def attempt(function: Callable[..., T], *arguments: object) -> T | None:
    """The function's result, or None if it gives up."""
    try:
        return function(*arguments)
    except Unproved:
        return None
