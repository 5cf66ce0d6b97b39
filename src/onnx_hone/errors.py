"""The exceptions of onnx-hone."""


class HoneError(Exception):
    """Bad usage or input. The message names the cause and is meant for the user."""


class Unproved(Exception):
    """A fact that was asked for is not known. A rule that meets this does not fire."""


def require(condition: object) -> None:
    """Give up on the current rule unless the condition holds."""
    if not condition:
        raise Unproved
