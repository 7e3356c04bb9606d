"""Which rollouts a run has already asked for."""

from collections import Counter
from typing import Self

from rollyard.client import AsyncClient
from rollyard.client.paging import each_of
from rollyard.models.encoding import next_generation
from rollyard.models.states import SCORED


def _short(id: str) -> int:
    """A third of the memory of the id itself, of which a run may have millions."""
    return hash(id)


class History:
    """`distinct` and `drawn` (by allowance) count a rollout once, whatever its generations."""

    def __init__(self) -> None:
        self._ids: set[int] = set()
        self._unscored: set[int] = set()
        self.distinct = 0
        self.drawn: Counter[str] = Counter()

    @classmethod
    async def load(cls, client: AsyncClient, run_id: str) -> Self:
        history = cls()
        successors: set[int] = set()
        async for rollout in each_of(client.rollouts, run_id=run_id):
            history.add(rollout.id)
            if rollout.finished and rollout.status not in SCORED:
                history._unscored.add(_short(rollout.id))
            if rollout.reward is None:
                successors.add(_short(next_generation(rollout.id)))
            if _short(rollout.id) not in successors:
                history.distinct += 1
                if allowance := rollout.tags.get("allowance"):
                    history.drawn[allowance] += 1
        return history

    def __contains__(self, id: str) -> bool:
        return _short(id) in self._ids

    def add(self, id: str) -> None:
        self._ids.add(_short(id))

    def lacks(self, id: str) -> bool:
        """Whether it is yet to be paid for: never asked for, or found cancelled or errored."""
        return id not in self or _short(self.latest(id)) in self._unscored

    def latest(self, id: str) -> str:
        """The newest generation of a rollout."""
        while id in self and (successor := next_generation(id)) in self:
            id = successor
        return id
