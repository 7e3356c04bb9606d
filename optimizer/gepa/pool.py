"""Every candidate so far, and which of them leads. Each change is an event in the journal."""

from collections.abc import Iterator, Mapping, Sequence

from rollyard.datasets import Task
from rollyard.models.events import Candidate
from rollyard.optimizer.gepa import comparison, pareto
from rollyard.optimizer.reflection import guards
from rollyard.optimizer.run.protocol import Best, Session

SEED = 0


class Pool:
    """`members` are the kept candidates. All have scores on `shared`, and some on more of `val`."""

    def __init__(self, session: Session, val: Sequence[Task], shared: Sequence[Task]):
        self.val = val
        self.shared = shared
        self.candidates: dict[int, Candidate] = {}
        self.members: dict[int, Candidate] = {}
        self.texts: dict[int, dict[str, str]] = {}
        self._leader = SEED
        self._session = session
        self._known: dict[str, int] = {}
        self._frontier: dict[int, int] | None = None

    async def restore(self) -> None:
        for candidate in self._session.journal.all(Candidate):
            if candidate.resources_id and candidate.number not in self.texts:
                texts = await self._session.rollouts.texts(candidate.resources_id)
                self.claim(candidate.number, texts)
            self._apply(candidate)

    @property
    def leader(self) -> Candidate:
        return self.members[self._leader]

    @property
    def best(self) -> Best:
        return Best(self.texts[self._leader], self.leader.val, self._leader)

    def owner(self, texts: Mapping[str, str]) -> int | None:
        """The candidate that has these texts, even if its proposal is still alive."""
        return self._known.get(guards.identity(texts))

    def claim(self, number: int, texts: dict[str, str]) -> None:
        self._known.setdefault(guards.identity(texts), number)
        self.texts[number] = texts

    def add(self, candidate: Candidate) -> None:
        """Ends a proposal. With `best` set, its candidate takes the lead."""
        self._record(str(candidate.number), candidate)

    def widen(self, number: int, rewards: Mapping[str, float]) -> None:
        """Adds scores on further tasks to a member."""
        member = self.members[number]
        scores = {**member.val_scores, **rewards}
        if len(scores) > len(member.val_scores):
            changes = {"val_scores": scores, "best": number == self._leader}
            self._record(f"{number}/{len(scores)}", member.model_copy(update=changes))

    def conclude(self, number: int, rewards: Mapping[str, float], *, wins: bool) -> None:
        """Replaces a finalist's scores with those of the final."""
        changes = {"val_scores": dict(rewards), "best": wins}
        self._record(f"{number}/final", self.members[number].model_copy(update=changes))

    def frontier(self) -> dict[int, int]:
        """The Pareto survivors on the shared tasks, with their weights."""
        if self._frontier is None:
            scores = {number: member.val_scores for number, member in self.members.items()}
            sets = pareto.best_sets(scores, (task.id for task in self.shared))
            self._frontier = pareto.survivors(sets, {n: self.shared_mean(n) for n in scores})
        return self._frontier

    def shared_mean(self, number: int) -> float:
        return comparison.mean(self.members[number].val_scores, self.shared)

    def ancestors(self, number: int) -> set[int]:
        found: set[int] = set()
        waiting = list(self.members[number].parents)
        while waiting:
            if (parent := waiting.pop()) not in found:
                found.add(parent)
                waiting += self.members[parent].parents
        return found

    def children(self, number: int) -> Iterator[Candidate]:
        """The ended proposals that were made from a member, the latest first."""
        for candidate in reversed(self.candidates.values()):
            if candidate.origin == "proposal" and candidate.parents == [number]:
                yield candidate

    def _record(self, key: str, candidate: Candidate) -> None:
        if candidate.val_scores:
            candidate.val = comparison.mean(candidate.val_scores, self.val)
        candidate.rollouts_used = self._session.budget.used
        self._session.journal.note(key, candidate)
        self._apply(candidate)

    def _apply(self, candidate: Candidate) -> None:
        self.candidates[candidate.number] = candidate
        if candidate.status == "kept":
            self.members[candidate.number] = candidate
            self._frontier = None
        if candidate.best:
            self._leader = candidate.number
            self._session.progress.lead(self.best)
