"""What a worker says about its attempts: spans and results."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

from rollyard.errors import Conflict, Invalid, ServiceError
from rollyard.models.encoding import digest
from rollyard.models.rollouts import Error, Span
from rollyard.models.states import AttemptStatus
from rollyard.models.workers import Report
from rollyard.store import endings, spans
from rollyard.store.endings import Ending
from rollyard.store.sql import Row
from rollyard.store.transaction import Transaction

REWARD_ATTRIBUTE = "rollyard.reward"
SCORE_PREFIX = "rollyard.score."
_TAKEN_AWAY = (AttemptStatus.EXPIRED, AttemptStatus.CANCELLED, AttemptStatus.RELEASED)


def add_spans(tx: Transaction, attempt_id: str, sent: Sequence[Span]) -> None:
    """Spans may come after the result, but not after the lease was lost."""
    held = endings.lock_one(tx, attempt_id)
    if held.status in _TAKEN_AWAY:
        raise endings.over(held)
    if rows := spans.new_rows(tx, attempt_id, held.span_count, sent):
        tx.run_each(spans.INSERT, rows)
        tx.run(endings.SET_ATTEMPT, of=attempt_id, span_count=held.span_count + len(rows))


def record(tx: Transaction, reports: Sequence[tuple[str, Report]]) -> list[ServiceError | None]:
    """Takes (attempt id, result) pairs. One that is refused changes nothing and harms no other."""
    held = endings.lock(tx, {id for id, _ in reports})
    accepted: dict[str, Ending] = {}
    span_rows: list[dict[str, Any]] = []
    refusals: list[ServiceError | None] = []
    for id, report in reports:
        try:
            row = endings.find(held, id)
            if id in accepted:
                _require_same(row, accepted[id].report_digest, report)
            elif row.status != AttemptStatus.RUNNING:
                _require_same(row, row.report_digest, report)
            else:
                rows = spans.new_rows(tx, id, row.span_count, report.spans)
                accepted[id] = _ending(tx, row, report, len(rows))
                span_rows += rows
        except ServiceError as error:
            refusals.append(error)
        else:
            refusals.append(None)
    tx.run_each(spans.INSERT, span_rows)
    endings.end(tx, list(accepted.values()))
    return refusals


def record_one(tx: Transaction, attempt_id: str, report: Report) -> None:
    if refusal := record(tx, [(attempt_id, report)])[0]:
        raise refusal


def _digest(report: Report) -> str:
    said = (report.reward, report.output, report.feedback, report.scores, report.usd)
    failure = report.error and (report.error.kind, report.error.message)
    try:
        return digest(said, failure, [span.span_id for span in report.spans])
    except ValueError:
        raise Invalid("The output holds NaN or infinity, which JSON cannot store.") from None


def _require_same(held: Row, earlier: str | None, report: Report) -> None:
    if earlier is None:
        raise endings.over(held)
    if earlier != _digest(report):
        raise Conflict(f"The attempt {held.id} has a result already, with other content.")


def _ending(tx: Transaction, held: Row, report: Report, new_spans: int) -> Ending:
    ending = Ending(held, AttemptStatus.SUCCEEDED, new_spans=new_spans, usd=report.usd)
    reward, scores = report.reward, report.scores
    if failure := report.error:
        tx.encode(failure.message, "The error's message")
        ending.status = AttemptStatus.FAILED if failure.kind == "agent" else AttemptStatus.ERRORED
        ending.error = Error(kind=failure.kind, message=failure.message, timeout=failure.timeout)
        ending.crash, ending.retry_after = failure.crash, failure.retry_after or 0
        reward, scores = None, {}
    elif reward is None:
        stored = spans.of_attempts(tx, [held.id])[held.id] if held.span_count else []
        reward, traced_scores = _reward_in(stored + report.spans)
        scores = traced_scores | scores
    ending.result = {
        "reward": reward,
        "usd": report.usd,
        "scores": tx.encode(scores, "The scores"),
        "output": tx.encode(report.output, "The output"),
        "feedback": tx.encode(report.feedback, "The feedback"),
    }
    ending.report_digest = _digest(report)
    return ending


def _reward_in(trace: list[Span]) -> tuple[float, dict[str, float]]:
    """The last `rollyard.reward` to end, and the last of each `rollyard.score.NAME`."""
    said: dict[str, Any] = {}
    for span in sorted(trace, key=lambda span: math.inf if span.end is None else span.end):
        said |= span.attributes
    if REWARD_ATTRIBUTE not in said:
        raise Invalid(
            "The result has no reward. Return a finite number, or record a span with the "
            f"attribute {REWARD_ATTRIBUTE}."
        )
    names = [REWARD_ATTRIBUTE, *(name for name in said if name.startswith(SCORE_PREFIX))]
    for name in names:
        if not _is_number(said[name]):
            raise Invalid(f"The span attribute {name} is {said[name]!r:.80}, not a finite number.")
    scores = {name.removeprefix(SCORE_PREFIX): float(said[name]) for name in names[1:]}
    return float(said[REWARD_ATTRIBUTE]), scores


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < 1e308
