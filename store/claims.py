"""Handing queued rollouts to a worker."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Text, bindparam, exists, func, insert, or_, select

from rollyard.errors import BudgetExhausted, Busy, Conflict
from rollyard.models.encoding import digest, dumps
from rollyard.models.rollouts import Error
from rollyard.models.states import Status
from rollyard.models.workers import Claim, Lease, ModelAccess
from rollyard.store import accounts
from rollyard.store.endings import SET_ROLLOUT, move
from rollyard.store.sql import Row, among
from rollyard.store.tables import attempts, is_queued, is_running, rollouts
from rollyard.store.tokens import Signer
from rollyard.store.transaction import Transaction, decode

MOST_PER_CLAIM = 1000
# A rollout that has taken down this many workers may be what kills them. No worker gets two such
# suspects at once, so it cannot take the same neighbours along until their attempts are spent.
SUSPECT_LOSSES = 2
# How long a rollout steps aside while the money for it is reserved by others.
DEFER_SECONDS = 0.2

_LEASED = [
    rollouts.c[name] for name in ("input", "resources_id", "timeout_seconds", "seed", "models")
]
_version = bindparam("version", type_=Text)
_is_ready = (
    is_queued,
    rollouts.c.queue == bindparam("queue"),
    rollouts.c.available_at <= bindparam("now"),
    or_(
        _version.is_(None), rollouts.c.agent_version.is_(None), rollouts.c.agent_version == _version
    ),
)
_READY = (
    select(
        *(rollouts.c[name] for name in ("seq", "queue", "run_id", "attempts", "losses", "isolate")),
        rollouts.c.id.label("rollout_id"),
        rollouts.c.available_at,
        *_LEASED,
    )
    .where(*_is_ready, rollouts.c.losses < bindparam("losses_below"))
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_NEXT = _READY.order_by(rollouts.c.seq)
_NAMED = _READY.where(among(rollouts.c.id, "ids"))
_COUNT_READY = select(func.count()).select_from(
    select(rollouts.c.seq).where(*_is_ready).limit(MOST_PER_CLAIM).subquery()
)
_WITH_ROLLOUT = attempts.join(rollouts, attempts.c.rollout_seq == rollouts.c.seq)
_OF_WORKER = attempts.c.worker_id == bindparam("worker_id")
_EARLIER = (
    select(attempts, rollouts.c.id.label("rollout_id"), *_LEASED)
    .select_from(_WITH_ROLLOUT)
    .where(attempts.c.claim_id == bindparam("claim_id"), _OF_WORKER)
)
_HOLDS_SUSPECT = select(
    exists()
    .select_from(_WITH_ROLLOUT)
    .where(is_running, _OF_WORKER, rollouts.c.losses >= SUSPECT_LOSSES)
)
_INSERT = insert(attempts)
_ANY_LOSSES = 2**31 - 1


@dataclass
class Taken:
    leases: list[Lease]
    queues: list[str]
    agent_version: str | None
    final: bool  # waiting would change nothing


def claim(tx: Transaction, signer: Signer, worker: Row, request: Claim) -> Taken:
    """`worker` is locked, by `workers.seen`."""
    taken = Taken([], decode(worker.queues), worker.agent_version, final=True)
    claim_digest = digest(request.max, request.rollout_ids)
    if request.claim_id and (
        earlier := tx.all(_EARLIER, claim_id=request.claim_id, worker_id=worker.id)
    ):
        if earlier[0].claim_digest != claim_digest:
            raise Conflict(f"The claim {request.claim_id} was already made, with other content.")
        for row in sorted(earlier, key=lambda row: row.rollout_seq):
            taken.leases.append(_lease(tx, signer, row.id, row.number, row))
        return taken
    if worker.gone or not request.max:
        return taken
    origin = {"worker_id": worker.id, "claim_id": request.claim_id, "claim_digest": claim_digest}
    # Rollouts that their run cannot pay for leave the queue, and may hide others behind them.
    while not taken.leases and (rows := _ready(tx, worker, taken.queues, request)):
        taken.leases = _start(tx, signer, rows, origin)
        # An RQ worker names the rollout whose job it has popped, and clears that job away itself.
        if request.rollout_ids is None:
            tx.changes.taken += [(row.queue, row.rollout_id) for row in rows]
    taken.final = bool(taken.leases)
    return taken


def count_ready(tx: Transaction, queue: str, agent_version: str | None) -> int:
    return int(tx.scalar(_COUNT_READY, queue=queue, version=agent_version, now=tx.now))


def _ready(tx: Transaction, worker: Row, queues: list[str], request: Claim) -> list[Row]:
    query: Select[Any] = _NEXT if request.rollout_ids is None else _NAMED
    most = min(request.max, MOST_PER_CLAIM)

    def find(losses_below: int) -> list[Row]:
        rows: list[Row] = []
        # In a fresh order each time, so that a long queue does not starve the worker's others.
        for queue in random.sample(sorted(set(queues)), len(set(queues))):
            if len(rows) < most:
                rows += tx.all(
                    query,
                    queue=queue,
                    now=tx.now,
                    version=worker.agent_version,
                    most=most - len(rows),
                    losses_below=losses_below,
                    ids=request.rollout_ids,
                )
        return rows

    rows = find(_ANY_LOSSES)
    if suspects := [row for row in rows if row.losses >= SUSPECT_LOSSES]:
        allowed = [] if tx.scalar(_HOLDS_SUSPECT, worker_id=worker.id) else suspects[:1]
        rows = (allowed + find(SUSPECT_LOSSES))[:most]
    return sorted(rows, key=lambda row: row.seq)


def _start(
    tx: Transaction, signer: Signer, rows: Sequence[Row], origin: dict[str, Any]
) -> list[Lease]:
    paid, deferred, refused = [], [], []
    with accounts.opened(tx, (row.run_id for row in rows)) as found:
        for row in rows:
            try:
                paid.append((row, found[row.run_id].start_attempt() if row.run_id in found else 0))
            except Busy:
                deferred.append({"of": row.seq, "available_at": tx.now + DEFER_SECONDS})
            except BudgetExhausted as error:
                refused.append(_refusal(tx, row, str(error)))
    tx.run_each(SET_ROLLOUT, deferred)
    tx.run_each(SET_ROLLOUT, refused)
    times = {"started_at": tx.now, "expires_at": tx.now + tx.policy.lease_seconds}
    common = origin | times | {"status": "running", "span_count": 0}
    leases, new_attempts, started = [], [], []
    for row, reserved in paid:
        id, number = _attempt_id(tx.now), row.attempts + 1
        own = {"id": id, "rollout_seq": row.seq, "number": number, "isolate": row.isolate}
        new_attempts.append(common | own | {"reserved": reserved})
        status = move(tx, row.rollout_id, Status.QUEUED, Status.RUNNING)
        started.append({"of": row.seq, "status": status, "attempts": number, "attempt_id": id})
        leases.append(_lease(tx, signer, id, number, row))
        tx.changes.queue_seconds.append(tx.now - row.available_at)
    tx.run_each(_INSERT, new_attempts)
    tx.run_each(SET_ROLLOUT, started)
    return leases


def _refusal(tx: Transaction, row: Row, message: str) -> dict[str, Any]:
    return {
        "of": row.seq,
        "status": move(tx, row.rollout_id, Status.QUEUED, Status.CANCELLED),
        "finished_at": tx.now,
        "error": dumps(Error(kind="budget", message=message)),
    }


def _attempt_id(now: float) -> str:
    """Also the attempt's trace id. Led by the time, so that its indexes grow at one end."""
    return f"{int(now * 1000):012x}{os.urandom(10).hex()}"


def _lease(tx: Transaction, signer: Signer, id: str, number: int, row: Row) -> Lease:
    token, models = signer.token(id), {}
    if known := tx.policy.models:
        for name, upstream in ({name: name for name in known} | decode(row.models)).items():
            if spec := known.get(upstream):
                key = f"{token}.{name}"
                models[name] = ModelAccess(model=spec.model, api_key=key, protocol=spec.protocol)
    return Lease(
        id=id,
        token=token,
        number=number,
        rollout_id=row.rollout_id,
        input=decode(row.input),
        resources_id=row.resources_id,
        timeout_seconds=row.timeout_seconds,
        seed=row.seed,
        models=models,
        traceparent=f"00-{id}-{id[16:]}-01",
        isolate=row.isolate,
    )
