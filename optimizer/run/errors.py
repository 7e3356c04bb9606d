"""How a run's work can end early."""

from typing import Self

from rollyard.errors import RollyardError
from rollyard.models.runs import Caps


class OutOfBudget(RollyardError):
    """A normal end. `cap` is the key of `[budget]` that ran out."""

    def __init__(self, cap: str):
        super().__init__(f"budget.{cap} is spent.")
        self.cap = cap

    @classmethod
    def from_refusal(cls, message: str, caps: Caps) -> Self:
        """The store's refusal names the cap in its message."""
        names = ("judge_calls", "model_calls", "usd", "rollouts")
        capped = [name for name in names if getattr(caps, name) is not None] or ["rollouts"]
        named = [name for name in capped if name in message]
        return cls(named[0] if named else capped[-1])

    @property
    def stop_reason(self) -> str:
        return f"budget.{self.cap}"


class ModelFailed(RollyardError):
    """One call to the optimizer's model got no reply. The search may go on without it."""


class RunFailed(RollyardError):
    """Going on would only waste money. An algorithm lets this pass; the run can be resumed."""
