"""From a table's rows to tasks."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollyard.datasets.numeric import numbers
from rollyard.datasets.table import Row, Table, blank
from rollyard.errors import InputError
from rollyard.job.data import ROLES, DataSettings
from rollyard.models.encoding import digest, dumps

ACCEPTED = frozenset({"accepted", "accept", "approved", "ok", "yes", "true", "1"})
_NOT_ACCEPTED = frozenset({"rejected", "reject", "pending", "draft", "no", "false", "0", ""})


@dataclass(frozen=True, slots=True)
class Task:
    """`row` is what the agent gets. `id` is unique within its split only."""

    id: str
    row: dict[str, Any]
    expected: Any = None
    category: str | None = None
    cluster: str | None = None
    weight: float | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """A task, with what only the loader needs. Equal `content` means the same question."""

    task: Task
    place: str
    content: str
    accepted: bool


def role_names(data: DataSettings) -> dict[str, str]:
    """The name of the column to look for, for each role that is not turned off."""
    return {role: getattr(data, role) or role for role in ROLES if getattr(data, role) is not False}


def read_entries(table: Table, data: DataSettings, needed: Sequence[str] = ()) -> list[Entry]:
    """`needed` are the columns that the agent is known to read."""
    roles = _roles(table, data)
    _check_needed(table, needed, roles)
    weights = _weights(table, roles.get("weight"))
    # Where the agent's columns are known, no other can tell two tasks apart.
    asking = set(needed) - {"expected"} or set(table.columns) - set(roles.values())
    if isinstance(data.split, str):
        asking.discard(data.split)
    entries = []
    for number, (row, weight) in enumerate(zip(table.rows, weights, strict=True), 1):
        cells = {role: row.cells.get(column) for role, column in roles.items()}
        if "id" in roles and blank(cells["id"]):
            raise InputError(f"{row.place}: {roles['id']} is empty. Give every row one, or none.")
        task = Task(
            id=_name(cells.get("id")) or str(number),
            row=row.cells | ({"expected": cells["expected"]} if "expected" in roles else {}),
            expected=cells.get("expected"),
            category=_name(cells.get("category")),
            cluster=_name(cells.get("cluster")),
            weight=weight,
        )
        accepted = "review" not in roles or _verdict(cells["review"]) in ACCEPTED
        entries.append(Entry(task, row.place, _content(row, asking), accepted))
    return entries


def _roles(table: Table, data: DataSettings) -> dict[str, str]:
    roles = {}
    for role, column in role_names(data).items():
        if getattr(data, role):
            table.require(column, fix=f"Correct data.{role} in the job.")
        if column in table.columns:
            roles[role] = column
    if roles.get("expected", "expected") != "expected" and "expected" in table.columns:
        raise InputError(
            f"{table.name}: data.expected names {roles['expected']!r}, which would hide the "
            "column 'expected' from the agent. Rename that column."
        )
    # Unless the job says otherwise, a `review` column of free text is the customer's review.
    if "review" in roles and not data.review:
        verdicts = [_verdict(row.cells.get("review")) for row in table.rows]
        if not ACCEPTED.intersection(verdicts) and not _NOT_ACCEPTED.issuperset(verdicts):
            del roles["review"]
    return roles


def _check_needed(table: Table, needed: Sequence[str], roles: dict[str, str]) -> None:
    for column in needed:
        fix = "The agent's `input` names it, so correct one of the two."
        if column == "expected":
            column = roles.get(column, column)
            fix = 'Name the column of right answers under [data], as in expected = "answer".'
        table.require(column, fix=fix)
        for row in table.rows:
            value = row.cells.get(column)
            if value is None or (column == roles.get("expected") and blank(value)):
                raise InputError(
                    f"{row.place}: the agent needs {column}, which is empty. Fill it in, or "
                    "remove the row."
                )


def _weights(table: Table, column: str | None) -> list[float | None]:
    if column is None:
        return [None] * len(table.rows)
    other_use = "If the column is not the task's weight in the mean, set data.weight = false."
    try:
        values = numbers(table, column)
    except InputError as error:
        raise InputError(f"{error} {other_use}") from None
    for row, value in zip(table.rows, values, strict=True):
        if value is not None and float(value) <= 0:
            raise InputError(f"{row.place}: {column} is {value}, but must be above 0. {other_use}")
    return [1.0 if value is None else float(value) for value in values]


def _name(value: Any) -> str | None:
    if blank(value):
        return None
    return value.strip() if isinstance(value, str) else dumps(value)


def _verdict(value: Any) -> str:
    return (_name(value) or "").casefold()


def _content(row: Row, asking: set[str]) -> str:
    """A hash of what the row asks. It is the same in CSV and JSON, and however it is spaced."""
    filled = {column: value for column, value in row.cells.items() if not blank(value)}
    asked = {column: value for column, value in filled.items() if column in asking}
    # A row of nothing but an id stands for something that the agent looks up.
    return digest({column: _plain(value) for column, value in (asked or filled).items()})


def _plain(value: Any) -> Any:
    if isinstance(value, dict | list):
        return value
    return " ".join(unicodedata.normalize("NFC", str(value)).split())
