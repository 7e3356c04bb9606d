"""Which rollouts a run has already asked for."""

from collections import Counter
from typing import Self

from rollyard.client import AsyncClient
from rollyard.models.encoding import next_generation

PAGE = 500


def _short(id: str) -> int:
    """A third of the memory of the id itself, of which a run may have millions."""
    return hash(id)


class History:
    """`distinct` and `drawn` (by allowance) count a rollout once, whatever its generations."""

    def __init__(self) -> None:
        self._ids: set[int] = set()
        self.distinct = 0
        self.drawn: Counter[str] = Counter()

    @classmethod
    async def load(cls, client: AsyncClient, run_id: str) -> Self:
        history = cls()
        successors: set[int] = set()
        after = None
        while True:
            page = await client.rollouts(run_id=run_id, after=after, limit=PAGE)
            for rollout in page.items:
                history.add(rollout.id)
                if rollout.reward is None:
                    successors.add(_short(next_generation(rollout.id)))
                if _short(rollout.id) not in successors:
                    history.distinct += 1
                    if allowance := rollout.tags.get("allowance"):
                        history.drawn[allowance] += 1
            if (after := page.next) is None:
                return history

    def __contains__(self, id: str) -> bool:
        return _short(id) in self._ids

    def add(self, id: str) -> None:
        self._ids.add(_short(id))

    def latest(self, id: str) -> str:
        """The newest generation of a rollout."""
        while id in self and (successor := next_generation(id)) in self:
            id = successor
        return id
