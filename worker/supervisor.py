"""A worker's dealings with the service. No agent code runs here, so heartbeats never wait on it."""

import asyncio
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rollyard.backoff import backoff
from rollyard.client import AsyncClient
from rollyard.client.routes import new_id
from rollyard.errors import (
    Conflict,
    Forbidden,
    InputError,
    Invalid,
    NotFound,
    ServiceError,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from rollyard.models.encoding import dumps
from rollyard.models.workers import Lease, NewWorker, Registration
from rollyard.worker.outbox import Outbox, Parcel
from rollyard.worker.pool import Pool
from rollyard.worker.resources import ResourceCache

if TYPE_CHECKING:
    from rollyard.worker.rq_feed import RqFeed

log = logging.getLogger(__name__)

POLL_SECONDS = 25.0
REDIS_RETRY_SECONDS = 2.0
# How long a result waits for others to share its request.
LINGER_SECONDS = 0.002
# Stop orders come with heartbeats, so a busy worker asks this often however long its lease.
ORDERS_SECONDS = 2.0
# At a shutdown with the service away: how long to try for results, and for the rest.
LAST_RESULTS_SECONDS = 60.0
FAREWELL_SECONDS = 5.0
RELEASES_AT_ONCE = 8


@dataclass(frozen=True)
class Settings:
    queues: Sequence[str] = ("default",)
    agent_version: str | None = None
    name: str | None = None
    token: str | None = field(default=None, repr=False)
    grace_seconds: float = 5.0
    # Workers and servers are often started together.
    connect_seconds: float = 20.0


class Supervisor:
    """Claims attempts for a pool that is started, and delivers its results."""

    def __init__(self, pool: Pool, server: str, settings: Settings, feed: "RqFeed | None" = None):
        self._pool, self._settings, self._feed = pool, settings, feed
        self._until = pool.changes.until
        token = settings.token or os.environ.get("ROLLYARD_WORKER_TOKEN")
        self._client = AsyncClient(server, token, retry_seconds=math.inf)
        # Its own connection, and no retries: the next heartbeat is the retry.
        self._pulse = AsyncClient(server, token, retry_seconds=0)
        self._resources = ResourceCache(self._client)
        self._outbox = Outbox()
        self._id = new_id()
        self._registration: Registration
        self._held: set[str] = set()
        self._reserved = 0
        self._stops = 0
        pool.on_result = self._outbox.put

    def stop(self) -> None:
        """Begins an orderly end. Each further call cuts the current wait short."""
        self._stops += 1
        self._pool.changes.notify()

    async def run(self, on_registered: Callable[[], None]) -> None:
        async with self._client, self._pulse:
            await self._connect()
            if self._stops:
                return
            on_registered()
            loops = [asyncio.create_task(loop) for loop in (self._poll(), self._deliver())]
            loops.append(asyncio.create_task(self._heartbeat()))
            if self._feed:
                loops.append(asyncio.create_task(self._feed.keep_alive()))
            for loop in loops:
                loop.add_done_callback(self._loop_ended)
            try:
                await self._until(lambda: self._stops or self._pool.error)
                await self._wind_down(polling=loops[0], delivering=loops[1])
            finally:
                for loop in loops:
                    loop.cancel()
                await asyncio.wait(loops)
        if self._pool.error:
            raise self._pool.error

    def _loop_ended(self, loop: asyncio.Task[None]) -> None:
        if not loop.cancelled() and isinstance(error := loop.exception(), Exception):
            self._pool.error = self._pool.error or error
        self._pool.changes.notify()

    async def _connect(self) -> None:
        deadline, warned = time.monotonic() + self._settings.connect_seconds, False
        while not self._stops:
            try:
                if self._feed and (await self._pulse.info()).redis is None:
                    raise InputError(
                        f"The server at {self._pulse.url} has no Redis. Start it with --redis, or "
                        "leave out --rq."
                    )
                await self._register(self._pulse)
                return
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                if not warned:
                    log.warning("%s Trying for %g s.", error, self._settings.connect_seconds)
                warned = True
                await self._until(lambda: self._stops, 0.2)

    async def _register(self, client: AsyncClient) -> None:
        worker = NewWorker(
            id=self._id,
            name=self._settings.name or f"{socket.gethostname()}:{os.getpid()}",
            queues=list(self._settings.queues),
            slots=self._pool.capacity,
            agent_version=self._settings.agent_version,
            enforces_timeouts=True,
        )
        self._registration = await client.register(worker)
        self._pool.set_up(client.url, self._registration.limits)

    @property
    def _spare(self) -> int:
        if self._stops or self._pool.error:
            return 0
        # A slot is free once its result is on its way, so results cannot pile up.
        spare = self._pool.capacity - self._pool.busy - self._reserved - self._outbox.waiting
        return max(0, min(spare, self._registration.limits.rollouts_per_request))

    async def _deliver(self) -> None:
        """Results never ride on a long poll: a refusal would be heard only when that ends."""
        failures = 0
        while True:
            await self._until(lambda: self._outbox.waiting)
            await self._until(lambda: not self._pool.busy, LINGER_SECONDS)
            batch = self._outbox.take(self._registration.limits)
            try:
                await self._claim(0 if self._feed else self._spare, results=batch)
                failures = 0
            except (TooLarge, Invalid, InputError) as error:
                if len(batch) == 1:
                    self._settle(batch[0], Invalid.status, str(error))
                else:
                    self._outbox.put_back(batch, alone=True)
            except ServiceError as error:
                failures += 1
                self._outbox.put_back(batch, alone=failures > 2)
                await self._recover(error, failures)
            self._pool.changes.notify()

    async def _poll(self) -> None:
        """Waits for work whenever there are slots that no delivery is about to fill."""
        failures = 0
        while True:
            await self._until(lambda: self._spare and (self._feed or not self._outbox.unsettled))
            try:
                await (self._take_jobs(self._feed) if self._feed else self._wait(POLL_SECONDS))
                failures = 0
            except ServiceError as error:
                failures += 1
                await self._recover(error, failures)

    async def _wait(self, seconds: float) -> None:
        began = time.monotonic()
        if not await self._claim(self._spare, seconds):
            # A server that is shutting down answers at once.
            await asyncio.sleep(began + 0.05 - time.monotonic())

    async def _take_jobs(self, feed: "RqFeed") -> None:
        """Redis only delivers. When it does not, an RQ worker is served like any other."""
        ids = await feed.take(self._spare)
        if ids is None:
            await self._wait(REDIS_RETRY_SECONDS)
        elif ids and self._spare:
            await self._claim(len(ids), rollout_ids=ids)
        elif feed.is_long_silent and not await self._claim(self._spare):
            feed.trust()

    async def _recover(self, error: ServiceError, failures: int) -> None:
        if isinstance(error, Unauthorized | Forbidden):
            raise error
        if isinstance(error, NotFound):
            log.warning("The service no longer knows this worker. Registering again.")
            with suppress(ServiceError):
                await self._register(self._client)
        elif failures == 1:
            log.warning("%s Still trying.", error)
        await asyncio.sleep(backoff(failures, first=0.05, longest=2))

    async def _claim(
        self,
        slots: int,
        wait: float = 0,
        *,
        results: Sequence[Parcel] = (),
        rollout_ids: Sequence[str] | None = None,
    ) -> int:
        self._reserved += slots
        try:
            claimed = await self._client.claim(
                self._id,
                slots,
                wait,
                results=[parcel.body for parcel in results],
                rollout_ids=rollout_ids,
                # A lost reply must be asked for again before its leases run out.
                reply_seconds=max(self._registration.lease_seconds / 2, 5),
            )
            for parcel, outcome in zip(results, claimed.outcomes, strict=True):
                self._settle(parcel, outcome.status, outcome.detail)
            if claimed.attempts:
                await self._start(claimed.attempts)
            return len(claimed.attempts)
        finally:
            self._reserved -= slots
            self._pool.changes.notify()

    def _settle(self, parcel: Parcel, status: int, detail: str | None) -> None:
        if self._outbox.settle(parcel, status, detail):
            self._held.discard(parcel.id)

    async def _start(self, leases: list[Lease]) -> None:
        self._held.update(lease.id for lease in leases)
        texts: dict[str | None, str] = {}
        for id in {lease.resources_id for lease in leases}:
            try:
                texts[id] = await self._resources.texts(id)
            except ServiceError as error:
                message = f"The worker could not get the rollout's resources: {error}"
                failure = dumps({"error": {"kind": "infrastructure", "message": message}})
                for lease in leases:
                    if lease.resources_id == id:
                        self._outbox.put(lease.id, failure)
        # A stop order may have come in the meantime.
        leases = [each for each in leases if each.resources_id in texts and each.id in self._held]
        if self._stops or self._pool.error:
            await self._release({lease.id: False for lease in leases})
            self._held.difference_update(lease.id for lease in leases)
        else:
            self._pool.run((lease, texts[lease.resources_id]) for lease in leases)

    async def _heartbeat(self) -> None:
        last = time.monotonic()
        while True:
            period = self._registration.lease_seconds / 4
            await asyncio.sleep(min(period, ORDERS_SECONDS))
            if not self._held and time.monotonic() - last < period:
                continue
            try:
                orders = await self._pulse.heartbeat(
                    self._id, self._held, reply_seconds=max(period, 0.5)
                )
            except (Unauthorized, Forbidden, NotFound) as error:
                await self._recover(error, 1)
                continue
            except ServiceError:
                continue
            last = time.monotonic()
            for id in orders:
                self._held.discard(id)
                self._pool.stop(id)

    async def _wind_down(self, polling: asyncio.Task[None], delivering: asyncio.Task[None]) -> None:
        """Lets agents finish for a moment, hands back the rest at no cost, and leaves."""
        log.info("Stopping, with %d attempts under way.", self._pool.busy)
        await self._patiently(lambda: not self._pool.busy, self._settings.grace_seconds)
        # Or it would claim what we release. If it has just claimed something, leaving frees that.
        polling.cancel()
        await asyncio.wait([polling])
        unfinished = {id: self._pool.stop(id) for id in self._pool.wanted()}
        releasing = asyncio.create_task(self._release(unfinished))
        releasing.add_done_callback(self._loop_ended)
        try:
            await self._patiently(
                lambda: not self._outbox.unsettled or delivering.done(), LAST_RESULTS_SECONDS
            )
            await self._patiently(releasing.done, FAREWELL_SECONDS)
        finally:
            releasing.cancel()
        if lost := self._outbox.unsettled:
            log.warning("%d results were not delivered, and will run again.", lost)
        # Leaving refunds all that we still hold, so what did run must expire instead.
        elif not any(started and id in self._held for id, started in unfinished.items()):
            with suppress(TimeoutError, ServiceError):
                await asyncio.wait_for(self._client.leave(self._id), FAREWELL_SECONDS)

    async def _patiently(self, condition: Callable[[], object], seconds: float) -> None:
        stops = max(self._stops, 1)
        await self._until(lambda: condition() or self._stops > stops, seconds)

    async def _release(self, started: dict[str, bool]) -> None:
        pending = list(started.items())

        async def release_some() -> None:
            while pending:
                id, has_started = pending.pop()
                with suppress(ServiceError):
                    with suppress(Conflict, NotFound):
                        await self._client.release(id, started=has_started)
                    self._held.discard(id)

        await asyncio.gather(*(release_some() for _ in range(RELEASES_AT_ONCE)))
