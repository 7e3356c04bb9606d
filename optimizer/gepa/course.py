"""How a screened candidate is scored on validation, and whether it takes the lead."""

from dataclasses import dataclass
from typing import Self

from rollyard.datasets import Task
from rollyard.optimizer.gepa.comparison import Gap
from rollyard.optimizer.gepa.sampling import validation_order
from rollyard.optimizer.run.protocol import Setup

SMALLEST_SLICE = 8
LARGEST_SLICE = 12
WIDENINGS = 2
AHEAD_ERRORS = 0.0
BEHIND_ERRORS = 1.0
MOST_FINALISTS = 3
FINAL_SHARE = 0.2


@dataclass(frozen=True)
class Course:
    """A candidate is scored on the first `rungs[0]` tasks, and on more while its race is open.

    Full validation is the course with a single rung, of all the tasks.
    """

    tasks: list[Task]
    rungs: list[int]
    racing: bool
    repeats: int

    @classmethod
    def of(cls, setup: Setup) -> Self:
        tasks = validation_order(setup)
        if setup.settings.validation == "full":
            return cls(tasks, [len(tasks)], False, setup.repeats)
        first = max(SMALLEST_SLICE, min(LARGEST_SLICE, len(tasks) // 3))
        rungs = {min(len(tasks), first * 2**step) for step in range(WIDENINGS + 1)}
        return cls(tasks, sorted(rungs), True, setup.repeats)

    @property
    def shared(self) -> list[Task]:
        """The tasks that every member of the pool is scored on."""
        return self.tasks[: self.rungs[0]]

    @property
    def entry_cost(self) -> int:
        return self.rungs[0] * self.repeats

    @property
    def full_cost(self) -> int:
        return len(self.tasks) * self.repeats

    def finalists(self, budget: int | None) -> int:
        """How many the final can score in full, with fresh repeats, on its share of the budget."""
        if not self.racing and self.repeats == 1:
            return 1
        if budget is None:
            return MOST_FINALISTS
        return max(1, min(MOST_FINALISTS, int(FINAL_SHARE * budget) // self.full_cost))

    def final_cost(self, budget: int | None) -> int:
        """The rollouts to hold back. A lone finalist needs only the tasks that it lacks."""
        finalists = self.finalists(budget)
        return finalists * self.full_cost if finalists > 1 else self.full_cost - self.entry_cost

    def is_open(self, gap: Gap) -> bool:
        """Whether more tasks could well change the order."""
        return -BEHIND_ERRORS * gap.error < gap.mean < AHEAD_ERRORS * gap.error

    def wins(self, gap: Gap) -> bool:
        """A slice is too small to show most gains, so there a tie goes to the better on train."""
        return gap.mean >= 0 if self.racing else gap.mean > 0
