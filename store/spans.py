"""Spans, checked and stored per attempt."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, insert, select

from rollyard.errors import Conflict, TooLarge
from rollyard.models.encoding import canonical
from rollyard.models.limits import describe
from rollyard.models.rollouts import Span
from rollyard.store.prepared import prepared
from rollyard.store.sql import Row, among
from rollyard.store.tables import spans
from rollyard.store.transaction import Transaction, decode

INSERT = insert(spans)
_STORED = prepared(
    select(spans.c.span_id, spans.c.body).where(
        spans.c.attempt_id == bindparam("attempt_id"), among(spans.c.span_id, "ids")
    )
)
_OF_ATTEMPTS = prepared(
    select(spans.c.attempt_id, spans.c.body)
    .where(among(spans.c.attempt_id, "ids"))
    .order_by(spans.c.position)
)


def new_rows(
    tx: Transaction, attempt_id: str, stored: int, sent: Sequence[Span], *, strict: bool = True
) -> list[dict[str, Any]]:
    """The rows for those of `sent` that the attempt, which has `stored` spans, lacks.

    A known id with other content is a conflict if `strict`, and otherwise passed over.
    """
    known: dict[str, Span] = {}
    if stored and sent:
        found = tx.all(_STORED, attempt_id=attempt_id, ids=[span.span_id for span in sent])
        known = {row.span_id: Span.model_validate(decode(row.body)) for row in found}
    rows: list[dict[str, Any]] = []
    for span in sent:
        id = span.span_id
        body = tx.encode(span.__dict__, f"The span {id}", "span_bytes")
        if id not in known:
            known[id] = span
            position = stored + len(rows)
            rows.append(
                {"attempt_id": attempt_id, "span_id": id, "position": position, "body": body}
            )
        elif strict and canonical(known[id]) != canonical(span):
            raise Conflict(f"The span {id} exists already, with other content.")
    most = tx.policy.limits.spans_per_attempt
    if rows and stored + len(rows) > most:
        raise TooLarge(
            f"The attempt would have {stored + len(rows):,} spans; "
            f"{describe('spans_per_attempt', most)}."
        )
    return rows


def totals(held: Row, rows: Sequence[dict[str, Any]]) -> dict[str, int]:
    """The attempt's columns once it has these rows too."""
    size = sum(len(row["body"]) for row in rows)
    return {"span_count": held.span_count + len(rows), "span_bytes": held.span_bytes + size}


def of_attempts(tx: Transaction, ids: Collection[str]) -> dict[str, list[Span]]:
    """In the order in which they arrived."""
    found = defaultdict(list)
    for row in tx.all(_OF_ATTEMPTS, ids=ids):
        found[row.attempt_id].append(Span.model_validate(decode(row.body)))
    return found
