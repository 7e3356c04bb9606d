"""Runs the store's operations in transactions, off the event loop."""

import asyncio
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from rollyard.errors import InputError, Unavailable
from rollyard.store.engines import POOL_SIZE, make_engine, parse_url, shown
from rollyard.store.migrate import migrate
from rollyard.store.transaction import Changes, Policy, Transaction

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[[Transaction], Any]
Done = tuple[Any, Changes]
Job = tuple[Work, Future[Done]]

READERS = 4
LONGEST_GROUP_SECONDS = 0.1
TRIES = 4
# A deadlock, a serialization failure, or a twin request that inserted the same id first.
_RACES = ("40P01", "40001", "23505")


class Database:
    """Every operation is idempotent, so one that lost a race or its connection is run again."""

    def __init__(self, db: str, policy: Policy, announce: Callable[[Changes], None]):
        url = parse_url(db)
        self.engine = make_engine(url)
        try:
            migrate(self.engine)
        except (DBAPIError, sqlite3.Error) as error:
            self.engine.dispose()
            raise InputError(f"{shown(url)} cannot be opened: {_cause(error)}") from None
        self.policy = policy
        self._announce = announce
        self._readers = ThreadPoolExecutor(READERS, "rollyard-read")
        self._writers = ThreadPoolExecutor(POOL_SIZE - READERS, "rollyard-write")
        self._group = _GroupCommit(self.engine, policy) if url.drivername == "sqlite" else None
        self._own = self.engine.connect() if self._group else None

    async def read(
        self, operation: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        future = self._readers.submit(self._transact, lambda tx: operation(tx, *args, **kwargs))
        return cast(T, (await asyncio.wrap_future(future))[0])

    async def glance(
        self, operation: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Reads a few rows. SQLite's readers wait for nobody, and a thread would take longer."""
        if self._own is None:
            return await self.read(operation, *args, **kwargs)
        try:
            return operation(Transaction(self._own, self.policy), *args, **kwargs)
        except OperationalError as error:
            raise _unavailable(error) from error

    async def write(
        self, operation: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns once the change is on disk. It goes through even if the caller is cancelled."""

        def work(tx: Transaction) -> T:
            return operation(tx, *args, **kwargs)

        future = asyncio.wrap_future(
            self._group.submit(work) if self._group else self._writers.submit(self._transact, work)
        )
        future.add_done_callback(self._committed)
        return cast(T, (await asyncio.shield(future))[0])

    def _committed(self, future: asyncio.Future[Done]) -> None:
        if future.exception() is None:
            self._announce(future.result()[1])

    def _transact(self, work: Work) -> Done:
        tries = 0
        while True:
            tries += 1
            try:
                with self.engine.begin() as connection:
                    tx = Transaction(connection, self.policy)
                    return work(tx), tx.changes
            except DBAPIError as error:
                again = error.connection_invalidated or getattr(error.orig, "sqlstate", 0) in _RACES
                if again and tries < TRIES:
                    continue
                if again or isinstance(error, OperationalError | InterfaceError):
                    raise _unavailable(error) from error
                raise

    def close(self) -> None:
        if self._group:
            self._group.close()
        if self._own:
            self._own.close()
        self._writers.shutdown()
        self._readers.shutdown()
        self.engine.dispose()


class _GroupCommit:
    """SQLite's one writer. Operations that arrive while it is busy share the next sync to disk."""

    def __init__(self, engine: Engine, policy: Policy):
        self._engine = engine
        self._policy = policy
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._sync_seconds = 0.0
        self._thread = threading.Thread(target=self._serve, name="rollyard-write", daemon=True)
        self._thread.start()

    def submit(self, work: Work) -> Future[Done]:
        future: Future[Done] = Future()
        self._inbox.put((work, future))
        return future

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _serve(self) -> None:
        with self._engine.connect() as connection:
            while first := self._inbox.get():
                group: list[Job] = [first]
                outcomes: list[Done | Exception]
                try:
                    outcomes = self._commit(connection, group)
                except (DBAPIError, sqlite3.Error) as error:
                    outcomes = [_unavailable(error) for _ in group]
                for (_, future), outcome in zip(group, outcomes, strict=True):
                    if isinstance(outcome, Exception):
                        future.set_exception(outcome)
                    else:
                        future.set_result(outcome)

    def _commit(self, connection: Connection, group: list[Job]) -> list[Done | Exception]:
        """Adds to `group` as it goes, for about as long as a sync takes.

        A longer group would save little, and keep the first callers waiting for the last.
        """
        driver = cast(sqlite3.Connection, connection.connection.driver_connection)
        outcomes: list[Done | Exception] = []
        driver.execute("BEGIN IMMEDIATE")
        try:
            until = time.monotonic() + self._sync_seconds
            while len(outcomes) < len(group):
                outcomes.append(self._attempt(connection, driver, group[-1][0]))
                if time.monotonic() < until and not self._inbox.empty():
                    group += self._take()
            began = time.monotonic()
            driver.execute("COMMIT")
            self._sync_seconds = min(time.monotonic() - began, LONGEST_GROUP_SECONDS)
        finally:
            driver.rollback()
        return outcomes

    def _take(self) -> list[Job]:
        if job := self._inbox.get():
            return [job]
        self._inbox.put(None)
        return []

    def _attempt(
        self, connection: Connection, driver: sqlite3.Connection, work: Work
    ) -> Done | Exception:
        tx = Transaction(connection, self._policy)
        outcome: Done | Exception
        driver.execute("SAVEPOINT work")
        try:
            outcome = work(tx), tx.changes
        except OperationalError:
            raise
        except Exception as error:
            driver.execute("ROLLBACK TO work")
            outcome = error
        driver.execute("RELEASE work")
        return outcome


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(f"The database is not available: {_cause(error)}.", retry_after=1)
