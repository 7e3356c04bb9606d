"""Reading rollouts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam, func, or_, select

from rollyard.errors import Invalid, NotFound, TooLarge
from rollyard.models.base import Page
from rollyard.models.encoding import dumps
from rollyard.models.limits import describe
from rollyard.models.rollouts import Attempt, Rollout, Span
from rollyard.models.states import FINAL
from rollyard.store import spans
from rollyard.store.prepared import prepared
from rollyard.store.sql import Row, among, fitting, page
from rollyard.store.tables import attempts, rollouts
from rollyard.store.transaction import Transaction, decode

# About what a rollout takes in a reply, apart from its user's values.
_ENVELOPE_BYTES = 1024

_FIELDS = [name for name in Rollout.model_fields if name not in ("attempts", "spans")]
_BY_IDS = prepared(
    select(*(rollouts.c[name] for name in _FIELDS), rollouts.c.seq, rollouts.c.attempt_id).where(
        among(rollouts.c.id, "ids")
    )
)
_size = rollouts.c.input_bytes + rollouts.c.result_bytes
_span_bytes = select(attempts.c.span_bytes).where(attempts.c.id == rollouts.c.attempt_id)
# Sizes are read first, so that a reply which would not fit in memory is never built.
_SIZES = {
    with_spans: select(rollouts.c.seq, rollouts.c.id, size.label("size"))
    for with_spans, size in (
        (False, _size),
        (True, _size + func.coalesce(_span_bytes.scalar_subquery(), 0)),
    )
}
_SIZES_BY_IDS = {
    key: prepared(query.where(among(rollouts.c.id, "ids"))) for key, query in _SIZES.items()
}
STATUSES = prepared(select(rollouts.c.id, rollouts.c.status).where(among(rollouts.c.id, "ids")))
_LATEST_ATTEMPT = select(rollouts.c.attempt_id).where(rollouts.c.id == bindparam("id"))
_ATTEMPT_FIELDS = list(Attempt.model_fields)
_ATTEMPTS = prepared(
    select(attempts.c.rollout_seq, *(attempts.c[name] for name in _ATTEMPT_FIELDS))
    .where(among(attempts.c.rollout_seq, "seqs"))
    .order_by(attempts.c.rollout_seq, attempts.c.number)
)


@dataclass(frozen=True)
class Filter:
    status: str | None = None
    run_id: str | None = None
    queue: str | None = None
    tag: str | None = None  # name=value


def unknown_rollout(id: str) -> NotFound:
    return NotFound(f"No rollout has the id {id}.")


def unfinished(tx: Transaction, ids: Collection[str]) -> set[str]:
    statuses = dict(map(tuple, tx.all(STATUSES, ids=ids)))
    if missing := set(ids) - statuses.keys():
        raise unknown_rollout(min(missing))
    return {id for id, status in statuses.items() if status not in FINAL}


def get_fitting(
    tx: Transaction, ids: Sequence[str], *, with_spans: bool, partly: bool
) -> list[Rollout]:
    """Like `get`, within the limit on replies: the first that fit if `partly`, else all or none."""
    sizes = {row.id: row.size for row in tx.all(_SIZES_BY_IDS[with_spans], ids=ids)}
    most = tx.policy.limits.reply_bytes
    count = fitting((sizes.get(id, 0) + _ENVELOPE_BYTES for id in ids), most)
    if count < len(ids) and not partly:
        raise TooLarge(
            f"Only {count:,} of these rollouts fit in a reply; {describe('reply_bytes', most)}. "
            "Ask for fewer, or with only_finished."
        )
    return get(tx, ids[:count], with_spans=with_spans)


def get(tx: Transaction, ids: Sequence[str], *, with_spans: bool = False) -> list[Rollout]:
    """One per id, in that order."""
    found = {each.id: each for each in _rollouts(tx, tx.all(_BY_IDS, ids=ids), with_spans)}
    try:
        return [found[id] for id in ids]
    except KeyError as error:
        raise unknown_rollout(error.args[0]) from None


def spans_of(tx: Transaction, id: str) -> list[Span]:
    row = tx.first(_LATEST_ATTEMPT, id=id)
    if row is None:
        raise unknown_rollout(id)
    return spans.of_attempts(tx, [row.attempt_id])[row.attempt_id] if row.attempt_id else []


def listing(
    tx: Transaction,
    only: Filter,
    after: int | None,
    limit: int,
    *,
    newest_first: bool = False,
    with_spans: bool = False,
) -> Page[Rollout]:
    columns = {"status": only.status, "run_id": only.run_id, "queue": only.queue}
    query = _SIZES[with_spans].where(*(rollouts.c[name] == v for name, v in columns.items() if v))
    if only.tag:
        query = query.where(has_tag(only.tag))
    return page(
        tx.connection,
        query,
        rollouts.c.seq,
        lambda rows: get(tx, [row.id for row in rows], with_spans=with_spans),
        after=after,
        limit=limit,
        newest_first=newest_first,
        most_bytes=tx.policy.limits.reply_bytes,
    )


def has_tag(tag: str) -> ColumnElement[bool]:
    """Looks for the pair in the stored JSON, where a quote inside a value is always escaped."""
    name, equals, value = tag.partition("=")
    if not equals:
        raise Invalid(f"The tag filter {tag!r} should look like name=value.")
    key, quoted = dumps(name) + ":", dumps(value)
    pairs = [key + quoted, key + quoted[1:-1] + ",", key + quoted[1:-1] + "}"]
    # Unlike LIKE, this minds case on both databases and gives no character a meaning.
    return or_(*(func.replace(rollouts.c.tags, pair, "") != rollouts.c.tags for pair in pairs))


def _rollouts(tx: Transaction, rows: Sequence[Row], with_spans: bool) -> list[Rollout]:
    made = defaultdict(list)
    for row in tx.all(_ATTEMPTS, seqs=[row.seq for row in rows if row.attempt_id]):
        fields = dict(zip(_ATTEMPT_FIELDS, row[1:], strict=True))
        made[row[0]].append(fields | {"error": decode(fields["error"])})
    traced = [
        row.attempt_id for row in rows if with_spans and row.status in FINAL and row.attempt_id
    ]
    traces = spans.of_attempts(tx, traced) if traced else {}
    result = []
    for row in rows:
        fields = dict(zip(_FIELDS, row, strict=False))
        for name in ("input", "output", "feedback", "error", "tags"):
            fields[name] = decode(fields[name])
        fields["scores"] = decode(fields["scores"], {})
        fields["attempts"] = made[row.seq]
        fields["spans"] = traces.get(row.attempt_id, []) if with_spans else None
        result.append(Rollout.model_validate(fields))
    return result
