"""Judge the parts of two models that their equal outputs say nothing of."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from onnx_ir import Value

from onnx_hone.graph.facts import is_float
from onnx_hone.running.runner import RunError
from onnx_hone.running.subject import Subject
from onnx_hone.verification.comparison import Comparison
from onnx_hone.verification.coverage import Variety
from onnx_hone.verification.inner import showing
from onnx_hone.verification.trials import Trials
from onnx_hone.verification.twins import frontier, suppression_settings
from onnx_hone.verification.verdict import NOT_VERIFIED, PASSED, Verdict, complaint

Judge = Callable[[Comparison, Subject], Verdict]


class BlindSpots:
    def __init__(self, usual: Comparison, other: Subject, chosen: Trials, judge: Judge, has_samples: bool) -> None:
        """`judge` compares inner tensors as the outputs were."""
        self._usual, self._subject, self._other = usual, usual.subject, other
        self._chosen, self._judge, self._has_samples = chosen, judge, has_samples

    def status(self, title: str) -> tuple[str, str | None]:
        """With its reason. `title` is what that calls the first model."""
        for end in self._chosen.unexercised:
            if (found := self._judge_unexercised(end))[0] != PASSED:
                return found
        for end in self._chosen.coarse:
            if (found := self._judge_scores(end))[0] != PASSED:
                return found
        ours, theirs = suppression_settings(self._subject.model), suppression_settings(self._other.model)
        if ours and theirs - ours and not any(None in settings for settings in ours):
            return NOT_VERIFIED, "the models have other limits in a NonMaxSuppression, which no input tried has met"
        if self._chosen.unreached_size:
            return NOT_VERIFIED, f"the models may differ once {self._chosen.unreached_size}, which is too large to try"
        if self._chosen.stuck_sizes and not self._has_samples:
            stuck = self._chosen.stuck_sizes[0]
            return NOT_VERIFIED, f"the free size {stuck} ran only at 1, as {title} fails at the others tried"
        return PASSED, None

    def _judge_unexercised(self, end: Value) -> tuple[str, str | None]:
        part = f"all that the {'output' if end.is_graph_output() else 'tensor'} '{end.name}' is computed from"
        unreached = (
            NOT_VERIFIED,
            f"no input tried exercises {part}, and the models differ there. Pass a sample that does",
        )
        ends = frontier(end.name, self._subject.model, self._other.model)
        if None in ends or not (inner := list(filter(None, ends))):
            return unreached if ends else (PASSED, None)
        try:
            comparison, verdict = self._judge_inside(inner)
        except RunError:
            return unreached
        varying = {value.name for value in inner if value in self._chosen.flow.varying}
        if verdict.status == PASSED and varying - Variety(comparison.expected, self._has_samples).varied:
            return unreached
        return verdict.status, verdict.reason

    def _judge_scores(self, end: Value) -> tuple[str, str | None]:
        """Other scores may still give the same output on every input, so they prove no difference."""
        ends = frontier(end.name, self._subject.model, self._other.model)
        scores = [value for value in ends if value and is_float(value)]
        with contextlib.suppress(RunError):
            rejected = self._judge_inside(scores)[1].outcome.rejected if scores else []
            # Under another type or shape, the name stands for something else.
            if apart := next((difference for difference in rejected if not difference.mismatch), None):
                agrees = f"the output '{end.name}' agrees on the few inputs tried"
                return NOT_VERIFIED, f"{agrees}, but {complaint('inner tensor', apart)}"
        return PASSED, None

    def _judge_inside(self, inner: list[Value]) -> tuple[Comparison, Verdict]:
        names = [value.name or "" for value in dict.fromkeys(inner)]
        comparison = Comparison(showing(self._subject, names), self._usual.runner, self._usual.trials)
        return comparison, self._judge(comparison, showing(self._other, names))
